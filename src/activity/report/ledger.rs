//! The running totals that reports are made from.

use rustc_hash::FxHashMap;

use super::durations::Recorder;
use super::model::{OTHER, add};
use super::overlap::{Interval, Overlap, ROOT, Sums};
use super::timeline::Timeline;
use super::{Device, Operation, OperationKind, Output, Process, Report, Span, Totals};
use crate::activity::Stats;
use crate::activity::path::{Path, Thread};
use crate::activity::record::{self, Kind, Name, Record};
use crate::base::ENABLED;
use crate::sys;

/// Pairs of a span path and an operation's name. Later ones share their span's `(other)`.
pub(super) const MAX_OPERATIONS: usize = 16 * 1024;

/// The length of those pairs' names, together.
pub(super) const MAX_NAME_BYTES: usize = 8 * 1024 * 1024;

/// Histogram buckets in use, of 16 bytes each.
pub(super) const MAX_BUCKETS: usize = 1024 * 1024;

const UNATTRIBUTED: usize = 1;

/// Where and when an operation was launched.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    /// `None` outside all spans.
    pub(crate) path: Option<&'a Path>,
    pub(crate) thread: &'a Thread,
    pub(crate) at_ns: u64,
}

/// Adds up operations and span entries in bounded memory, and passes them to the timelines.
/// No method waits for the disk.
pub(crate) struct Ledger {
    timelines: Vec<Timeline>,
    /// `None` in the build that does nothing, whose target may have no clock or process id.
    process: Option<Process>,
    started_ns: u64,
    reset_ns: u64,
    missed_entries: u64,
    tree: Tree,
    devices: Vec<DeviceRow>,
    overlap: Overlap,
    recorder: Recorder,
    name_room: NameRoom,
}

struct DeviceRow {
    device: &'static record::Device,
    operations: u64,
    gpu_ns: u64,
}

struct NameRoom {
    names: usize,
    bytes: usize,
}

/// A row for each span path in use. Parents come before their children.
struct Tree {
    rows: Vec<Row>,
    parents: Vec<usize>,
    /// By `Path::index`; [`ROOT`] where there is none yet.
    row_of_path: Vec<usize>,
}

#[derive(Default)]
struct Row {
    name: &'static str,
    entries: u64,
    cpu_ns: u64,
    /// Without the rows inside it, and without busy and idle time.
    own: Totals,
    /// By kind.
    named: [FxHashMap<Name, Operation>; 3],
    unnamed: [Option<Box<Operation>>; 3],
    /// The child that takes the paths beyond the limit.
    other: Option<usize>,
}

impl Ledger {
    pub(crate) fn new(outputs: &[Output]) -> Self {
        Self::with_timelines(outputs.iter().filter_map(Output::timeline).collect())
    }

    fn with_timelines(timelines: Vec<Timeline>) -> Self {
        Self {
            timelines,
            process: ENABLED.then(Process::current),
            started_ns: sys::now_ns(),
            reset_ns: 0,
            missed_entries: 0,
            tree: Tree {
                rows: vec![Row::default(), Row::default()],
                parents: vec![ROOT, ROOT],
                row_of_path: Vec::new(),
            },
            devices: Vec::new(),
            overlap: Overlap::default(),
            recorder: Recorder::new(MAX_BUCKETS),
            name_room: NameRoom { names: MAX_OPERATIONS, bytes: MAX_NAME_BYTES },
        }
    }

    /// Whether [`Self::entry`] wants the entries that launched nothing, too.
    pub(crate) fn wants_all_spans(&self) -> bool {
        !self.timelines.is_empty()
    }

