//! Each row's kernels, copies and fills, by name.

use rustc_hash::FxHashMap;

use super::by_row::{Period, slot};
use crate::record::{GpuOp, Name, OperationKind, RawOp};
use crate::report::durations::{Durations, HistogramPool};
use crate::report::model::{OTHER, Operation, Resources, Span, add};

/// Pairs of a span path and an operation's name. Later ones share their span's `(other)`.
pub(super) const MAX_OPERATIONS: usize = 16 * 1024;

/// The length of those pairs' names, together.
pub(super) const MAX_NAME_BYTES: usize = 8 * 1024 * 1024;

/// Histogram buckets in use, of 16 bytes each.
pub(super) const MAX_BUCKETS: usize = 1024 * 1024;

const KINDS: [OperationKind; 3] = [OperationKind::Kernel, OperationKind::Copy, OperationKind::Fill];

#[derive(Clone)]
pub(super) struct Operations {
    rows: Vec<RowSums>,
    pub(super) histograms: HistogramPool,
    spare_names: usize,
    spare_name_bytes: usize,
}

/// Only what cannot be added up from the names at the end, as each operation pays for it.
#[derive(Clone, Default)]
struct RowSums {
    waits: u64,
    wait_ns: u64,
    max_wait_ns: u64,
    bytes: u64,
    unsized_copies: u64,
    communication_ns: u64,
    fused_kernels: u64,
    period: Period,
    /// Indexed by kind.
    named: [FxHashMap<Name, NameSums>; 3],
    /// Those whose names came after the limit on names.
    unnamed: [Option<Box<NameSums>>; 3],
}

#[derive(Clone)]
struct NameSums {
    count: u64,
    gpu_ns: u64,
    min_ns: u64,
    max_ns: u64,
    estimates: u64,
    histogram: Durations,
    resources: Resources,
}

impl Operations {
    /// Has the limits above, divided by `divisor`.
    pub(super) fn new(divisor: usize) -> Self {
        Self {
            rows: Vec::new(),
            histograms: HistogramPool::new(MAX_BUCKETS / divisor),
            spare_names: MAX_OPERATIONS / divisor,
            spare_name_bytes: MAX_NAME_BYTES / divisor,
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, row: usize, &GpuOp { raw, ref origin }: &GpuOp<'_>) {
        let sums = slot(&mut self.rows, row);
        sums.period.cover(&(raw.start_ns..raw.end_ns));
        if let Some(origin) = origin {
            if origin.launch_ns != 0 {
                let wait_ns = raw.start_ns.saturating_sub(origin.launch_ns);
                sums.waits += 1;
                add(&mut sums.wait_ns, wait_ns);
                sums.max_wait_ns = sums.max_wait_ns.max(wait_ns);
            }
            if origin.is_fused && raw.kind == OperationKind::Kernel {
                sums.fused_kernels += 1;
            }
        }
        if raw.kind == OperationKind::Copy {
            add(&mut sums.bytes, raw.bytes.unwrap_or(0));
            sums.unsized_copies += u64::from(raw.bytes.is_none());
        } else if raw.name.is_collective() {
            add(&mut sums.communication_ns, raw.duration_ns());
        }
        match sums.named[raw.kind as usize].get_mut(&raw.name) {
            Some(sums) => sums.add(raw, &mut self.histograms),
            None => self.add_under_new_name(row, raw),
        }
    }

    #[cold]
    fn add_under_new_name(&mut self, row: usize, raw: &RawOp) {
        let (row, name) = (&mut self.rows[row], raw.name.as_str());
        let has_room = self.spare_names > 0 && self.spare_name_bytes >= name.len();
        let sums = if has_room && name != OTHER {
            self.spare_names -= 1;
            self.spare_name_bytes -= name.len();
            row.named[raw.kind as usize].entry(raw.name.clone()).or_default()
        } else {
            &mut **row.unnamed[raw.kind as usize].get_or_insert_default()
        };
        sums.add(raw, &mut self.histograms);
    }

    /// Gives each row's span its operations, and their sums in its `total`.
    pub(super) fn finish(self, spans: &mut [Span], start_ns: u64) {
        let rows = self.rows.into_iter().zip(spans).filter(|(row, _)| row.has_any());
        for (row, span) in rows {
            row.period.add_to(span, start_ns);
            let Span { operations, own_gpu_ns, total, .. } = span;
            for (kind, (named, unnamed)) in KINDS.iter().zip(row.named.into_iter().zip(row.unnamed))
            {
                operations.extend(named.into_iter().map(|(name, sums)| Operation {
                    code_id: name.code_id(),
                    resources: Some(sums.resources).filter(|it| *it != Resources::default()),
                    ..sums.finish(*kind, name.as_str())
                }));
                operations.extend(unnamed.map(|sums| sums.finish(*kind, OTHER)));
            }
            for operation in operations {
                add(own_gpu_ns, operation.gpu_ns);
                total.estimates += operation.estimates;
                *match operation.kind {
                    OperationKind::Kernel => &mut total.kernels,
                    OperationKind::Copy => &mut total.copies,
                    OperationKind::Fill => &mut total.fills,
                } += operation.count;
            }
            total.gpu_ns = *own_gpu_ns;
            (total.waits, total.wait_ns) = (row.waits, row.wait_ns);
            total.max_wait_ns = row.max_wait_ns;
            (total.bytes, total.unsized_copies) = (row.bytes, row.unsized_copies);
            total.communication_ns = Some(row.communication_ns);
            total.fused_kernels = row.fused_kernels;
        }
    }
}

impl RowSums {
    fn has_any(&self) -> bool {
        self.named.iter().any(|named| !named.is_empty()) || self.unnamed.iter().any(Option::is_some)
    }
}

impl Default for NameSums {
    fn default() -> Self {
        let (histogram, resources) = Default::default();
        Self {
            count: 0,
            gpu_ns: 0,
            min_ns: u64::MAX,
            max_ns: 0,
            estimates: 0,
            histogram,
            resources,
        }
    }
}

impl NameSums {
    #[inline(always)]
    fn add(&mut self, raw: &RawOp, histograms: &mut HistogramPool) {
        let ns = raw.duration_ns();
        self.estimates += u64::from(raw.is_estimate);
        self.count += 1;
        add(&mut self.gpu_ns, ns);
        self.min_ns = self.min_ns.min(ns);
        self.max_ns = self.max_ns.max(ns);
        histograms.record(&mut self.histogram, ns);

        let most = &mut self.resources;
        if let Some(shape) = &raw.shape {
            most.lds_bytes = most.lds_bytes.max(Some(shape.lds_bytes));
            most.scratch_bytes = most.scratch_bytes.max(Some(shape.scratch_bytes));
        }
        if let Some(registers) = raw.name.registers() {
            most.vgprs = most.vgprs.max(Some(registers.vector));
            most.accum_vgprs = most.accum_vgprs.max(registers.accumulation);
            most.sgprs = most.sgprs.max(Some(registers.scalar));
        }
    }

    fn finish(self, kind: OperationKind, name: &str) -> Operation {
        let Self { count, gpu_ns, min_ns, max_ns, estimates, histogram, .. } = self;
        let new = Operation::new(kind, name);
        Operation { count, gpu_ns, min_ns, max_ns, estimates, histogram, ..new }
    }
}
