//! The records that reports and timelines are made from.

use std::ops::Range;
use std::sync::Arc;

use super::host::{HostCall, Position};
use super::name::Name;
use super::occurrence::{Field, GroupWork, Occurrence};
use super::op::{DeviceId, DeviceInfo, RawOp};
use super::path::{SpanPath, Thread};

/// One fact about a run. Times are nanoseconds of one clock.
pub(crate) enum Record<'a> {
    Gpu(GpuOp<'a>),
    Entry(SpanEntry<'a>),
    Gap(Gap),
    Host(HostCall<'a>),
    Position(Position<'a>),
    Occurrence(Occurrence<'a>),
    /// Work under a value of a field.
    Group(&'a Field, GroupWork),
    #[cfg_attr(not(feature = "rocprof"), allow(dead_code, reason = "only files have counters"))]
    Counter(Counter<'a>),
    /// What the source gives besides GPU work. The last one holds for the whole report.
    Coverage(Coverage),
    /// A change in the number of launches from a path, or from no span, whose work is missing.
    Missing(Option<&'a Arc<SpanPath>>, i64),
    /// Collection was off during a part of a span that has work under this path.
    Partial(&'a Arc<SpanPath>),
    /// Span entries that found a queue full: all of them, and those that launched GPU work.
    MissedEntries {
        all: u64,
        with_launches: u64,
    },
}

/// Which records a source gives. Figures that need any other are absent from its report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Coverage {
    /// Every call that blocks, and every call that allocates or frees.
    pub(crate) host_calls: bool,
    /// The sizes and addresses of those that allocate or free.
    pub(crate) sizes: bool,
    /// It has missed no such call since the process began to use HIP.
    pub(crate) all_memory: bool,
    pub(crate) positions: bool,
}

/// A hardware counter's value for one dispatch.
#[derive(Clone, Copy)]
pub(crate) struct Counter<'a> {
    pub(crate) path: Option<&'a Arc<SpanPath>>,
    pub(crate) kernel: &'a Name,
    pub(crate) name: &'a str,
    pub(crate) value: f64,
}

/// An operation with possible times, and where it came from.
#[derive(Clone, Copy)]
pub(crate) struct GpuOp<'a> {
    pub(crate) raw: &'a RawOp,
    /// `None` if no known call launched it.
    pub(crate) origin: Option<Origin<'a>>,
}

/// Where and when an operation was launched.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    /// `None` outside all spans.
    pub(crate) path: Option<&'a Arc<SpanPath>>,
    /// A source may leave it out of a launch in a span, unless the consumer is a timeline.
    pub(crate) thread: Option<&'a Thread>,
    /// 0 if the source does not know it.
    pub(crate) launch_ns: u64,
    /// The id of the thread whose work it is: `thread`, unless that launched it for another.
    pub(crate) for_thread: u64,
    /// A framework made it of operations from several spans.
    pub(crate) is_fused: bool,
}

#[cfg(any(test, feature = "rocprof"))]
impl<'a> Origin<'a> {
    /// A launch that a thread made for itself.
    pub(crate) fn new(path: Option<&'a Arc<SpanPath>>, thread: &'a Thread, launch_ns: u64) -> Self {
        Self { path, thread: Some(thread), launch_ns, for_thread: thread.id, is_fused: false }
    }
}

/// A thread's stay in a span, from entering it to leaving it.
pub(crate) struct SpanEntry<'a> {
    pub(crate) name: &'a str,
    /// The span's path, if GPU work was launched during the entry.
    pub(crate) launched_from: Option<&'a Arc<SpanPath>>,
    pub(crate) thread: &'a Thread,
    pub(crate) time: Range<u64>,
    /// The thread was still in a span that it had entered later.
    pub(crate) is_out_of_order: bool,
    pub(crate) fields: &'a [Field],
}

/// Work that was not collected. The time that it takes is neither busy nor idle.
pub(crate) enum Gap {
    /// It ran on this device at this time.
    Ran(DeviceId, Range<u64>),
    /// Any amount of it may have been launched in this time. It may run on a device until that
    /// starts an operation that was launched later.
    Launched(Range<u64>),
}

impl Gap {
    /// One launch whose work is missing.
    pub(crate) fn launched_at(ns: u64) -> Self {
        Self::Launched(ns..ns.saturating_add(1))
    }
}

/// Makes something of records: a report, or a timeline. No method waits for the disk.
pub(crate) trait Consumer {
    /// Describes a device, before its first operation.
    fn device(&mut self, id: DeviceId, info: &DeviceInfo);

    /// Records may come in any order.
    fn add(&mut self, record: &Record<'_>);

    /// All work launched before `ns` has been added.
    fn settle(&mut self, _ns: u64) {}
}
