//! Matches the spans and kernels of two reports, and compares each with its counterpart.
//!
//! Every `[T; 2]` here is the old report's and then the new one's.

use std::collections::BTreeMap;
use std::ops::Range;

use super::model::Basis;
use super::sample::{self, Comparison, Sample};
use crate::report::model::{Occurrences, Report, Span};

/// How often chance alone may show some span of an unchanged program as slower. The spans share
/// it, so that more of them do not mean more false alarms.
const RISK: f64 = 0.015;

/// A warm-up takes at most this many steps, and at most a quarter of the run.
const MAX_WARM_UP_STEPS: f64 = 5.;

/// One span path.
pub(super) struct Pair<'a> {
    pub(super) path: &'a [String],
    pub(super) spans: [Option<&'a Span>; 2],
    /// Its ended occurrences if both reports have those, or else its entries. 0 is unknown.
    pub(super) counts: [u64; 2],
    /// Both reports have it, and one has it more than once for each process.
    pub(super) repeats: bool,
    /// It repeats, and no span around it does. So it shows how long the runs are.
    pub(super) is_step: bool,
    pub(super) parent: Option<usize>,
    /// Its own place among the pairs, and those of the spans inside it.
    pub(super) subtree: Range<usize>,
    pub(super) basis: Basis,
    /// Unless the basis is its parts.
    pub(super) occurrences: Option<Part>,
    /// The occurrences that were left out as a warm-up.
    pub(super) warm_up: [u64; 2],
    pub(super) kernels: Vec<(&'a str, Part)>,
}

/// Something that ran a number of times: a kernel, or a span. A count is 0 where it is absent.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) counts: [f64; 2],
    pub(super) each: Comparison,
}

pub(super) fn processes(reports: [&Report; 2]) -> [f64; 2] {
    reports.map(|report| report.processes.len().max(1) as f64)
}

/// Each path of either report, followed by those inside it.
pub(super) fn pairs<'a>(reports: [&'a Report; 2]) -> Vec<Pair<'a>> {
    let mut by_path = BTreeMap::<&[String], [Option<&Span>; 2]>::new();
    for (side, report) in reports.into_iter().enumerate() {
        report.rows().for_each(|span| by_path.entry(&span.path).or_default()[side] = Some(span));
    }
    let shared = by_path.values().filter(|spans| spans.iter().all(Option::is_some)).count();
    let (risk, processes) = (RISK / shared.max(1) as f64, processes(reports));

    let (mut pairs, mut around) = (Vec::<Pair<'a>>::new(), Vec::<usize>::new());
    for (place, (path, spans)) in by_path.into_iter().enumerate() {
        around.retain(|&outer| path.starts_with(pairs[outer].path));
        around.iter().for_each(|&outer| pairs[outer].subtree.end = place + 1);
        let ended = spans.map(|span| span.and_then(ended_occurrences));
        let counts = match ended {
            [Some(old), Some(new)] => [old.count, new.count],
            // An entry is an occurrence, unless the span is a future's or is entered again.
            _ if spans.iter().all(Option::is_some) => spans.map(|it| it.map_or(0, |it| it.entries)),
            _ => [0, 1].map(|side| {
                ended[side].map(|it| it.count).or(spans[side].map(|it| it.entries)).unwrap_or(0)
            }),
        };
        let is_many = [0, 1].map(|side| counts[side] as f64 > processes[side]);
        let repeats = !counts.contains(&0) && is_many.contains(&true);
        let step = around.iter().map(|&outer| &pairs[outer]).find(|outer| outer.is_step);
        let steps = step.map(|step| step.counts).or(repeats.then_some(counts));
        let warm_up_steps = [0, 1].map(|side| {
            let steps = steps.map_or(0., |steps| steps[side] as f64) / processes[side];
            (steps / 4.).floor().clamp(1., MAX_WARM_UP_STEPS) * f64::from(steps >= 3.)
        });
        let mut pair = Pair {
            path,
            spans,
            counts,
            repeats,
            is_step: repeats && step.is_none(),
            parent: around.last().copied(),
            subtree: place..place + 1,
            basis: Basis::Parts,
            occurrences: None,
            warm_up: [0; 2],
            kernels: kernels(spans, processes, warm_up_steps, risk),
        };
        if let ([Some(old), Some(new)], Some(steps), [true, true]) = (ended, steps, is_many) {
            let per_step = |side: usize| (counts[side] as f64 / steps[side] as f64).max(1.);
            let early = [0, 1].map(|side| warm_up_steps[side] * per_step(side));
            pair.compare_occurrences([old, new], processes, early, risk);
        }
        pairs.push(pair);
        around.extend((!path.is_empty()).then_some(place));
    }
    pairs
}