    /// Adds a record with good times. Records may come in any order.
    pub(crate) fn op(&mut self, record: &Record, launch: Option<Launch<'_>>) {
        let ns = record.duration_ns();
        let path = launch.and_then(|launch| launch.path);
        let row_index = path.map_or(UNATTRIBUTED, |path| self.tree.row_of(path));
        let row = &mut self.tree.rows[row_index];
        row.count(record, launch);

        let recorder = &mut self.recorder;
        let mut tally = |operation: &mut Operation| {
            operation.count += 1;
            add(&mut operation.gpu_ns, ns);
            operation.min_ns = operation.min_ns.min(ns);
            operation.max_ns = operation.max_ns.max(ns);
            recorder.record(&mut operation.histogram, ns);
        };
        match row.named[record.kind as usize].get_mut(&record.name) {
            Some(operation) => tally(operation),
            None => tally(row.new_operation(record, &mut self.name_room)),
        }

        let device = self.device_of(record.device);
        self.devices[device].operations += 1;
        add(&mut self.devices[device].gpu_ns, ns);
        let &Record { start_ns, end_ns, .. } = record;
        let interval = Interval { start_ns, end_ns, row: row_index as u32, device: device as u32 };
        self.overlap.add(interval, &self.tree.parents);

        for timeline in &mut self.timelines {
            timeline.op(record, launch);
        }
    }

    /// Adds one ended entry of a span. `launched` says whether GPU work was launched during it.
    pub(crate) fn entry(
        &mut self,
        path: &Path,
        thread: &Thread,
        start_ns: u64,
        end_ns: u64,
        launched: bool,
    ) {
        // Nested paths beyond the limit share a row, which must have their time only once.
        let is_counted_above = path.parent.as_ref().is_some_and(|parent| parent.index.is_none());
        if launched && !is_counted_above && end_ns >= self.reset_ns {
            let row = self.tree.row_of(path);
            let row = &mut self.tree.rows[row];
            row.entries += 1;
            add(&mut row.cpu_ns, end_ns.saturating_sub(start_ns.max(self.reset_ns)));
        }
        for timeline in &mut self.timelines {
            timeline.entry(path, thread, start_ns, end_ns);
        }
    }

    /// Counts entries that never reached [`Self::entry`].
    pub(crate) fn miss_entries(&mut self, all: u64, with_launches: u64) {
        self.missed_entries += with_launches;
        self.timelines.iter().for_each(|timeline| timeline.miss(all));
    }

    /// Takes the promise that no later record of a known launch starts before this time.
    pub(crate) fn settle(&mut self, watermark_ns: u64) {
        self.overlap.watermark_ns = watermark_ns;
    }

    /// Starts the totals again. A timeline goes on, with a mark.
    pub(crate) fn reset(&mut self) {
        *self = Self::with_timelines(std::mem::take(&mut self.timelines));
        self.reset_ns = self.started_ns;
        for timeline in &mut self.timelines {
            timeline.mark("reset", self.reset_ns);
        }
    }

    pub(crate) fn report(&mut self, stats: Stats) -> Report {
        let sums = self.overlap.sums(&self.tree.parents);
        let totals = self.totals(&sums);
        let span = |row| self.tree.span(row, totals[row]);
        let elapsed_ns = sys::now_ns().saturating_sub(self.started_ns);
        let mut report = Report {
            processes: self.process.iter().map(|p| Process { elapsed_ns, ..p.clone() }).collect(),
            devices: (0..self.devices.len()).map(|index| self.device(index, &sums)).collect(),
            total: totals[ROOT],
            spans: (UNATTRIBUTED + 1..totals.len()).map(span).collect(),
            unattributed: span(UNATTRIBUTED),
            stats,
            late_operations: sums.late,
            rounded_operations: self.recorder.rounded,
            missed_entries: self.missed_entries,
        };
        report.arrange();
        report
    }

    /// Each row's totals, with those of the rows inside it.
    fn totals(&self, sums: &Sums) -> Vec<Totals> {
        let mut totals: Vec<_> = self.tree.rows.iter().map(|row| row.own).collect();
        for row in (ROOT + 1..totals.len()).rev() {
            let child = totals[row];
            totals[self.tree.parents[row]].add(&child);
        }
        for (row, total) in totals.iter_mut().enumerate() {
            for cover in (0..self.devices.len()).map(|device| sums.on_device(device, row)) {
                add(&mut total.busy_ns, cover.busy_ns);
                add(&mut total.idle_ns, cover.idle_ns);
            }
        }
        totals
    }

