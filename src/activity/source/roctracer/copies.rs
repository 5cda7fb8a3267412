//! Corrects HIP's records of copies with what their calls said.

use crate::record::{Direction, RawOp};
use crate::sys::tracer::calls;
use crate::sys::tracer::roctracer::Activity;

/// HIP's command types.
const READ: [u32; 2] = [0x11f3, 0x1201];
const WRITE: [u32; 2] = [0x11f4, 0x1202];
pub(super) const FILL: [u32; 2] = [0x1207, 0x1208];

/// A copy as its call describes it. The record's own account is often wrong: with pinned memory
/// the size is 0, and the direction can be that of an earlier copy on the stream.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StatedCopy {
    pub(super) bytes: Option<u64>,
    pub(super) direction: Option<Direction>,
}

/// The latest work on a stream that nobody has waited for.
///
/// Before it hands a copy to the copy engine, HIP queues a barrier behind any such kernel, and
/// reports the barrier's start as the copy's. The copy then seems to include its own wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LastWork {
    #[default]
    NoKernel,
    /// Some versions of HIP do a small copy with a kernel.
    SmallCopy,
    /// Or anything else that may leave HIP with one, as far as we can tell.
    Kernel,
    /// A wait for a graph need not queue the barrier.
    Graph,
}

impl StatedCopy {
    pub(super) fn new(bytes: Option<u64>, kind: Option<u32>) -> Self {
        let direction = kind.and_then(|kind| match kind {
            calls::HOST_TO_HOST => Some(Direction::HostToHost),
            calls::HOST_TO_DEVICE => Some(Direction::HostToDevice),
            calls::DEVICE_TO_HOST => Some(Direction::DeviceToHost),
            calls::DEVICE_TO_DEVICE | calls::DEVICE_TO_DEVICE_BY_ENGINE => {
                Some(Direction::DeviceToDevice)
            }
            _ => None,
        });
        Self { bytes, direction }
    }

    /// What the copy is to the one after it.
    pub(super) fn as_last_work(self) -> LastWork {
        const SMALL_BYTES: u64 = 16 * 1024;
        match (self.direction, self.bytes) {
            (Some(Direction::HostToDevice | Direction::DeviceToHost), Some(bytes)) => {
                if bytes <= SMALL_BYTES { LastWork::SmallCopy } else { LastWork::NoKernel }
            }
            _ => LastWork::Kernel,
        }
    }

    pub(super) fn may_start_early(self, after: LastWork) -> bool {
        after >= LastWork::Kernel || after == LastWork::SmallCopy && self.as_last_work() != after
    }

    /// HIP runs a copy whatever direction is stated, so one that the record contradicts is dropped.
    /// A read or write with a size has pageable memory at that end.
    pub(super) fn direction(self, record: &Activity) -> Option<Direction> {
        self.direction.filter(|direction| {
            let (from_host, to_host) = match direction {
                Direction::HostToDevice => (true, false),
                Direction::DeviceToHost => (false, true),
                Direction::DeviceToDevice => (false, false),
                Direction::HostToHost => (true, true),
            };
            record.bytes == 0
                || (to_host || !READ.contains(&record.kind))
                    && (from_host || !WRITE.contains(&record.kind))
        })
    }
}

/// A copy cannot have begun before the work ahead of it ended. It may have begun later still.
pub(super) fn correct_early_start(copy: &mut RawOp, earlier_end_ns: Option<u64>) {
    copy.is_estimate = true;
    if let Some(ns) = earlier_end_ns.filter(|&ns| copy.has_good_times() && ns <= copy.end_ns) {
        copy.start_ns = copy.start_ns.max(ns);
    }
}
