//! The builder, fed with literal records. The outputs' tests make their reports with [`Feed`] too.

mod captured;
mod communication;
mod gaps;
mod host_calls;
mod kernels_apart;
mod limits;
mod occurrences;
mod stalls;
mod totals;

use std::ops::Range;
use std::sync::Arc;

use crate::record::{
    Allocation, CallKind, Consumer, Coverage, DeviceId, DeviceInfo, GpuOp, GroupWork, HostCall,
    Name, NamedWork, Occurrence, OccurrenceWork, OperationKind, Origin, Place, Position, RawCall,
    RawOp, Record, SpanEntry, SpanPath, Thread,
};
use crate::report::{Process, Report, ReportBuilder, Stats};

pub(crate) const DEVICES: [DeviceId; 2] = [DeviceId(1), DeviceId(2)];

pub(crate) fn kernel(name: &str, start_ns: u64, end_ns: u64) -> RawOp {
    let op = RawOp::new(OperationKind::Kernel, Name::new(name), start_ns, end_ns);
    RawOp { launch: 1, correlation_id: 7, device: DEVICES[0], ..op }
}

pub(crate) fn sync(time: Range<u64>) -> RawCall {
    RawCall { name: "hipStreamSynchronize", kind: CallKind::Wait, time }
}

pub(crate) fn malloc(address: u64, bytes: u64, time: Range<u64>) -> RawCall {
    let kind = CallKind::Allocate(Some(Allocation { address, bytes, device: DEVICES[0] }));
    RawCall { name: "hipMalloc", kind, time }
}

pub(crate) fn free(address: u64, time: Range<u64>) -> RawCall {
    let kind = CallKind::Free { address: Some(address), is_blocking: true };
    RawCall { name: "hipFree", kind, time }
}

pub(crate) fn path(text: &str) -> Option<Arc<SpanPath>> {
    let names = text.split('/').filter(|name| !name.is_empty());
    names.fold(None, |parent, name| Some(SpanPath::new(parent.as_ref(), name)))
}

/// One rank of four.
pub(crate) fn process(rank: u32) -> Process {
    let (host, pid, ranks) = ("node7".into(), 100 + rank, Some(4));
    Process { host, pid, rank: Some(rank), ranks, started_unix_ns: 1, elapsed_ns: 2_000_000_000 }
}

/// Gives records to a consumer, as a source does.
pub(crate) struct Feed<C = ReportBuilder> {
    pub(crate) consumer: C,
    pub(crate) thread: Thread,
}

impl<C: Consumer> Feed<C> {
    pub(crate) fn to(mut consumer: C) -> Self {
        for (ordinal, id) in (0..).zip(DEVICES) {
            consumer.device(id, &DeviceInfo { ordinal: Some(ordinal), ..DeviceInfo::default() });
        }
        Self { consumer, thread: Thread { id: 1, name: "main".into() } }
    }

    pub(crate) fn launch(&mut self, span: &str, launch_ns: u64, raw: &RawOp) {
        self.launch_from(path(span), launch_ns, raw);
    }

    pub(crate) fn launch_from(&mut self, path: Option<Arc<SpanPath>>, launch_ns: u64, raw: &RawOp) {
        let origin = Some(Origin::new(path.as_ref(), &self.thread, launch_ns));
        self.consumer.add(&Record::Gpu(GpuOp { raw, origin }));
    }

    /// Adds an operation that no known call launched.
    pub(crate) fn op(&mut self, raw: &RawOp) {
        self.consumer.add(&Record::Gpu(GpuOp { raw, origin: None }));
    }

    pub(crate) fn entry(&mut self, span: &str, start_ns: u64, end_ns: u64, has_launched: bool) {
        let path = path(span).unwrap();
        self.consumer.add(&Record::Entry(SpanEntry {
            name: path.name(),
            launched_from: has_launched.then_some(&path),
            thread: &self.thread,
            time: start_ns..end_ns,
            fields: &[],
            is_out_of_order: false,
        }));
    }

    /// Says that the source gives every kind of record.
    pub(crate) fn cover(&mut self) {
        let all = Coverage { host_calls: true, sizes: true, all_memory: true, positions: true };
        self.consumer.add(&Record::Coverage(all));
    }

    /// An empty `span` is none.
    pub(crate) fn position(&mut self, span: &str, from_ns: u64) {
        let path = path(span);
        let place = path.as_ref().map_or(Place::NoSpan, Place::Span);
        self.consumer.add(&Record::Position(Position { thread: &self.thread, from_ns, place }));
    }

    /// Adds a call in the occurrence of `span` that has this number.
    pub(crate) fn call(&mut self, span: &str, occurrence: u64, raw: &RawCall) {
        let (path, for_thread) = (path(span), self.thread.id);
        let call =
            HostCall { raw, path: path.as_ref(), for_thread, occurrence, is_collected: true };
        self.consumer.add(&Record::Host(call));
    }

    /// Adds an occurrence with no fields, and with one kernel if it has GPU time.
    pub(crate) fn occurrence(&mut self, span: &str, index: u64, gpu_ns: Option<u64>, cpu_ns: u64) {
        let (kind, name) = (OperationKind::Kernel, Name::new("k"));
        let by_name = &[NamedWork { kind, name, count: 1, gpu_ns: gpu_ns.unwrap_or(0) }];
        let work = gpu_ns.map(|gpu_ns| OccurrenceWork { gpu_ns, extent_ns: gpu_ns, by_name });
        let path = &path(span).unwrap();
        let occurrence = Occurrence { path, index, fields: &[], quantities: &[], cpu_ns, work };
        self.consumer.add(&Record::Occurrence(occurrence));
    }

    /// Adds an occurrence that launched nothing, and has one quantity.
    pub(crate) fn quantity(&mut self, span: &str, name: &str, value: f64) {
        let (path, quantities) = (&path(span).unwrap(), &[(name.into(), value)]);
        let occurrence =
            Occurrence { path, index: 0, fields: &[], quantities, cpu_ns: 0, work: None };
        self.consumer.add(&Record::Occurrence(occurrence));
    }

    /// Adds one kernel to a group.
    pub(crate) fn group(&mut self, field: &str, value: &str, gpu_ns: u64) {
        let work = GroupWork { gpu_ns, kernels: 1, ..GroupWork::default() };
        self.consumer.add(&Record::Group(&(field.into(), value.into()), work));
    }
}

impl Feed {
    pub(crate) fn new() -> Self {
        Self::to(ReportBuilder::new(process(0), 0))
    }

    /// With every kind of record covered.
    pub(crate) fn covered() -> Self {
        let mut feed = Self::new();
        feed.cover();
        feed
    }

    pub(crate) fn report(&self, rank: u32) -> Report {
        let report = self.consumer.clone().finish(Stats::default(), 0);
        Report { processes: vec![process(rank)], ..report }
    }
}
