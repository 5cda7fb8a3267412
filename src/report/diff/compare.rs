//! Makes the rows of a [`Diff`].

use std::cmp::Reverse;
use std::ops::Range;

use super::model::{Basis, Diff, Growth, KernelChange, Outcome, SpanChange};
use super::pairs::{self, Pair, Part, ratio};
use super::sample::RESOLUTION;
use super::{gate, notes};
use crate::report::model::{Report, Totals};

const MAX_KERNELS: usize = 5;

/// A kernel with a smaller part in a change does not explain it.
const MIN_KERNEL_SHARE: f64 = 0.05;

/// How many times as often things run in the new report, just because it covers more or less.
#[derive(Clone, Copy)]
struct Length {
    /// For what is done in each step.
    steps: f64,
    /// For what is done once in each process.
    processes: f64,
    /// Any factor between these is explained.
    least: f64,
    most: f64,
    old_processes: f64,
}

/// Some parts, with the old ones scaled to the new run's length.
#[derive(Clone, Copy, Default)]
struct Sum {
    ns: [f64; 2],
    counts: [f64; 2],
    noise_ns: f64,
    /// The part of the noise that comes from parts that seldom ran.
    noise_of_few_ns: f64,
}

impl Length {
    fn new(steps: f64, [old_processes, new_processes]: [f64; 2]) -> Self {
        let processes = new_processes / old_processes;
        let length = Self { steps, processes, least: steps, most: steps, old_processes };
        length.allowing(processes)
    }

    fn allowing(self, factor: f64) -> Self {
        Self { least: self.least.min(factor), most: self.most.max(factor), ..self }
    }

    fn scale(&self, &Part { counts: [old, new], each }: &Part) -> Sum {
        let old = match new {
            0. if old > self.old_processes => old * self.steps,
            0. => old * self.processes,
            _ => new.max(old * self.least).min(old * self.most),
        };
        let noise_ns = each.noise_ns * old.min(new);
        Sum {
            ns: [each.ns[0] * old, each.ns[1] * new],
            counts: [old, new],
            noise_ns,
            noise_of_few_ns: if each.has_few { noise_ns } else { 0. },
        }
    }
}

impl Sum {
    /// Noise adds up in full, because what slows one part of a step often slows them all.
    fn add(&mut self, other: Self) {
        self.ns = [self.ns[0] + other.ns[0], self.ns[1] + other.ns[1]];
        self.noise_ns += other.noise_ns;
        self.noise_of_few_ns += other.noise_of_few_ns;
    }

    fn change_ns(&self) -> f64 {
        self.ns[1] - self.ns[0]
    }

    fn outcome(&self) -> Outcome {
        let change_ns = self.change_ns();
        // A nanosecond covers the rounding of the sums.
        match change_ns.abs() {
            ns if ns > self.noise_ns + 1. && change_ns > 0. => Outcome::Slower,
            ns if ns > self.noise_ns + 1. => Outcome::Faster,
            ns if ns > RESOLUTION * self.ns[0] && self.noise_of_few_ns > self.noise_ns / 2. => {
                Outcome::TooFew
            }
            _ => Outcome::WithinNoise,
        }
    }
}

struct Rows<'a> {
    pairs: Vec<Pair<'a>>,
    processes: [f64; 2],
    run: Length,
}

impl Diff {
    /// Compares the GPU time of each span in `new` with that in `old`.
    pub fn new(old: &Report, new: &Report) -> Self {
        let reports = [old, new];
        let (pairs, processes) = (pairs::pairs(reports), pairs::processes(reports));
        let steps = || pairs.iter().filter(|pair| pair.is_step);
        let heaviest = steps().min_by_key(|it| Reverse(it.spans[0].map(|span| span.total.gpu_ns)));
        let launches = ratio(reports.map(|report| report.total.operations()));
        let run = Length::new(heaviest.map_or(launches, |step| ratio(step.counts)), processes);
        let run = steps().fold(run.allowing(1.), |run, step| run.allowing(ratio(step.counts)));
        let unexplained_growth = heaviest.is_none().then(|| Growth {
            launches: launches / run.processes,
            gpu_time: ratio(reports.map(|report| report.total.gpu_ns)) / run.processes,
        });

        let rows = Rows { pairs, processes, run };
        let mut spans = Vec::from_iter(rows.pairs.iter().map(|pair| rows.of_span(pair)));
        let is_quiet = |span: &SpanChange| span.outcome == Outcome::WithinNoise;
        let weight = |span: &SpanChange| if is_quiet(span) { -1. } else { span.cost_ns.abs() };
        spans.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        let faults_in_data = gate::faults_in_data(reports);
        Self {
            threshold_percent: None,
            verdict: None,
            problems: faults_in_data.clone(),
            notes: notes::notes(reports, &rows.pairs, run.steps),
            total: rows.of_total(reports),
            spans,
            faults_in_data,
            unexplained_growth,
        }
    }
}

