//! Tells a program's steps from its start-up, and from its waits for requests.

use super::sums::{part, sum};
use super::thresholds::{AFTER_LOADING_SHARE, AFTER_START_UP_SHARE, IRREGULAR_RATIO, REPEATS};
use super::tree::SpanTree;
use crate::record::OperationKind;
use crate::report::model::{Call, CallClass, ProcessTime, Report, Span};

/// What a span is a part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    StartUp,
    /// It does not repeat, or is around the steps.
    Other,
    /// The loop whose step is the span at this place, which may be the span itself.
    Loop(usize),
}

pub(super) fn occurrences(span: &Span) -> u64 {
    span.occurrences.as_ref().map_or(span.entries, |all| all.count)
}

/// How many of the report's processes have the span.
pub(super) fn processes(report: &Report, span: &Span) -> u64 {
    match span.gpu_ns_by_process.len() {
        known @ 1..ProcessTime::MAX => known as u64,
        _ => report.processes.len().max(1) as u64,
    }
}

/// Whether `times` is again and again, in each process that has the span.
pub(super) fn is_often(report: &Report, span: &Span, times: u64) -> bool {
    times / processes(report, span) >= REPEATS
}

/// When the span and those inside it were first and last active, if that is known.
pub(super) fn active_ns(tree: &SpanTree<'_>, place: usize) -> Option<(u64, u64)> {
    let known = || tree.spans[tree.within(place)].iter().filter(|span| span.last_ns > 0);
    known().map(|span| span.first_ns).min().zip(known().map(|span| span.last_ns).max())
}

/// A step is the outermost span that repeats. Epochs of steps look just like steps of layers, so
/// a span whose name says that it is a step comes first.
pub(super) fn roles(report: &Report, tree: &SpanTree<'_>) -> Vec<Role> {
    let repeats = |span: &Span| is_often(report, span, occurrences(span));
    let is_named_step = |span: &Span| {
        repeats(span) && span.total.kernels > 0 && has_word(span, &["step", "iteration", "iter"])
    };
    // An optimizer's `step` is only a small part of the span around it.
    let named_ns = tree.sums(|place| {
        let is_outermost = || tree.outwards(place).skip(1).all(|it| !is_named_step(tree.spans[it]));
        let span = tree.spans[place];
        if is_named_step(span) && is_outermost() { span.total.gpu_ns } else { 0 }
    });
    let is_step = |place: usize| {
        let span = tree.spans[place];
        is_named_step(span) || repeats(span) && named_ns[place] <= span.total.gpu_ns / 2
    };

    let kernels = KernelTimes::new(report);
    let started_ns = kernels.time_before(AFTER_START_UP_SHARE).unwrap_or(0);
    let loaded_ns = kernels.time_before(AFTER_LOADING_SHARE).unwrap_or(u64::MAX);
    let frees = tree.sums(|place| {
        let is_free = |call: &Call| matches!(call.kind, CallClass::Free | CallClass::AsyncFree);
        tree.spans[place].calls.iter().any(is_free).into()
    });
    let is_start_up = |place: usize| {
        let total = &tree.spans[place].total;
        let is_loading = total.copies > 0 && total.allocations > Some(0) && frees[place] == 0;
        let until_ns = if is_loading { loaded_ns } else { started_ns };
        // Ranks start at different times, so one's loading can end after another's steps.
        let is_merged_loading = || {
            let count = occurrences(tree.spans[place]);
            let in_step = |it: &Span| it.total.kernels > total.kernels && occurrences(it) == count;
            report.processes.len() > 1
                && total.kernels < report.total.kernels / 2
                && !report.spans.iter().any(in_step)
                && tree.outwards(place).skip(1).all(|outer| !repeats(tree.spans[outer]))
        };
        active_ns(tree, place).is_some_and(|(first_ns, last_ns)| {
            last_ns <= until_ns || is_loading && first_ns <= until_ns && is_merged_loading()
        })
    };

    let mut roles: Vec<Role> = Vec::new();
    for place in tree.places() {
        roles.push(match tree.outwards(place).nth(1).map(|parent| roles[parent]) {
            Some(Role::StartUp) => Role::StartUp,
            _ if is_start_up(place) => Role::StartUp,
            Some(Role::Loop(step)) => Role::Loop(step),
            _ if is_step(place) => Role::Loop(place),
            _ => Role::Other,
        });
    }
    roles
}

