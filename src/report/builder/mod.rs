//! Adds records up into a [`Report`], in bounded memory.

mod overlap;
#[cfg(test)]
pub(crate) mod tests;
mod tree;

use self::overlap::{Interval, Overlap, ROOT};
use self::tree::{Tree, UNATTRIBUTED};
use super::durations::HistogramPool;
use super::model::{Device, OTHER, Operation, Report, add};
use super::process::Process;
use super::stats::Stats;
use crate::record::{Consumer, DeviceId, DeviceInfo, Gap, GpuOp, RawOp, Record, SpanEntry};

/// Pairs of a span path and an operation's name. Later ones share their span's `(other)`.
const MAX_OPERATIONS: usize = 16 * 1024;

/// The length of those pairs' names, together.
const MAX_NAME_BYTES: usize = 8 * 1024 * 1024;

/// Histogram buckets in use, of 16 bytes each.
const MAX_BUCKETS: usize = 1024 * 1024;

/// The running sums of one process. For a report of a run that goes on, finish a clone.
#[derive(Clone)]
pub(crate) struct ReportBuilder {
    process: Process,
    start_ns: u64,
    missed_entries: u64,
    tree: Tree,
    devices: Vec<DeviceRow>,
    overlap: Overlap,
    histograms: HistogramPool,
    spare_names: usize,
    spare_name_bytes: usize,
}

#[derive(Clone)]
struct DeviceRow {
    id: DeviceId,
    info: DeviceInfo,
    operations: u64,
    gpu_ns: u64,
}

impl Consumer for ReportBuilder {
    fn device(&mut self, id: DeviceId, info: &DeviceInfo) {
        let index = self.index_of(id);
        self.devices[index].info = info.clone();
    }

    #[inline]
    fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Gpu(op) => self.add_op(op),
            Record::Entry(entry) => self.add_entry(entry),
            Record::Gap(gap) => {
                let interval = match gap {
                    Gap::Ran(id, time) => Interval::of_gap(Some(self.index_of(*id)), time.clone()),
                    Gap::Launched(time) => Interval::of_gap(None, time.clone()),
                };
                self.overlap.add(interval, &self.tree.parents);
            }
            Record::Missing(path, change) => {
                let row = path.map_or(UNATTRIBUTED, |path| self.tree.row_of(path));
                self.tree.rows[row].missing += change;
            }
            Record::Partial(path) => self.tree.mark_partial(path),
            Record::MissedEntries { with_launches, .. } => self.missed_entries += with_launches,
            _ => {}
        }
    }

    fn settle(&mut self, ns: u64) {
        self.overlap.watermark_ns = ns;
    }
}

impl ReportBuilder {
    /// The report covers the time from `start_ns`, on the records' clock.
    pub(crate) fn new(process: Process, start_ns: u64) -> Self {
        Self {
            process,
            start_ns,
            missed_entries: 0,
            tree: Tree::new(),
            devices: Vec::new(),
            overlap: Overlap::default(),
            histograms: HistogramPool::new(MAX_BUCKETS),
            spare_names: MAX_OPERATIONS,
            spare_name_bytes: MAX_NAME_BYTES,
        }
    }

    /// Forgets the sums, to cover the time from `start_ns`.
    #[allow(dead_code)]
    pub(crate) fn restart(&mut self, process: Process, start_ns: u64) {
        *self = Self::new(process, start_ns);
    }

