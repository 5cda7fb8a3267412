//! What the rows of a diff do not show.

use super::model::name_of;
use super::pairs::{Pair, processes, ratio};
use crate::report::model::{FindingKind, Report};

/// A span's count for each occurrence of its parent is noted once it changes by this factor.
const NOTED_COUNT_RATIO: f64 = 1.25;

/// Notes of one kind name at most this many spans.
const MAX_NOTED: usize = 5;

/// `steps` is how many times as often the heaviest step ran in the new report.
pub(super) fn notes(reports: [&Report; 2], pairs: &[Pair<'_>], steps: f64) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note_each = |note: &dyn Fn(&Pair<'_>) -> Option<String>| {
        notes.extend(pairs.iter().filter_map(note).take(MAX_NOTED));
    };
    note_each(&|pair| note_of_count(pair, pairs, steps));
    note_each(&|pair| {
        let is_outermost = pair.parent.is_none_or(|it| pairs[it].warm_up == [0; 2]);
        let ([old, new], name) = (pair.warm_up, name_of(pair.path));
        (pair.warm_up != [0; 2] && is_outermost).then(|| {
            format!(
                "Slow first occurrences of {name} are left out as a warm-up: {old} old, {new} new."
            )
        })
    });
    let [old, new] = reports;
    let [before, after] = processes(reports);
    if before != after {
        notes.push(format!("Processes: {before} in the old report, {after} in the new."));
    }
    // The mean over many ranks hides one slow rank, for which all the others wait.
    let stragglers = new.findings.iter().filter(|it| it.kind == FindingKind::Straggler);
    let came = stragglers
        .filter(|new| !old.findings.iter().any(|it| (it.kind, &it.span) == (new.kind, &new.span)));
    notes.extend(came.map(|it| format!("{} has a new straggler: {}", it.span, it.message)));
    let has_none = |report: &Report| {
        !report.spans.is_empty() && report.spans.iter().all(|it| it.occurrences.is_none())
    };
    if has_none(old) || has_none(new) {
        let note = "A report has no ended occurrences. So times are for each entry of a span, \
                        and the noise is that of its kernels.";
        notes.push(note.into());
    }
    for (side, report, other) in [("old", old, new), ("new", new, old)] {
        for note in &report.notes {
            match (other.notes.contains(note), side) {
                (true, "old") => notes.push(format!("Both reports: {note}")),
                (true, _) => {}
                (false, _) => notes.push(format!("The {side} report: {note}")),
            }
        }
    }
    notes
}

/// The time of one occurrence does not show that a span now runs more or less often.
fn note_of_count(pair: &Pair<'_>, pairs: &[Pair<'_>], steps: f64) -> Option<String> {
    let is_noted = |factor: f64| factor.max(1. / factor) >= NOTED_COUNT_RATIO;
    let (name, factor) = (name_of(pair.path), ratio(pair.counts));
    if pair.is_step {
        return (factor > steps.max(1.) * NOTED_COUNT_RATIO
            || factor * NOTED_COUNT_RATIO < steps.min(1.))
        .then(|| {
            format!(
                "{name} ran {factor:.2} times as often, and the heaviest span {:.2} times. That \
                     counts as a change only inside a span that encloses each step.",
                steps
            )
        });
    }
    let parent = &pairs[pair.parent?];
    // What ran in only some steps, and equally often in both runs, belongs to the start.
    let is_fixed =
        pair.counts[0] == pair.counts[1] && pair.counts[0] < parent.counts[0].max(parent.counts[1]);
    (pair.repeats && parent.repeats && !is_fixed && is_noted(factor / ratio(parent.counts))).then(
        || {
            let [old, new] = [0, 1].map(|it| pair.counts[it] as f64 / parent.counts[it] as f64);
            format!("{name} ran {old:.2} times in each {}, and now {new:.2}.", name_of(parent.path))
        },
    )
}