/// Each span's own kernel time, taken as spread evenly from its first activity to its last.
struct KernelTimes(Vec<(u64, u64, u64)>);

impl KernelTimes {
    fn new(report: &Report) -> Self {
        let of_span = |span: &Span| {
            let kernels = span.operations.iter().filter(|it| it.kind == OperationKind::Kernel);
            (span.first_ns, span.last_ns, sum(kernels.map(|it| it.gpu_ns)))
        };
        Self(report.rows().map(of_span).filter(|&(.., gpu_ns)| gpu_ns > 0).collect())
    }

    fn after(&self, ns: u64) -> u64 {
        sum(self.0.iter().map(|&(first_ns, last_ns, gpu_ns)| {
            let length_ns = last_ns.saturating_sub(first_ns).max(1);
            part(gpu_ns, (last_ns.saturating_sub(ns) as f64 / length_ns as f64).min(1.))
        }))
    }

    /// The latest time that has this share of the kernel time after it. `None` if no kernel ran.
    fn time_before(&self, share: f64) -> Option<u64> {
        let wanted_ns = part(self.after(0), share).max(1);
        let (mut early_ns, mut late_ns) = (0, self.0.iter().map(|it| it.1).max()?);
        while late_ns - early_ns > 1 {
            let middle_ns = early_ns.midpoint(late_ns);
            *if self.after(middle_ns) >= wanted_ns { &mut early_ns } else { &mut late_ns } =
                middle_ns;
        }
        Some(early_ns)
    }
}

/// To the GPU, a wait for a request looks like a wait for a slow loader. It takes two of three
/// signs: the span is outside the steps that launch, its times are irregular, and its name says so.
pub(super) fn waits_for_requests(tree: &SpanTree<'_>, place: usize, step: usize) -> bool {
    let span = tree.spans[place];
    let is_between_steps = tree.spans[step].total.operations() == 0;
    let is_irregular = span.occurrences.as_ref().is_some_and(|all| {
        all.cpu_histogram.percentile(90) / IRREGULAR_RATIO > all.cpu_histogram.percentile(10)
    });
    let around = tree.outwards(place).take_while(|&it| it >= step).map(|it| tree.spans[it]);
    let names = around.enumerate().filter(|(up, it)| *up == 0 || it.total.operations() == 0);
    let named = names.map(|(_, span)| signs_in_name(span)).filter(|&it| it != 0).last();
    i32::from(is_between_steps) + i32::from(is_irregular) + named.unwrap_or(0) >= 2
}

fn signs_in_name(span: &Span) -> i32 {
    const WAITS: &[&str] = &["wait", "await", "recv", "receive", "poll", "dequeue", "queue"];
    const REQUESTS: &[&str] = &["request", "job", "message", "client", "task", "work", "query"];
    let waits = has_word(span, WAITS);
    let takes = waits || has_word(span, &["next", "get", "read"]);
    if has_word(span, &["load", "loader", "dataloader", "data", "dataset"]) {
        -1
    } else if has_word(span, &["accept", "listen", "idle", "park", "connection"])
        || takes && has_word(span, REQUESTS)
    {
        2
    } else {
        // Both a loader and a server wait for a batch.
        i32::from(waits && !has_word(span, &["batch"]))
    }
}

/// Whether the span's name has one of the words, in any letter case, or its `-s` or `-ing` form.
fn has_word(span: &Span, words: &[&str]) -> bool {
    let (mut spaced, mut was_lower) = (String::new(), false);
    for c in span.name().chars() {
        spaced.extend((was_lower && c.is_uppercase()).then_some(' '));
        spaced.push(c.to_ascii_lowercase());
        was_lower = c.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphabetic()).any(|found| {
        words.iter().any(|word| matches!(found.strip_prefix(word), Some("" | "s" | "ing")))
    })
}
