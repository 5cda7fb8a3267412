//! Each row's occurrences: their histograms, the slowest of them, and their quantities.

use std::cmp::Reverse;
use std::sync::Arc;

use super::by_row::slot;
use super::tree::{RowKind, Tree};
use crate::base::text;
use crate::record::{self, Field, NamedWork};
use crate::report::durations::{Durations, HistogramPool};
use crate::report::model::{Occurrence, Occurrences, Span, TopKernel, add, add_float};

/// Histogram buckets in use, of 16 bytes each.
const MAX_BUCKETS: usize = 512 * 1024;

/// The quantities of a path, and the fields of an occurrence.
pub(super) const MAX_FIELDS: usize = 32;

/// The kernel names and field values of all the slowest occurrences. Later ones are cut short.
const MAX_TEXT_BYTES: usize = 4 * 1024 * 1024;
const SHORT_TEXT_BYTES: usize = 64;

const TOP_KERNELS: usize = 3;

#[derive(Clone)]
pub(super) struct OccurrenceSums {
    rows: Vec<Option<Box<RowSums>>>,
    pub(super) histograms: HistogramPool,
}

/// Which of the two sums a row shows is known only at the end, when it has GPU work or not.
#[derive(Clone, Default)]
struct RowSums {
    with_work: Sums,
    without_work: Sums,
    quantities: Vec<(Arc<str>, f64)>,
}

#[derive(Clone, Default)]
struct Sums {
    count: u64,
    extent_ns: u64,
    gpu: Times,
    cpu: Times,
}

/// The occurrences by one of their two times.
#[derive(Clone, Default)]
struct Times {
    sum_ns: u64,
    histogram: Durations,
    /// The time to beat, once `slowest` is full.
    floor_ns: Option<u64>,
    /// Each with that time, slowest first.
    slowest: Vec<(u64, Candidate)>,
}

/// An occurrence that may be among the slowest. It shares its text until the report is made.
#[derive(Clone)]
struct Candidate {
    index: u64,
    gpu_ns: u64,
    cpu_ns: u64,
    fields: Box<[Field]>,
    kernels: Vec<NamedWork>,
}

impl OccurrenceSums {
    pub(super) fn new() -> Self {
        Self { rows: Vec::new(), histograms: HistogramPool::new(MAX_BUCKETS) }
    }

    #[inline(always)]
    pub(super) fn add<'a>(
        &mut self,
        row: usize,
        kind: RowKind,
        occurrence: impl Fn() -> record::Occurrence<'a> + Copy,
    ) {
        let record::Occurrence { quantities, cpu_ns, work, .. } = occurrence();
        let row = slot(&mut self.rows, row).get_or_insert_default();
        for (name, value) in quantities {
            row.add_quantity(name, *value);
        }
        let sums = match work {
            Some(work) => {
                row.with_work.gpu.add(work.gpu_ns, occurrence, &mut self.histograms);
                add(&mut row.with_work.extent_ns, work.extent_ns);
                &mut row.with_work
            }
            None if kind == RowKind::Host => &mut row.without_work,
            None => return,
        };
        sums.count += 1;
        sums.cpu.add(cpu_ns, occurrence, &mut self.histograms);
    }

    /// Gives each row's span its occurrences and quantities.
    pub(super) fn finish(self, spans: &mut [Span], tree: &Tree) {
        let mut spare_bytes = MAX_TEXT_BYTES;
        for ((sums, row), span) in self.rows.into_iter().zip(&tree.rows).zip(spans) {
            let Some(sums) = sums else { continue };
            span.quantities = sums.quantities.iter().map(|it| (it.0.to_string(), it.1)).collect();
            let sums = if row.kind == RowKind::Host {
                let mut sums = sums.without_work;
                (span.entries, span.cpu_ns) = (sums.count, sums.cpu.sum_ns);
                sums.gpu.histogram = Durations::zeros(sums.count);
                sums
            } else {
                sums.with_work
            };
            span.occurrences = (sums.count > 0).then(|| sums.finish(&mut spare_bytes));
        }
    }
}