    fn device(&self, index: usize, sums: &Sums) -> Device {
        let DeviceRow { device, operations, gpu_ns } = self.devices[index];
        let cover = sums.on_device(index, ROOT);
        Device {
            host: self.process.as_ref().map(|process| process.host.clone()).unwrap_or_default(),
            pci_address: device.pci_address.clone(),
            node: Some(device.node).filter(|&node| node != record::Device::UNKNOWN.node),
            ordinal: device.ordinal,
            product: device.product.clone(),
            processes: 1,
            operations,
            gpu_ns,
            busy_ns: cover.busy_ns,
            idle_ns: cover.idle_ns,
        }
    }

    fn device_of(&mut self, device: &'static record::Device) -> usize {
        self.devices.iter().position(|row| row.device.node == device.node).unwrap_or_else(|| {
            self.devices.push(DeviceRow { device, operations: 0, gpu_ns: 0 });
            self.devices.len() - 1
        })
    }
}

impl Tree {
    #[inline]
    fn row_of(&mut self, path: &Path) -> usize {
        match path.index.and_then(|index| self.row_of_path.get(index as usize)) {
            Some(&row) if row != ROOT => row,
            _ => self.find_or_add(path),
        }
    }

    #[cold]
    fn find_or_add(&mut self, path: &Path) -> usize {
        let parent = path.parent.as_ref().map_or(ROOT, |parent| self.row_of(parent));
        match path.index {
            Some(index) => {
                let index = index as usize;
                self.row_of_path.resize(self.row_of_path.len().max(index + 1), ROOT);
                self.row_of_path[index] = self.push(parent, path.name);
                self.row_of_path[index]
            }
            None if path.parent.as_ref().is_some_and(|parent| parent.index.is_none()) => parent,
            // Under the nearest listed ancestor, so that the totals above it stay whole.
            None => {
                let row = self.rows[parent].other.unwrap_or_else(|| self.push(parent, OTHER));
                *self.rows[parent].other.insert(row)
            }
        }
    }

    fn push(&mut self, parent: usize, name: &'static str) -> usize {
        self.rows.push(Row { name, ..Row::default() });
        self.parents.push(parent);
        self.rows.len() - 1
    }

    fn span(&self, index: usize, total: Totals) -> Span {
        let ancestry = std::iter::successors(Some(index), |&row| Some(self.parents[row]));
        let names = ancestry.take_while(|&row| row > UNATTRIBUTED).map(|row| self.rows[row].name);
        let mut path: Vec<_> = names.map(String::from).collect();
        path.reverse();
        let row = &self.rows[index];
        let named = row.named.iter().flat_map(FxHashMap::values);
        let unnamed = row.unnamed.iter().filter_map(Option::as_deref);
        Span {
            path,
            entries: row.entries,
            cpu_ns: row.cpu_ns,
            own_gpu_ns: row.own.gpu_ns,
            total,
            slowest: None,
            operations: named.chain(unnamed).cloned().collect(),
        }
    }
}

impl Row {
    #[inline]
    fn count(&mut self, record: &Record, launch: Option<Launch<'_>>) {
        let own = &mut self.own;
        add(&mut own.gpu_ns, record.duration_ns());
        match record.kind {
            Kind::Kernel => own.kernels += 1,
            Kind::Fill => own.fills += 1,
            Kind::Copy => {
                own.copies += 1;
                add(&mut own.bytes, record.bytes.unwrap_or(0));
                own.unsized_copies += u64::from(record.bytes.is_none());
            }
        }
        if let Some(launch) = launch {
            let wait_ns = record.start_ns.saturating_sub(launch.at_ns);
            own.waits += 1;
            add(&mut own.wait_ns, wait_ns);
            own.max_wait_ns = own.max_wait_ns.max(wait_ns);
        }
    }

    #[cold]
    fn new_operation(&mut self, record: &Record, room: &mut NameRoom) -> &mut Operation {
        let kind = match record.kind {
            Kind::Kernel => OperationKind::Kernel,
            Kind::Copy => OperationKind::Copy,
            Kind::Fill => OperationKind::Fill,
        };
        let name = record.name.as_str();
        if room.names == 0 || room.bytes < name.len() || name == OTHER {
            return self.unnamed[record.kind as usize]
                .get_or_insert_with(|| Box::new(Operation::new(kind, OTHER)));
        }
        room.names -= 1;
        room.bytes -= name.len();
        let named = &mut self.named[record.kind as usize];
        named.entry(record.name.clone()).or_insert_with(|| Operation::new(kind, name))
    }
}
