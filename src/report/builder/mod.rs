//! Adds records up into a [`Report`], in bounded memory.
//!
//! `tree` gives each span path a row. Each other file keeps one kind of sums by row, and at the end
//! writes them into that row's span. `rollup` then adds each span to those around it.

mod by_row;
mod calls;
mod communication;
mod counters;
mod groups;
mod history;
mod memory;
mod occurrences;
mod operations;
mod overlap;
mod rollup;
mod stalls;
#[cfg(test)]
pub(crate) mod tests;
mod tree;

use std::ops::Range;
use std::sync::Arc;

use self::calls::Calls;
use self::counters::Counters;
use self::groups::Groups;
use self::memory::Memory;
use self::occurrences::OccurrenceSums;
use self::operations::Operations;
use self::overlap::{DeviceTime, Interval, Overlap};
use self::stalls::ThreadId;
use self::tree::{NO_ROW, ROOT, Tree, UNATTRIBUTED};
use super::model::{Device, Report, add};
use super::process::Process;
use super::stats::Stats;
use crate::record::{
    CallKind, Consumer, Coverage, DeviceId, DeviceInfo, Gap, GpuOp, HostCall, Occurrence, Place,
    Position, Record, SpanEntry, SpanPath, Thread,
};

/// Further devices count as one unknown device. A machine with its GPUs split as finely as they
/// can be has 64.
const MAX_DEVICES: usize = u8::MAX as usize;

