//! Joins the reports of several processes.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{Device, Operation, Report, Slowest, Span, add};
use super::process::Process;
use super::stats::Stats;
use crate::base::Error;

impl Report {
    /// Adds the report of another process, or a merged one. Each span then names the process in
    /// which it took the most GPU time.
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
        let added: BTreeSet<_> = other.processes.iter().map(run_of).collect();
        if let Some(twice) = self.processes.iter().find(|ours| added.contains(&run_of(ours))) {
            return Err(Error::invalid(format!(
                "{twice} is in both reports, so its work would count twice"
            )));
        }

        let earlier = self.processes.len();
        let is_merged = earlier + other.processes.len() > 1;
        let why_not_measured = |report: &Self| match (&report.not_measured, &report.processes[..]) {
            (Some(why), [only]) if is_merged => Some(format!("{only}: {why}")),
            (why, _) => why.clone(),
        };
        self.not_measured = why_not_measured(self).or_else(|| why_not_measured(other));
        self.processes.extend_from_slice(&other.processes);
        let merge_span = |ours: &mut Span, theirs: &Span| {
            let their_slowest = slowest(theirs).map(|slowest| Slowest {
                process: slowest.process.saturating_add(earlier),
                ..slowest
            });
            // `max_by_key` takes the last of equals, so a tie goes to the earlier process.
            let candidates = [their_slowest, slowest(ours)].into_iter().flatten();
            ours.slowest = candidates.max_by_key(|slowest| slowest.gpu_ns).filter(|_| is_merged);
            ours.add(theirs);
        };
        let mut spans: BTreeMap<_, _> =
            self.spans.drain(..).map(|span| (span.path.clone(), span)).collect();
        for span in spans.values_mut() {
            span.slowest = slowest(span).filter(|_| is_merged);
        }
        for theirs in &other.spans {
            let new = || Span { path: theirs.path.clone(), ..Span::default() };
            merge_span(spans.entry(theirs.path.clone()).or_insert_with(new), theirs);
        }
        self.spans.extend(spans.into_values());
        merge_span(&mut self.unattributed, &other.unattributed);

        self.devices.extend_from_slice(&other.devices);
        self.devices.sort_by(|a, b| a.identity().cmp(&b.identity()));
        self.devices.dedup_by(|later, kept| {
            (later.identity() == kept.identity()).then(|| kept.add(later)).is_some()
        });
        self.total.add(&other.total);
        add_stats(&mut self.stats, &other.stats);
        add(&mut self.late_operations, other.late_operations);
        add(&mut self.rounded_operations, other.rounded_operations);
        add(&mut self.missed_entries, other.missed_entries);
        if is_merged && self.not_measured.is_some() {
            self.mark_all_incomplete();
        }
        self.arrange();
        self.findings = super::findings::find(self);
        Ok(())
    }
}

/// What two reports of the same process from the same start have in common.
fn run_of(process: &Process) -> (u32, u64, &str) {
    (process.pid, process.started_unix_ns, &process.host)
}

/// A report of one process names no slowest one, so this gives that process.
fn slowest(span: &Span) -> Option<Slowest> {
    let only = Slowest { process: 0, gpu_ns: span.total.gpu_ns };
    span.slowest.or((span.total.operations() > 0).then_some(only))
}

impl Span {
    fn add(&mut self, other: &Self) {
        add(&mut self.entries, other.entries);
        add(&mut self.cpu_ns, other.cpu_ns);
        add(&mut self.own_gpu_ns, other.own_gpu_ns);
        self.total.add(&other.total);

        self.operations.extend_from_slice(&other.operations);
        self.operations.sort_by(|a, b| a.identity().cmp(&b.identity()));
        self.operations.dedup_by(|later, kept| {
            (later.identity() == kept.identity()).then(|| kept.add(later)).is_some()
        });
    }
}

impl Operation {
    fn add(&mut self, other: &Self) {
        add(&mut self.count, other.count);
        add(&mut self.estimates, other.estimates);
        add(&mut self.gpu_ns, other.gpu_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.histogram.merge(&other.histogram);
    }
}

impl Device {
    fn add(&mut self, other: &Self) {
        self.ordinal = self.ordinal.filter(|_| self.ordinal == other.ordinal);
        add(&mut self.processes, other.processes);
        add(&mut self.operations, other.operations);
        add(&mut self.gpu_ns, other.gpu_ns);
        add(&mut self.busy_ns, other.busy_ns);
        add(&mut self.idle_ns, other.idle_ns);
        add(&mut self.uncollected_ns, other.uncollected_ns);
    }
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