impl RowSums {
    fn add_quantity(&mut self, name: &Arc<str>, value: f64) {
        let known = self.quantities.iter().position(|(known, _)| known == name);
        if known.is_none() && value.is_finite() && self.quantities.len() < MAX_FIELDS {
            self.quantities.push((Arc::clone(name), 0.0));
            return self.add_quantity(name, value);
        }
        known.into_iter().for_each(|place| add_float(&mut self.quantities[place].1, value));
    }
}

impl Times {
    #[inline(always)]
    fn add<'a>(
        &mut self,
        ns: u64,
        occurrence: impl Fn() -> record::Occurrence<'a>,
        pool: &mut HistogramPool,
    ) {
        add(&mut self.sum_ns, ns);
        pool.record(&mut self.histogram, ns);
        if Some(ns) > self.floor_ns {
            self.add_to_slowest(ns, occurrence());
        }
    }

    #[cold]
    fn add_to_slowest(&mut self, ns: u64, occurrence: record::Occurrence<'_>) {
        let record::Occurrence { index, fields, cpu_ns, work, .. } = occurrence;
        let mut kernels: Vec<_> = work.iter().flat_map(|work| work.by_name).collect();
        kernels.sort_by_key(|it| (Reverse(it.gpu_ns), it.name.as_str()));
        let candidate = Candidate {
            index,
            gpu_ns: work.map_or(0, |work| work.gpu_ns),
            cpu_ns,
            fields: fields.iter().take(MAX_FIELDS).cloned().collect(),
            kernels: kernels.into_iter().take(TOP_KERNELS).cloned().collect(),
        };
        self.slowest.truncate(Occurrences::SLOWEST - 1);
        self.slowest.insert(self.slowest.partition_point(|it| it.0 >= ns), (ns, candidate));
        self.floor_ns = self.slowest.get(Occurrences::SLOWEST - 1).map(|it| it.0);
    }

    fn max_ns(&self) -> u64 {
        self.slowest.first().map_or(0, |it| it.0)
    }
}

impl Sums {
    fn finish(self, spare_bytes: &mut usize) -> Occurrences {
        let Self { count, extent_ns, gpu, cpu } = self;
        let identity = |it: &Candidate| (it.index, it.gpu_ns, it.cpu_ns);
        let is_new = |it: &&(u64, Candidate)| {
            gpu.slowest.iter().all(|(_, known)| identity(known) != identity(&it.1))
        };
        let candidates = gpu.slowest.iter().chain(cpu.slowest.iter().filter(is_new));
        Occurrences {
            count,
            max_ns: gpu.max_ns(),
            gpu_ns: gpu.sum_ns,
            extent_ns,
            cpu_max_ns: cpu.max_ns(),
            slowest: candidates.map(|(_, candidate)| candidate.finish(spare_bytes)).collect(),
            histogram: gpu.histogram,
            cpu_histogram: cpu.histogram,
            ..Occurrences::default()
        }
    }
}

impl Candidate {
    fn finish(&self, spare_bytes: &mut usize) -> Occurrence {
        let mut copy = |whole: &str| {
            let kept = text::cut(whole, SHORT_TEXT_BYTES.max(*spare_bytes));
            *spare_bytes = spare_bytes.saturating_sub(kept.len());
            if kept == whole { whole.to_owned() } else { format!("{kept}…") }
        };
        let fields =
            self.fields.iter().map(|(name, value)| (name.to_string(), copy(value))).collect();
        let kernels = self.kernels.iter().map(|&NamedWork { ref name, count, gpu_ns, .. }| {
            TopKernel { name: copy(name.as_str()), count, gpu_ns }
        });
        let Self { index, gpu_ns, cpu_ns, .. } = *self;
        Occurrence { index, process: 0, fields, gpu_ns, cpu_ns, kernels: kernels.collect() }
    }
}