/// The running sums of one process. For a report of a run that goes on, finish a clone.
#[derive(Clone)]
pub(crate) struct ReportBuilder {
    process: Process,
    start_ns: u64,
    coverage: Coverage,
    /// Whether `host_spans` has every path with no GPU work, as suits a source that has only ranges.
    pub(crate) lists_quiet_spans: bool,
    missed_entries: u64,
    tree: Tree,
    devices: Vec<DeviceRow>,
    overlap: Overlap,
    operations: Operations,
    /// Replayed work counts a second time here, under limits that leave the spans' own alone.
    captured: Operations,
    calls: Calls,
    memory: Memory,
    occurrences: OccurrenceSums,
    groups: Groups,
    counters: Counters,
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
        let index = usize::from(self.index_of(id));
        if self.devices[index].id == id {
            self.devices[index].info = info.clone();
        }
    }

    /// Inlined, so that a caller pays only for the kind of record that it gives.
    #[inline(always)]
    fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Gpu(op) => self.add_op(*op),
            Record::Entry(SpanEntry { launched_from, time, .. }) => {
                launched_from.iter().for_each(|path| self.add_entry(path, time.clone()));
            }
            &Record::Position(Position { thread, from_ns, place }) => {
                self.add_positions(thread, [(from_ns, place)].into_iter());
            }
            Record::Host(call) => self.add_call(call),
            Record::Occurrence(occurrence) => self.add_occurrence(|| *occurrence),
            Record::Group(field, work) => self.groups.add(field, work),
            Record::Counter(counter) => self.counters.add(self.tree.gpu_row(counter.path), counter),
            Record::Coverage(coverage) => self.coverage = *coverage,
            Record::Gap(gap) => self.add_gap(gap),
            Record::Missing(path, change) => {
                let row = self.tree.gpu_row(*path);
                self.tree.rows[row].missing += change;
            }
            Record::Partial(path) => self.tree.mark_partial(path),
            Record::MissedEntries { with_launches, .. } => self.missed_entries += with_launches,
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
            coverage: Coverage::default(),
            lists_quiet_spans: false,
            missed_entries: 0,
            tree: Tree::new(),
            devices: Vec::new(),
            overlap: Overlap::default(),
            operations: Operations::new(1),
            captured: Operations::new(4),
            calls: Calls::default(),
            memory: Memory::default(),
            occurrences: OccurrenceSums::new(),
            groups: Groups::default(),
            counters: Counters::default(),
        }
    }

    /// Forgets the sums, to cover the time from `start_ns`. It keeps what no record would tell it
    /// again: the coverage, the devices, where each thread is, and the memory that is held.
    pub(crate) fn restart(&mut self, process: Process, start_ns: u64) {
        let old = std::mem::replace(self, Self::new(process, start_ns));
        self.coverage = old.coverage;
        old.devices.iter().for_each(|row| self.device(row.id, &row.info));
        self.overlap.sums.stalls = old.overlap.sums.stalls.restarted(&old.tree, &mut self.tree);
        self.memory = old.memory.restarted();
    }

    pub(crate) fn finish(self, stats: Stats, end_ns: u64) -> Report {
        let Self { process, start_ns, coverage, tree, memory, .. } = self;
        let has_sizes = coverage.host_calls && coverage.sizes;
        let pools =
            [&self.operations.histograms, &self.captured.histograms, &self.occurrences.histograms];
        let rounded_operations = pools.iter().map(|pool| pool.rounded).sum();
        let notes = notes_on_limits(has_sizes && memory.has_untracked, self.counters.dropped);
        let sums = self.overlap.finish(&tree);

        let mut spans = rollup::empty_spans(&tree);
        self.operations.finish(&mut spans, start_ns);
        self.captured.finish(&mut spans, start_ns);
        self.counters.finish(&mut spans);
        self.occurrences.finish(&mut spans, &tree);
        if coverage.positions {
            sums.stalls.finish(&mut spans, start_ns);
        }
        if coverage.host_calls {
            self.calls.finish(&mut spans, &sums.stalls, has_sizes, start_ns);
        }
        if has_sizes {
            memory.finish(&mut spans, start_ns);
        }

        let devices = self.devices.into_iter().zip(&sums.devices).filter(|it| it.0.operations > 0);
        let devices = devices.map(|(row, time)| {
            let (held_bytes, peak_bytes) =
                memory.held_and_peak(row.id).filter(|_| has_sizes && coverage.all_memory).unzip();
            Device { host: process.host.clone(), held_bytes, peak_bytes, ..row.finish(time) }
        });
        let mut report = Report {
            devices: devices.collect(),
            processes: vec![Process { elapsed_ns: end_ns.saturating_sub(start_ns), ..process }],
            stats,
            late_operations: sums.late,
            rounded_operations,
            missed_entries: self.missed_entries,
            groups: self.groups.finish(),
            notes,
            ..rollup::report_of(spans, &tree, &sums.devices)
        };
        if !self.lists_quiet_spans {
            report.drop_quiet_host_spans();
        }
        report.conclude();
        report
    }

    /// The GPU time so far.
    pub(crate) fn gpu_ns(&self) -> u128 {
        self.devices.iter().map(|row| u128::from(row.gpu_ns)).sum()
    }

    #[inline(always)]
    fn add_op(&mut self, op: GpuOp<'_>) {
        let mut row = self.tree.gpu_row(op.origin.as_ref().and_then(|origin| origin.path));
        self.operations.add(row, &op);
        if op.raw.captured.is_some() {
            row = self.add_captured(row, op);
        }
        let device = self.index_of(op.raw.device);
        let sums = &mut self.devices[usize::from(device)];
        sums.operations += 1;
        add(&mut sums.gpu_ns, op.raw.duration_ns());
        self.overlap.add(Interval::of_op(&op, row, device), &self.tree);
    }

    /// Returns the innermost row that has the operation.
    #[inline(never)]
    fn add_captured(&mut self, span_row: usize, op: GpuOp<'_>) -> usize {
        let Some(path) = &op.raw.captured else { return span_row };
        let row = self.tree.captured_row(span_row, path);
        self.captured.add(row, &op);
        row
    }

    /// It takes a function, as only the few that are among the slowest need to be built whole.
    #[inline(always)]
    pub(crate) fn add_occurrence<'a>(&mut self, occurrence: impl Fn() -> Occurrence<'a> + Copy) {
        let row = self.tree.any_row(Some(occurrence().path));
        self.occurrences.add(row, self.tree.rows[row].kind, occurrence);
    }

    fn add_gap(&mut self, gap: &Gap) {
        let interval = match gap {
            Gap::Ran(id, time) => Interval::of_gap(Some(self.index_of(*id)), time.clone()),
            Gap::Launched(time) => Interval::of_gap(None, time.clone()),
        };
        self.overlap.add(interval, &self.tree);
    }

    /// Adds an entry that launched work.
    #[inline(always)]
    pub(crate) fn add_entry(&mut self, path: &Arc<SpanPath>, time: Range<u64>) {
        if time.end < self.start_ns {
            return;
        }
        let row = self.tree.gpu_row(Some(path));
        // A row that nested spans share has the time of the inner ones already.
        if !self.tree.shares_parents_row(path, row) {
            let row = &mut self.tree.rows[row];
            row.entries += 1;
            add(&mut row.cpu_ns, time.end.saturating_sub(time.start.max(self.start_ns)));
        }
    }

    /// The same as a `Record::Position` for each.
    #[inline(always)]
    pub(crate) fn add_positions<'a>(
        &mut self,
        thread: &Thread,
        places: impl ExactSizeIterator<Item = (u64, Place<'a>)>,
    ) {
        let row_of = |(from_ns, place)| match place {
            Place::Span(path) => (from_ns, self.tree.any_row(Some(path)) as u16),
            Place::NoSpan => (from_ns, UNATTRIBUTED as u16),
            Place::Unknown => (from_ns, NO_ROW),
        };
        self.overlap.sums.stalls.add_positions(thread.id as ThreadId, places.map(row_of));
        self.overlap.bound_histories(&self.tree);
    }

    fn add_call(&mut self, call: &HostCall<'_>) {
        let time = &call.raw.time;
        let counts = call.is_collected && time.end >= self.start_ns;
        let row = counts.then(|| self.tree.any_row(call.path));
        let bytes = match call.raw.kind {
            CallKind::Wait => None,
            CallKind::Copy { bytes, .. } => bytes,
            CallKind::Allocate(allocation) => allocation.map(|allocation| {
                let row = row.map_or(NO_ROW, |row| row as u16);
                self.memory.allocate(allocation, time.end, row, call.occurrence);
                allocation.bytes
            }),
            CallKind::Free { address, .. } => {
                address.and_then(|it| self.memory.release(it, time.start))
            }
        };
        let Some(row) = row else { return };
        let host_ns = time.end.saturating_sub(time.start.max(self.start_ns));
        let id = self.calls.add(row, call.raw, host_ns, bytes);
        self.overlap.sums.stalls.add_call(call.for_thread as ThreadId, time.clone(), id);
        self.overlap.bound_histories(&self.tree);
    }

    #[inline]
    fn index_of(&mut self, id: DeviceId) -> u8 {
        let known = self.devices.iter().position(|row| row.id == id);
        known.map_or_else(|| self.add_device(id), |index| index as u8)
    }

    #[cold]
    fn add_device(&mut self, id: DeviceId) -> u8 {
        if self.devices.len() >= MAX_DEVICES && id != DeviceId::UNKNOWN {
            return self.index_of(DeviceId::UNKNOWN);
        }
        self.devices.push(DeviceRow { id, info: DeviceInfo::default(), operations: 0, gpu_ns: 0 });
        (self.devices.len() - 1) as u8
    }
}

impl DeviceRow {
    fn finish(self, time: &DeviceTime) -> Device {
        Device {
            pci_address: self.info.pci_address,
            node: (self.id != DeviceId::UNKNOWN).then_some(self.id.0),
            ordinal: self.info.ordinal,
            product: self.info.product,
            processes: 1,
            operations: self.operations,
            gpu_ns: self.gpu_ns,
            busy_ns: time.row(ROOT).busy_ns,
            idle_ns: time.row(ROOT).idle_ns,
            uncollected_ns: time.uncollected_ns,
            ..Device::default()
        }
    }
}

fn notes_on_limits(has_untracked_memory: bool, dropped_counters: u64) -> Vec<String> {
    let memory = has_untracked_memory.then(|| {
        format!(
            "Live and peak bytes are left out: the program held more than {} allocations at once.",
            memory::MAX_HELD
        )
    });
    let counters = (dropped_counters > 0).then(|| {
        format!(
            "{dropped_counters} counter values are left out, past the limit of {} sums. Collect \
             fewer counters, or for fewer kernels.",
            counters::MAX_SUMS
        )
    });
    memory.into_iter().chain(counters).collect()
}
