//! What a reader must know before trusting a report's figures, for the table and the flame graph.

use std::collections::BTreeSet;

use crate::base::columns::{WIDTH, count, cut_middle, duration, wrap};
use crate::report::{Report, Totals};

/// What goes in front of a figure that is incomplete (`≥`) or includes estimates (`~`).
pub(super) fn mark(incomplete: bool, estimates: u64) -> &'static str {
    match (incomplete, estimates > 0) {
        (false, false) => "",
        (false, true) => "~",
        (true, false) => "≥",
        (true, true) => "≥~",
    }
}

/// A time that is summed from the operations of `total`, with its mark.
pub(super) fn marked_duration(total: &Totals, ns: u64) -> String {
    mark(total.incomplete, total.estimates).to_owned() + &duration(ns)
}

/// What goes in front of a ratio of the figures in `total`, which can be too high or too low.
pub(super) fn ratio_mark(total: &Totals) -> &'static str {
    if total.incomplete || total.estimates > 0 { "~" } else { "" }
}

/// Such as `in 2.10 s, rank 3 on node7`.
pub(super) fn scope(report: &Report) -> String {
    let longest_ns = report.processes.iter().map(|process| process.elapsed_ns).max();
    let elapsed = duration(longest_ns.unwrap_or(0));
    match &report.processes[..] {
        [] => String::new(),
        [only] => format!("in {elapsed}, {only}"),
        several => format!("in {elapsed}, summed over {} processes", several.len()),
    }
}

/// The lines to show in place of all figures, if nothing was measured in any process.
pub(super) fn instead_of_figures(report: &Report) -> Option<Vec<String>> {
    let why = report.not_measured.as_ref().filter(|_| report.total.operations() == 0)?;
    let heading = match &report.processes[..] {
        [only] => cut_middle(&format!("GPU time: not measured, {only}"), WIDTH),
        _ => "GPU time: not measured".into(),
    };
    let lines = [why].into_iter().chain(&report.notes).flat_map(|text| wrap(text, WIDTH));
    Some([heading].into_iter().chain(lines).collect())
}

pub(super) fn uncollected_ns(report: &Report) -> u64 {
    report.devices.iter().map(|device| device.uncollected_ns).fold(0, u64::saturating_add)
}

/// The sentences that explain the marks on the figures.
pub(super) fn legend(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if report.total.incomplete {
        lines.push("≥ marks an incomplete figure: some work is, or may be, missing. Ratios of it have a ~.".into());
    }
    if report.total.estimates > 0 {
        let estimates = count(report.total.estimates);
        lines.push(format!(
            "~ marks an estimate. Operations whose times are not exact: {estimates}."
        ));
    }
    if let Some(why) = &report.not_measured {
        lines.push(format!("Some processes were not measured, such as {why}"));
    }
    lines
}

/// The sentences that end the table.
pub(super) fn notes(report: &Report) -> Vec<String> {
    let shared = report.devices.iter().filter(|device| device.processes > 1).count() as u64;
    let mut notes: Vec<_> = [
        (report.late_operations, "Busy and idle times are approximate. Records that came too late"),
        (
            report.rounded_operations,
            "Percentiles are approximate. Durations rounded by a full histogram",
        ),
        (
            report.missed_entries,
            "Entries and CPU times are too low. Entries dropped by a full queue",
        ),
        (report.total.unsized_copies, "More was copied than is shown. Copies of unknown size"),
        (shared, "Busy and idle times are each process's own, summed. Devices that were shared"),
    ]
    .into_iter()
    .filter(|(number, _)| *number > 0)
    .map(|(number, text)| format!("{text}: {}.", count(number)))
    .collect();

    let ranks: BTreeSet<_> = report.processes.iter().filter_map(|process| process.rank).collect();
    let in_job = report.processes.iter().filter_map(|process| process.ranks).max().unwrap_or(0);
    if report.processes.len() > 1 && ranks.len() < in_job as usize {
        notes.push(format!("Only {} of the job's {in_job} ranks are here.", ranks.len()));
    }
    notes.extend_from_slice(&report.notes);
    notes
}
