//! One thread and one GPU on a clock of their own, which give the records of a live run.

use std::collections::HashMap;
use std::sync::Arc;

use crate::record::{
    Allocation, CallKind, Consumer, Coverage, HostCall, NamedWork, Occurrence, OccurrenceWork,
    OperationKind, Place, Position, RawCall, RawOp, Record, SpanEntry, SpanPath,
};
use crate::report::builder::tests::{DEVICES, Feed, kernel, process};
use crate::report::{Report, findings};

pub(crate) const US: u64 = 1000;
pub(crate) const MS: u64 = 1000 * US;

/// What a call to HIP takes, and the time from a launch to its start on an idle GPU.
const CALL_NS: u64 = 5 * US;

/// The gap between two queued kernels.
const GAP_NS: u64 = 2 * US;

pub(crate) struct Program {
    pub(crate) feed: Feed,
    /// How long a waiting thread takes to notice that the GPU is done.
    pub(crate) wake_up_ns: u64,
    now_ns: u64,
    /// When each of two streams has done its work.
    done_ns: [u64; 2],
    entered: Vec<Entered>,
    counts: HashMap<Box<str>, u64>,
    last_id: u64,
}

struct Entered {
    path: Arc<SpanPath>,
    id: u64,
    work: Vec<RawOp>,
}

impl Program {
    pub(crate) fn new() -> Self {
        let mut feed = Feed::new();
        let all = Coverage { host_calls: true, sizes: true, all_memory: true, positions: true };
        feed.consumer.add(&Record::Coverage(all));
        let (entered, counts) = Default::default();
        Self { feed, wake_up_ns: 0, now_ns: MS, done_ns: [0; 2], entered, counts, last_id: 0 }
    }

    pub(crate) fn report(&self) -> Report {
        self.report_of(0)
    }

    pub(crate) fn report_of(&self, rank: u32) -> Report {
        let mut report = Report { processes: vec![process(rank)], ..self.feed.report(rank) };
        report.findings = findings::find(&report);
        report
    }

    pub(crate) fn repeat(&mut self, times: u64, name: &str, mut body: impl FnMut(&mut Self, u64)) {
        (0..times).for_each(|index| self.span(name, |program| body(program, index)));
    }

    pub(crate) fn span(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        let (path, start_ns) = (SpanPath::new(self.path().as_ref(), name), self.now_ns);
        self.last_id += 1;
        self.entered.push(Entered { path, id: self.last_id, work: Vec::new() });
        self.note_position();
        body(self);
        let Entered { path, work, .. } = self.entered.pop().unwrap();
        let time = start_ns..self.now_ns;
        self.note_position();

        let named = |op: &RawOp| NamedWork {
            kind: op.kind,
            name: op.name.clone(),
            count: 1,
            gpu_ns: op.duration_ns(),
        };
        let by_name = Vec::from_iter(work.iter().map(named));
        let count = self.counts.entry(path.text.clone()).or_default();
        self.feed.consumer.add(&Record::Occurrence(Occurrence {
            path: &path,
            index: std::mem::replace(count, *count + 1),
            fields: &[],
            quantities: &[],
            cpu_ns: time.end - time.start,
            work: work.first().map(|first| OccurrenceWork {
                gpu_ns: work.iter().map(RawOp::duration_ns).sum(),
                extent_ns: work.iter().map(|op| op.end_ns).max().unwrap() - first.start_ns,
                by_name: &by_name,
            }),
        }));
        self.feed.consumer.add(&Record::Entry(SpanEntry {
            name,
            launched_from: work.first().map(|_| &path),
            thread: &self.feed.thread,
            time,
            is_out_of_order: false,
            fields: &[],
        }));
    }

    /// Computes or sleeps.
    pub(crate) fn cpu(&mut self, ns: u64) {
        self.now_ns += ns;
    }

    pub(crate) fn launch(&mut self, ns: u64) {
        self.launch_on(0, kernel("gemm", 0, ns));
    }

    pub(crate) fn all_reduce(&mut self, stream: usize, ns: u64) {
        self.launch_on(stream, kernel("ncclDevKernel_Generic", 0, ns));
    }

    /// `op` gives only a duration.
    pub(crate) fn launch_on(&mut self, stream: usize, op: RawOp) {
        let start_ns = (self.now_ns + CALL_NS).max(self.done_ns[stream] + GAP_NS);
        let op = RawOp { start_ns, end_ns: start_ns + op.duration_ns(), ..op };
        self.feed.launch_from(self.path(), self.now_ns, &op);
        self.entered.iter_mut().for_each(|span| span.work.push(op.clone()));
        self.done_ns[stream] = op.end_ns;
        self.cpu(CALL_NS);
    }

    pub(crate) fn wait(&mut self) {
        self.call("hipDeviceSynchronize", CallKind::Wait, self.now_ns);
    }

    /// A blocking copy at 10 GB/s.
    pub(crate) fn copy(&mut self, bytes: u64, is_pageable: bool) {
        let start_ns = self.now_ns;
        // As HIP does, it first waits for the stream.
        self.now_ns = self.now_ns.max(self.done_ns[0] + self.wake_up_ns);
        let copy = kernel("copy", 0, bytes / 10 + US);
        self.launch_on(0, RawOp { kind: OperationKind::Copy, bytes: Some(bytes), ..copy });
        let kind = CallKind::Copy { bytes: Some(bytes), is_pageable: Some(is_pageable) };
        self.call("hipMemcpy", kind, start_ns);
    }

    pub(crate) fn allocate(&mut self, bytes: u64) -> u64 {
        self.last_id += 1;
        let allocation = Allocation { address: self.last_id, bytes, device: DEVICES[0] };
        self.call("hipMalloc", CallKind::Allocate(Some(allocation)), self.now_ns);
        allocation.address
    }

    pub(crate) fn free(&mut self, address: u64, is_blocking: bool) {
        let name = if is_blocking { "hipFree" } else { "hipFreeAsync" };
        self.call(name, CallKind::Free { address: Some(address), is_blocking }, self.now_ns);
    }

    fn call(&mut self, name: &'static str, kind: CallKind, start_ns: u64) {
        if kind.is_blocking() {
            self.now_ns = self.now_ns.max(self.done_ns[0].max(self.done_ns[1]) + self.wake_up_ns);
        }
        self.cpu(CALL_NS);
        let path = self.path();
        self.feed.consumer.add(&Record::Host(HostCall {
            raw: &RawCall { name, kind, time: start_ns..self.now_ns },
            path: path.as_ref(),
            for_thread: self.feed.thread.id,
            occurrence: self.entered.last().map_or(0, |span| span.id),
            is_collected: true,
        }));
    }

    fn path(&self) -> Option<Arc<SpanPath>> {
        self.entered.last().map(|span| span.path.clone())
    }

    fn note_position(&mut self) {
        let path = self.path();
        let place = path.as_ref().map_or(Place::NoSpan, Place::Span);
        let position = Position { thread: &self.feed.thread, from_ns: self.now_ns, place };
        self.feed.consumer.add(&Record::Position(position));
        self.cpu(100);
    }
}
