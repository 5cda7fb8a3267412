//! Notices that watched signals have completed, and turns them into records.
//!
//! They are polled whenever the tracer is flushed. The runtime's completion handlers would not do:
//! one cannot be taken back when the program wants its signal again, and each one that is added
//! makes the runtime go through them all.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::activity::record::{Device, Direction, Kind, Name, Record, Sink};
use crate::base::sync::lock;
use crate::hsa::Agent;
use crate::sys;

const MAX_UNFINISHED: usize = 65_536;

/// Kept apart from [`POLLED`], so that a launch never waits for a round of polling.
static NEW: Mutex<Vec<Arc<Watched>>> = Mutex::new(Vec::new());
static POLLED: Mutex<Vec<Arc<Watched>>> = Mutex::new(Vec::new());
/// The length of both lists together.
static COUNT: AtomicUsize = AtomicUsize::new(0);

pub(super) enum Work {
    Dispatch { gpu: Agent, queue: u64 },
    Copy { bytes: u64, direction: Option<Direction> },
}

pub(super) struct Operation {
    pub(super) sink: &'static dyn Sink,
    pub(super) launch: u64,
    pub(super) number: u64,
    pub(super) name: Name,
    pub(super) device: &'static Device,
    pub(super) work: Work,
    pub(super) signal: Arc<sys::hsa::Signal>,
}

/// An operation, until it is reported or given up. The signal is read only under this lock.
pub(super) struct Watched(Mutex<Option<Operation>>);

/// Returns `None` if too many are being watched.
pub(super) fn add(operation: Operation) -> Option<Arc<Watched>> {
    if COUNT.load(Ordering::Relaxed) >= MAX_UNFINISHED {
        operation.sink.lost(1);
        return None;
    }
    COUNT.fetch_add(1, Ordering::Relaxed);
    let watched = Arc::new(Watched(Mutex::new(Some(operation))));
    lock(&NEW).push(watched.clone());
    Some(watched)
}

/// Reports every watched operation that has finished.
pub(crate) fn flush() {
    sys::hsa::without_shutting_down(|| {
        let mut polled = lock(&POLLED);
        polled.append(&mut lock(&NEW));
        let before = polled.len();
        polled.retain(|watched| !report_if_finished(&mut lock(&watched.0)));
        COUNT.fetch_sub(before - polled.len(), Ordering::Relaxed);
    });
}

impl Watched {
    /// After this the signal is never looked at again.
    pub(super) fn end(&self) {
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
    fn record(&self) -> Record {
        let (kind, queue, bytes, direction, time) = match &self.work {
            Work::Dispatch { gpu, queue } => {
                (Kind::Kernel, *queue, None, None, self.signal.dispatch_time(gpu.inner))
            }
            Work::Copy { bytes, direction } => {
                (Kind::Copy, 0, Some(*bytes), *direction, self.signal.copy_time())
            }
        };
        // A negative value tells of a failure. Equal times are two unwritten zeroes, converted.
        let time = time.ok().filter(|time| !time.is_empty() && self.signal.load() == 0);
        let time = time.unwrap_or(0..0);
        Record {
            launch: self.launch,
            correlation_id: self.number,
            kind,
            name: self.name.clone(),
            device: self.device,
            queue,
            start_ns: time.start,
            end_ns: time.end,
            bytes,
            direction,
            shape: None,
        }
    }
}
