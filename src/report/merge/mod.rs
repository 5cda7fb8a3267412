//! Joins the reports of several processes.
//!
//! `figures` leaves out what only some of them have, and `groups` marks what only some can vouch for.

mod figures;
mod groups;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use self::figures::Figures;
use self::groups::Groups;
use super::combine::{Part, append, combine};
use super::model::{ProcessTime, Report, Slowest, Span, add};
use super::process::Process;
use super::stats::Stats;
use crate::base::Error;

impl Report {
    /// Adds the report of another process, or a merged one. Each span then names the process in
    /// which it took the most GPU time. A figure that only one of the two has is left out, with a
    /// note. For many reports, [`Report::merge_all`] is quicker.
    ///
    /// ```
    /// # use tracing_roctx::activity::report::Report;
    /// # let ranks = [Report::default()];
    /// let mut all = Report::default();
    /// for rank in &ranks {
    ///     all.merge(rank)?;
    /// }
    /// println!("{all}");
    /// # Ok::<(), tracing_roctx::Error>(())
    /// ```
    ///
    /// # Errors
    /// Both cover the same process from the same start, so its work would count twice.
    /// `self` is then unchanged.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        check_distinct(&self.processes.iter().map(run_of).collect(), other)?;
        *self = Self::merge_all([std::mem::take(self), other.clone()])?;
        Ok(())
    }

    /// Merges any number of reports as [`Report::merge`] does, in a time that grows with their
    /// total size. It takes them one at a time, so they need not all be in memory.
    ///
    /// ```
    /// # use tracing_roctx::activity::report::Report;
    /// # let ranks = [Report::default()];
    /// println!("{}", Report::merge_all(ranks)?);
    /// # Ok::<(), tracing_roctx::Error>(())
    /// ```
    ///
    /// # Errors
    /// The report that it took last covers the same process, from the same start, as an earlier one.
    pub fn merge_all(reports: impl IntoIterator<Item = Self>) -> Result<Self, Error> {
        let mut merger = Merger::default();
        reports.into_iter().try_for_each(|report| merger.add(report))?;
        Ok(merger.finish())
    }
}

/// What two reports of the same process from the same start have in common.
type Run = (u32, u64, String);

fn run_of(process: &Process) -> Run {
    (process.pid, process.started_unix_ns, process.host.clone())
}

fn check_distinct(runs: &HashSet<Run>, report: &Report) -> Result<(), Error> {
    match report.processes.iter().find(|process| runs.contains(&run_of(process))) {
        Some(twice) => Err(Error::invalid(format!(
            "{twice} is in both reports, so its work would count twice"
        ))),
        None => Ok(()),
    }
}

/// A merge that is under way.
#[derive(Default)]
struct Merger {
    /// Its lists are in no order, and may have a key twice.
    sum: Report,
    runs: HashSet<Run>,
    /// The process that `sum.not_measured` is about, unless that names it already.
    unmeasured: Option<Process>,
    figures: Figures,
    groups: Groups,
}

impl Merger {
    fn add(&mut self, mut report: Report) -> Result<(), Error> {
        check_distinct(&self.runs, &report)?;
        self.runs.extend(report.processes.iter().map(run_of));
        self.figures.add(&report);
        self.groups.add(&mut report);

        let sum = &mut self.sum;
        let is_single = report.processes.len() == 1;
        if sum.not_measured.is_none() {
            sum.not_measured = report.not_measured.take();
            self.unmeasured = report.processes.first().filter(|_| is_single).cloned();
        }
        report
            .all_spans_mut()
            .for_each(|span| number_processes(span, is_single, sum.processes.len()));
        sum.processes.extend(report.processes);
        append(&mut sum.spans, report.spans);
        append(&mut sum.host_spans, report.host_spans);
        sum.unattributed.add(report.unattributed);
        append(&mut sum.devices, report.devices);
        sum.total.add(&report.total);
        add_stats(&mut sum.stats, &report.stats);
        add(&mut sum.late_operations, report.late_operations);
        add(&mut sum.rounded_operations, report.rounded_operations);
        add(&mut sum.missed_entries, report.missed_entries);
        report.notes.into_iter().for_each(|note| sum.add_note(note));
        Ok(())
    }

    fn finish(self) -> Report {
        let mut sum = Report { groups: self.groups.finish(), ..self.sum };
        combine(&mut sum.devices);
        combine(&mut sum.spans);
        combine(&mut sum.host_spans);
        sum.unattributed.combine_lists();
        for host in std::mem::take(&mut sum.host_spans) {
            match sum.spans.binary_search_by(|span| span.compare_keys(&host)) {
                Ok(place) => {
                    sum.spans[place].add_host_figures(host);
                    sum.spans[place].combine_lists();
                }
                Err(_) => sum.host_spans.push(host),
            }
        }
        self.figures.keep_whole_ones(&mut sum);

        if sum.processes.len() <= 1 {
            for span in sum.all_spans_mut() {
                (span.slowest, span.gpu_ns_by_process) = Default::default();
            }
        } else if let Some(why) = &mut sum.not_measured {
            if let Some(process) = self.unmeasured {
                *why = format!("{process}: {why}");
            }
            sum.mark_all_incomplete();
        }
        sum.conclude();
        sum
    }
}

/// Makes a span name its processes by their places in a merged report, after `earlier` others.
fn number_processes(span: &mut Span, is_single: bool, earlier: usize) {
    let gpu_ns = span.total.gpu_ns;
    // A report of one process names no slowest one, as that is its own.
    let only = (is_single && span.total.operations() > 0).then_some(Slowest { process: 0, gpu_ns });
    span.slowest = span.slowest.or(only);
    if is_single {
        span.gpu_ns_by_process = vec![ProcessTime {
            process: 0,
            gpu_ns,
            communication_ns: span.total.communication_ns.unwrap_or(0),
            stalled_ns: span.stalled_ns.unwrap_or(0),
            occurrences: span.occurrences.as_ref().map_or(0, |occurrences| occurrences.count),
        }];
    }
    let occurrences = span.occurrences.iter_mut().flat_map(|it| &mut it.slowest);
    let places = (span.slowest.iter_mut().map(|it| &mut it.process))
        .chain(span.gpu_ns_by_process.iter_mut().map(|it| &mut it.process))
        .chain(occurrences.map(|it| &mut it.process));
    places.for_each(|place| *place = place.saturating_add(earlier));
}

fn add_stats(sum: &mut Stats, more: &Stats) {
    // Built whole, so that a new counter cannot be forgotten here.
    *sum = Stats {
        launches: sum.launches.saturating_add(more.launches),
        delivered: sum.delivered.saturating_add(more.delivered),
        unattributed: sum.unattributed.saturating_add(more.unattributed),
        unanswered: sum.unanswered.saturating_add(more.unanswered),
        pending: sum.pending.saturating_add(more.pending),
        lost: sum.lost.saturating_add(more.lost),
        bad_times: sum.bad_times.saturating_add(more.bad_times),
        dropped_events: sum.dropped_events.saturating_add(more.dropped_events),
    };
}
