//! The builder, fed with literal records. The outputs' tests make their reports with [`Feed`] too.

mod gaps;
mod limits;
mod totals;

use std::sync::Arc;

use crate::record::{
    Consumer, DeviceId, DeviceInfo, GpuOp, Name, OperationKind, Origin, RawOp, Record, SpanEntry,
    SpanPath, Thread,
};
use crate::report::{Process, Report, ReportBuilder, Stats};

pub(crate) const DEVICES: [DeviceId; 2] = [DeviceId(1), DeviceId(2)];

pub(crate) fn kernel(name: &str, start_ns: u64, end_ns: u64) -> RawOp {
    let op = RawOp::new(OperationKind::Kernel, Name::new(name), start_ns, end_ns);
    RawOp { launch: 1, correlation_id: 7, device: DEVICES[0], ..op }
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
}

impl Feed {
    pub(crate) fn new() -> Self {
        Self::to(ReportBuilder::new(process(0), 0))
    }

    pub(crate) fn report(&self, rank: u32) -> Report {
        let report = self.consumer.clone().finish(Stats::default(), 0);
        Report { processes: vec![process(rank)], ..report }
    }
}