impl Rows<'_> {
    fn of_total(&self, reports: [&Report; 2]) -> SpanChange {
        let totals = reports.map(|it| Some(&it.total).filter(|total| total.operations() > 0));
        let all = 0..self.pairs.len();
        let mut row = self.row(all.clone(), self.sum(all, &self.run), totals, [1.; 2], &self.run);
        if reports.iter().any(|report| report.not_measured.is_some() || report.total.incomplete) {
            (row.outcome, row.incomplete) = (Outcome::Incomplete, true);
        }
        row
    }

    fn of_span(&self, pair: &Pair<'_>) -> SpanChange {
        let length = match pair.repeats {
            true => Length::new(ratio(pair.counts), self.processes),
            false => self.run,
        };
        // Without a warm-up, all of a span's kernels are the same in each occurrence.
        let length = match (pair.occurrences, pair.warm_up) {
            (Some(_), [0, 0]) => Length { least: length.steps, most: length.steps, ..length },
            _ => length,
        };
        let counts = pair.counts.map(|count| Some(count).filter(|&count| count > 0));
        let divisors = [0, 1].map(|side| counts[side].map_or(self.processes[side], |it| it as f64));
        let totals = pair.spans.map(|span| span.map(|span| &span.total));
        let sum = match pair.occurrences {
            Some(part) => length.scale(&Part { counts: [divisors[0], divisors[1]], ..part }),
            None => self.sum(pair.subtree.clone(), &length),
        };
        SpanChange {
            path: pair.path.into(),
            basis: pair.basis,
            old_count: counts[0],
            new_count: counts[1],
            ..self.row(pair.subtree.clone(), sum, totals, divisors, &length)
        }
    }

    /// `divisors` are the occurrences that the reports' times are shared among.
    fn row(
        &self,
        subtree: Range<usize>,
        sum: Sum,
        totals: [Option<&Totals>; 2],
        divisors: [f64; 2],
        length: &Length,
    ) -> SpanChange {
        let each = |ns: f64| (ns / divisors[1]).round() as u64;
        let incomplete = totals.iter().flatten().any(|total| total.incomplete);
        let (outcome, [old_ns, new_ns]) = match totals {
            [Some(_), Some(_)] if incomplete => (Outcome::Incomplete, sum.ns.map(each).map(Some)),
            [Some(_), Some(_)] => (sum.outcome(), sum.ns.map(each).map(Some)),
            [Some(old), None] => {
                (Outcome::Removed, [Some((old.gpu_ns as f64 / divisors[0]).round() as u64), None])
            }
            [None, Some(_)] => (Outcome::Added, [None, Some(each(sum.ns[1]))]),
            [None, None] => (Outcome::Incomplete, [None; 2]),
        };
        let has_noise = matches!(outcome, Outcome::Slower | Outcome::Faster | Outcome::WithinNoise);
        let kernels = match outcome {
            Outcome::WithinNoise | Outcome::Incomplete => Vec::new(),
            Outcome::Removed => {
                let as_it_was = Length { steps: 1., processes: 1., ..*length };
                self.kernels(subtree, &as_it_was, divisors[0])
            }
            _ => self.kernels(subtree, length, divisors[1]),
        };
        SpanChange {
            path: Vec::new(),
            outcome,
            regressed: false,
            basis: Basis::Parts,
            old_ns,
            new_ns,
            noise_ns: has_noise.then(|| each(sum.noise_ns)),
            old_count: None,
            new_count: None,
            incomplete,
            estimated: totals.iter().flatten().any(|total| total.estimates > 0),
            kernels,
            cost_ns: sum.change_ns(),
        }
    }

    /// A span whose occurrences were compared counts as one part. Of any other, its kernels do.
    fn sum(&self, mut subtree: Range<usize>, length: &Length) -> Sum {
        let mut sum = Sum::default();
        while let Some(pair) = subtree.next().map(|place| &self.pairs[place]) {
            if let Some(part) = pair.occurrences {
                sum.add(length.scale(&Part { counts: pair.counts.map(|it| it as f64), ..part }));
                subtree.start = pair.subtree.end;
            } else {
                pair.kernels.iter().for_each(|(_, part)| sum.add(length.scale(part)));
            }
        }
        sum
    }

    /// The kernels that changed most, in either direction.
    fn kernels(
        &self,
        subtree: Range<usize>,
        length: &Length,
        occurrences: f64,
    ) -> Vec<KernelChange> {
        let mut changes = Vec::new();
        for pair in &self.pairs[subtree] {
            let scaled = pair.kernels.iter().map(|(name, part)| (pair, name, length.scale(part)));
            changes.extend(scaled.filter(|(.., sum)| sum.change_ns().abs() >= occurrences));
        }
        let size = |sum: &Sum| sum.change_ns().abs();
        changes.sort_by(|a, b| size(&b.2).total_cmp(&size(&a.2)));
        let least_ns = MIN_KERNEL_SHARE * changes.iter().map(|it| size(&it.2)).sum::<f64>();
        let large = changes.iter().filter(|it| size(&it.2) >= least_ns).count();
        changes.truncate(if large == 0 { MAX_KERNELS } else { large.min(MAX_KERNELS) });
        let changes = changes.into_iter().map(|(pair, &name, sum)| {
            let [old_ns, new_ns] = sum.ns.map(|ns| (ns / occurrences).round() as u64);
            let [old_count, new_count] = sum.counts.map(|count| count / occurrences);
            let (path, name) = (pair.path.into(), name.into());
            KernelChange { path, name, old_ns, new_ns, old_count, new_count }
        });
        changes.collect()
    }
}
