//! What a report lacks, as whole sentences, for the formats that have no legend.

use super::notes;
use crate::report::{Report, Stats};

/// Whether the report has a reason in place of all figures.
pub(super) fn has_no_figures(report: &Report) -> bool {
    report.not_measured.is_some() && report.total.operations() == 0
}

/// Why nothing was measured, what is missing or estimated, and the report's notes.
pub(super) fn caveats(report: &Report) -> Vec<String> {
    let mut lines =
        Vec::from_iter(report.not_measured.iter().map(|it| format!("Not measured: {it}")));
    if report.total.incomplete && !has_no_figures(report) {
        lines.push("Incomplete: some work is, or may be, missing.".into());
    }
    let Stats { unanswered, lost, bad_times, .. } = report.stats;
    let counted = [
        (unanswered, "Launches with no record, whose work is in no total"),
        (lost, "Records that the tracer or a full queue dropped"),
        (bad_times, "Records with an impossible start or end, which are in no total"),
        (report.total.estimates, "Operations whose times are estimates"),
    ];
    let counted = counted.into_iter().filter(|(number, _)| *number > 0);
    lines.extend(counted.map(|(number, text)| format!("{text}: {number}.")));
    lines.extend(notes::notes(report));
    lines
}
