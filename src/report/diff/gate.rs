//! Decides whether a [`Diff`] passes.

use super::model::{Diff, Growth, Outcome, SpanChange, Verdict};
use super::sample::ENOUGH;
use crate::base::Error;
use crate::report::model::{Report, Span};

/// A problem names at most this many spans.
const MAX_NAMED: usize = 3;

impl Diff {
    /// Sets the [verdict](Self::verdict). A span has regressed if it is slower by more than
    /// `percent`, and by more than the noise.
    ///
    /// # Errors
    /// `percent` is negative or not finite.
    pub fn with_threshold(mut self, percent: f64) -> Result<Self, Error> {
        if !(0.0..f64::INFINITY).contains(&percent) {
            let cause = format!("the threshold must be a percentage from 0, and not {percent}");
            return Err(Error::invalid(cause));
        }
        for row in self.spans.iter_mut().chain([&mut self.total]) {
            row.regressed = row.outcome == Outcome::Slower && row.is_above(percent);
        }

        self.problems.clone_from(&self.faults_in_data);
        // One slow launch at start-up must not hold up every change.
        let allowed_ns = self.total.old_ns.unwrap_or(0) as f64 * percent / 100.;
        let is_in_doubt = |row: &SpanChange| {
            row.outcome == Outcome::TooFew && row.is_above(percent) && row.cost_ns > allowed_ns
        };
        let in_doubt = Vec::from_iter(self.rows().filter(|it| is_in_doubt(it.1)).map(|it| it.0));
        if !in_doubt.is_empty() {
            self.problems.push(format!(
                "Slower by more than {percent}%, in too few occurrences to tell that from noise: \
                 {}. Run at least {ENOUGH} of each.",
                listed(in_doubt)
            ));
        }
        if let Some(Growth { launches, gpu_time }) = self.unexplained_growth
            && launches > 1.
            && gpu_time > 1. + percent / 100.
            && !self.total.is_above(percent)
        {
            self.problems.push(format!(
                "The new run has {launches:.2} times the launches and {gpu_time:.2} times the GPU \
                 time, and no span repeats to show whether it is longer or slower. Put a span \
                 around each step."
            ));
        }

        self.threshold_percent = Some(percent);
        self.verdict = Some(match self.problems[..] {
            _ if self.rows().any(|(_, row)| row.regressed) => Verdict::Regressed,
            [] => Verdict::Passed,
            _ => Verdict::Inconclusive,
        });
        Ok(self)
    }
}

impl SpanChange {
    pub(crate) fn is_above(&self, percent: f64) -> bool {
        self.percent().map_or(self.old_ns == Some(0) && self.new_ns > Some(0), |it| it > percent)
    }
}

/// Why the two reports could not show that nothing is slower, whatever their times.
pub(super) fn faults_in_data(reports @ [old, new]: [&Report; 2]) -> Vec<String> {
    let mut faults = Vec::new();
    for (side, report) in ["old", "new"].into_iter().zip(reports) {
        let incomplete = Vec::from_iter(report.rows().filter(|span| span.total.incomplete));
        if let Some(why) = &report.not_measured {
            faults.push(format!("The {side} run was not measured: {why}"));
        } else if !incomplete.is_empty() {
            faults.push(format!(
                "The {side} report is incomplete: work is still running, was lost or was not \
                 collected, in {}.",
                listed(incomplete.into_iter().map(Span::full_name).collect())
            ));
        } else if report.total.incomplete {
            faults.push(format!("The {side} report is incomplete: some work is missing."));
        } else if report.total.operations() == 0 {
            faults.push(format!("The {side} report has no GPU work."));
        }
    }
    let old_paths = std::collections::HashSet::<_>::from_iter(old.rows().map(|span| &span.path));
    if faults.is_empty() && !new.rows().any(|span| old_paths.contains(&span.path)) {
        faults.push("The reports have no span in common.".into());
    }
    let job_size = |report: &Report| report.processes.iter().filter_map(|it| it.ranks).max();
    if let Some(ranks) = job_size(new).filter(|&ranks| job_size(old) == Some(ranks))
        && let [old, new] = reports.map(|report| report.processes.len())
        && old != new
        && old.min(new) < ranks as usize
    {
        faults.push(format!(
            "Of the job's {ranks} ranks, the old report has {old} and the new one {new}."
        ));
    }
    faults
}

fn listed(names: Vec<String>) -> String {
    match names.len() {
        ..=MAX_NAMED => names.join(", "),
        all => format!("{} and {} more", names[..MAX_NAMED].join(", "), all - MAX_NAMED),
    }
}
