//! Notices that watched signals have completed, and turns them into records.
//!
//! They are polled whenever the tracer is flushed. The runtime's completion handlers would not do:
//! one cannot be taken back when the program wants its signal again, and each one that is added
//! makes the runtime go through them all.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::tracer::Sink;
use crate::base::sync::lock;
use crate::hsa::Agent;
use crate::record::{DeviceId, Direction, Name, Names, OperationKind, RawOp};
use crate::sys;

const MAX_UNFINISHED: usize = 65_536;

/// The bit that tells these launches' ids from a tracer's.
const RAW_LAUNCH: u64 = 1 << 63;

/// The operations whose signals are being polled.
#[derive(Default)]
pub(crate) struct WatchedSignals {
    /// Kept apart from `polled`, so that a launch never waits for a round of polling.
    new: Mutex<Vec<Arc<Watched>>>,
    polled: Mutex<Vec<Arc<Watched>>>,
    /// The length of both lists together.
    count: AtomicUsize,
    launches: AtomicU64,
    pub(crate) names: Mutex<Names>,
}

pub(crate) enum Work {
    Dispatch { gpu: Agent, queue: u64 },
    Copy { bytes: u64, direction: Option<Direction> },
}

pub(crate) struct Operation {
    pub(crate) sink: &'static dyn Sink,
    pub(crate) launch: u64,
    pub(crate) name: Name,
    pub(crate) device: DeviceId,
    pub(crate) work: Work,
    pub(crate) signal: Arc<sys::hsa::Signal>,
}

/// An operation, until it is reported or given up. The signal is read only under this lock.
pub(crate) struct Watched(Mutex<Option<Operation>>);

impl WatchedSignals {
    /// A launch id that no tracer gives.
    pub(crate) fn next_launch(&self) -> u64 {
        RAW_LAUNCH | (self.launches.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Returns `None` if too many are being watched.
    pub(crate) fn add(&self, operation: Operation) -> Option<Arc<Watched>> {
        if self.count.load(Ordering::Relaxed) >= MAX_UNFINISHED {
            operation.sink.lost(1);
            return None;
        }
        self.count.fetch_add(1, Ordering::Relaxed);
        let watched = Arc::new(Watched(Mutex::new(Some(operation))));
        lock(&self.new).push(watched.clone());
        Some(watched)
    }

    /// Reports every watched operation that has finished.
    pub(super) fn poll(&self) {
        sys::hsa::without_shutting_down(|| {
            let mut polled = lock(&self.polled);
            polled.append(&mut lock(&self.new));
            let before = polled.len();
            polled.retain(|watched| !report_if_finished(&mut lock(&watched.0)));
            self.count.fetch_sub(before - polled.len(), Ordering::Relaxed);
        });
    }
}

impl Watched {
    /// After this the signal is never looked at again.
    pub(crate) fn end(&self) {
        let mut slot = lock(&self.0);
        report_if_finished(&mut slot);
        *slot = None;
    }
}

/// Returns whether `slot` is empty now.
fn report_if_finished(slot: &mut Option<Operation>) -> bool {
    if let Some(operation) = slot.take_if(|operation| operation.signal.load() < 1) {
        operation.sink.finished(&mut vec![operation.record()]);
    }
    slot.is_none()
}

impl Operation {
    fn record(&self) -> RawOp {
        let (kind, queue, bytes, direction, time) = match &self.work {
            Work::Dispatch { gpu, queue } => {
                (OperationKind::Kernel, *queue, None, None, self.signal.dispatch_time(gpu.inner))
            }
            Work::Copy { bytes, direction } => {
                (OperationKind::Copy, 0, Some(*bytes), *direction, self.signal.copy_time())
            }
        };
        // A negative value tells of a failure. Equal times are two unwritten zeroes, converted.
        let time = time.ok().filter(|time| !time.is_empty() && self.signal.load() == 0);
        let time = time.unwrap_or(0..0);
        RawOp {
            launch: self.launch,
            correlation_id: self.launch & !RAW_LAUNCH,
            device: self.device,
            queue,
            bytes,
            direction,
            ..RawOp::new(kind, self.name.clone(), time.start, time.end)
        }
    }
}