/// `None` if most of the span's work is in occurrences that are still open.
fn ended_occurrences(span: &Span) -> Option<&Occurrences> {
    let has_most = |it: &&Occurrences| it.count > 0 && it.gpu_ns >= span.total.gpu_ns / 2;
    span.occurrences.as_ref().filter(has_most)
}

impl Pair<'_> {
    /// `early` is how many of each process's first occurrences may be a warm-up.
    fn compare_occurrences(
        &mut self,
        ended: [&Occurrences; 2],
        processes: [f64; 2],
        early: [f64; 2],
        risk: f64,
    ) {
        let mut samples = <[Sample; 2]>::default();
        let warm_ups = [0, 1].map(|side| {
            let (sample, ended) = (&mut samples[side], ended[side]);
            sample.add(ended.histogram.buckets(), ended.gpu_ns, processes[side]);
            let (limit_ns, outliers) = (sample.outlier_ns(), sample.outliers());
            let named = || ended.slowest.iter().filter(|it| it.gpu_ns as f64 > limit_ns);
            let is_warm_up = outliers <= early[side] * processes[side]
                && (outliers == 0. || named().next().is_some())
                && named().all(|it| (it.index as f64) < early[side]);
            is_warm_up.then(|| Vec::from_iter(named().map(|it| it.gpu_ns as f64)))
        });
        // Slow occurrences that also come later, in either run, are part of the program's work.
        if let [Some(old), Some(new)] = warm_ups {
            self.warm_up = samples.each_ref().map(|sample| sample.outliers() as u64);
            samples[0].drop_outliers(&old);
            samples[1].drop_outliers(&new);
        }

        // Ranks may do different work, as the stages of a pipeline do.
        for (sample, span) in samples.iter_mut().zip(self.spans.into_iter().flatten()) {
            let times =
                span.gpu_ns_by_process.iter().map(|it| (it.gpu_ns as f64, it.occurrences as f64));
            let means =
                times.filter(|it| it.1 >= sample::ENOUGH).map(|(ns, count)| (ns / count, count));
            sample.variance_of_ranks = sample::variance(&Vec::from_iter(means));
        }

        let means = Comparison::of_means(&samples, risk);
        let trimmed = Comparison::of_trimmed_means(&samples, risk).filter(|trimmed| {
            let is_hidden = trimmed.is_beyond_noise() && !means.is_beyond_noise();
            is_hidden && trimmed.noise_ns < means.noise_ns / 2.
        });
        self.basis = if trimmed.is_some() { Basis::TrimmedMean } else { Basis::Mean };
        let counts = samples.each_ref().map(|sample| sample.count);
        self.occurrences = Some(Part { counts, each: trimmed.unwrap_or(means) });
    }
}

/// A span's own operations by name. A kernel that was edited has new code, and is still the same.
fn kernels(
    spans: [Option<&Span>; 2],
    processes: [f64; 2],
    warm_up_steps: [f64; 2],
    risk: f64,
) -> Vec<(&str, Part)> {
    let mut by_name = BTreeMap::<_, [Sample; 2]>::new();
    for (side, span) in spans.into_iter().enumerate() {
        for it in span.iter().flat_map(|span| &span.operations) {
            let samples = by_name.entry((&*it.name, it.kind)).or_default();
            samples[side].add(it.histogram.buckets(), it.gpu_ns, processes[side]);
        }
    }
    let part = |mut samples: [Sample; 2]| {
        let counts = samples.each_ref().map(|sample| sample.count);
        if counts.contains(&0.) {
            let ns = samples.each_ref().map(Sample::mean_ns);
            return Part { counts, each: Comparison { ns, noise_ns: 0., has_few: false } };
        }
        // A kernel's histogram has no order. Slow launches that are far rarer than steps are taken
        // for the first ones.
        let is_rare =
            |side: usize| samples[side].outliers() <= warm_up_steps[side] * processes[side];
        if is_rare(0) && is_rare(1) {
            samples.iter_mut().for_each(|sample| sample.drop_outliers(&[]));
        }
        Part { counts, each: Comparison::of_means(&samples, risk) }
    };
    by_name.into_iter().map(|((name, _), samples)| (name, part(samples))).collect()
}

/// The new as a multiple of the old, or 1 if either is 0.
pub(super) fn ratio([old, new]: [u64; 2]) -> f64 {
    if old == 0 || new == 0 { 1. } else { new as f64 / old as f64 }
}