    pub(crate) fn finish(mut self, stats: Stats, end_ns: u64) -> Report {
        let sums = self.overlap.finish(&self.tree.parents);
        let mut totals = self.tree.totals();
        let mut devices = Vec::new();
        for (index, DeviceRow { id, info, operations, gpu_ns }) in (0..).zip(self.devices) {
            for (row, total) in totals.iter_mut().enumerate() {
                add(&mut total.busy_ns, sums.on_device(index, row).busy_ns);
                add(&mut total.idle_ns, sums.on_device(index, row).idle_ns);
            }
            devices.extend((operations > 0).then(|| Device {
                host: self.process.host.clone(),
                pci_address: info.pci_address,
                node: (id != DeviceId::UNKNOWN).then_some(id.0),
                ordinal: info.ordinal,
                product: info.product,
                processes: 1,
                operations,
                gpu_ns,
                busy_ns: sums.on_device(index, ROOT).busy_ns,
                idle_ns: sums.on_device(index, ROOT).idle_ns,
                uncollected_ns: sums.uncollected_ns(index),
                peak_bytes: None,
            }));
        }
        let mut span = |row| self.tree.take_span(row, totals[row]);
        let elapsed_ns = end_ns.saturating_sub(self.start_ns);
        let mut report = Report {
            processes: vec![Process { elapsed_ns, ..self.process }],
            devices,
            total: totals[ROOT],
            unattributed: span(UNATTRIBUTED),
            spans: (UNATTRIBUTED + 1..totals.len()).map(span).collect(),
            stats,
            late_operations: sums.late,
            rounded_operations: self.histograms.rounded,
            missed_entries: self.missed_entries,
            ..Report::default()
        };
        report.arrange();
        report.findings = super::findings::find(&report);
        report
    }

    #[inline]
    fn add_op(&mut self, op: &GpuOp<'_>) {
        let (raw, ns) = (op.raw, op.raw.duration_ns());
        let path = op.origin.and_then(|origin| origin.path);
        let row = path.map_or(UNATTRIBUTED, |path| self.tree.row_of(path));
        self.tree.rows[row].own.add_op(op);
        match self.tree.rows[row].named[raw.kind as usize].get_mut(&raw.name) {
            Some(operation) => add_duration(operation, raw, &mut self.histograms),
            None => self.add_under_new_name(row, raw),
        }

        let device = self.index_of(raw.device);
        self.devices[device].operations += 1;
        add(&mut self.devices[device].gpu_ns, ns);
        let launch_ns = op.origin.map_or(0, |origin| origin.launch_ns);
        let interval = Interval::of_op(row, device, raw.start_ns..raw.end_ns, launch_ns);
        self.overlap.add(interval, &self.tree.parents);
    }

    #[cold]
    fn add_under_new_name(&mut self, row: usize, raw: &RawOp) {
        let (row, name) = (&mut self.tree.rows[row], raw.name.as_str());
        let has_room = self.spare_names > 0 && self.spare_name_bytes >= name.len();
        let operation = if has_room && name != OTHER {
            self.spare_names -= 1;
            self.spare_name_bytes -= name.len();
            let new = Operation { code_id: raw.name.code_id(), ..Operation::new(raw.kind, name) };
            row.named[raw.kind as usize].entry(raw.name.clone()).or_insert(new)
        } else {
            let new = || Box::new(Operation::new(raw.kind, OTHER));
            &mut **row.unnamed[raw.kind as usize].get_or_insert_with(new)
        };
        add_duration(operation, raw, &mut self.histograms);
    }

    fn add_entry(&mut self, SpanEntry { launched_from, time, .. }: &SpanEntry<'_>) {
        let Some(path) = launched_from.filter(|_| time.end >= self.start_ns) else { return };
        let row = self.tree.row_of(path);
        // A row that nested spans share has the time of the inner ones already.
        if !self.tree.shares_parents_row(path, row) {
            let row = &mut self.tree.rows[row];
            row.entries += 1;
            add(&mut row.cpu_ns, time.end.saturating_sub(time.start.max(self.start_ns)));
        }
    }

    #[inline]
    fn index_of(&mut self, id: DeviceId) -> usize {
        self.devices.iter().position(|row| row.id == id).unwrap_or_else(|| {
            let info = DeviceInfo::default();
            self.devices.push(DeviceRow { id, info, operations: 0, gpu_ns: 0 });
            self.devices.len() - 1
        })
    }
}

#[inline]
fn add_duration(operation: &mut Operation, raw: &RawOp, histograms: &mut HistogramPool) {
    let ns = raw.duration_ns();
    operation.estimates += u64::from(raw.is_estimate);
    operation.count += 1;
    add(&mut operation.gpu_ns, ns);
    operation.min_ns = operation.min_ns.min(ns);
    operation.max_ns = operation.max_ns.max(ns);
    histograms.record(&mut operation.histogram, ns);
}
