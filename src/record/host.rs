//! What the program's threads did: HIP calls that block or allocate, and the spans that they were in.

use std::ops::Range;
use std::sync::Arc;

use super::op::DeviceId;
use super::path::{SpanPath, Thread};

/// A call into HIP that waited for the GPU, or that allocated or freed device memory.
#[derive(Clone, Debug)]
pub(crate) struct RawCall {
    /// Such as `hipStreamSynchronize`.
    pub(crate) name: &'static str,
    pub(crate) kind: CallKind,
    pub(crate) time: Range<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// A synchronisation.
    Wait,
    /// A copy that returned only when it was done. An async copy of pageable memory is one.
    Copy { bytes: Option<u64>, is_pageable: Option<bool> },
    /// `None` if it failed, or if the source has no arguments.
    Allocate(Option<Allocation>),
    /// `address` is `None` if it failed, or if the source has no arguments. `hipFree` blocks, and
    /// `hipFreeAsync` does not.
    Free { address: Option<u64>, is_blocking: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Allocation {
    /// For virtual memory, the handle.
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) device: DeviceId,
}

impl CallKind {
    pub(crate) fn is_blocking(self) -> bool {
        matches!(self, Self::Wait | Self::Copy { .. } | Self::Free { is_blocking: true, .. })
    }

    /// Whether it must be seen even while collection is off, to know what memory is held.
    pub(crate) fn changes_memory(self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free { .. })
    }
}

/// A call, and where it was made. Calls that change memory come in the order of their ends.
#[derive(Clone, Copy)]
pub(crate) struct HostCall<'a> {
    pub(crate) raw: &'a RawCall,
    /// `None` outside all spans.
    pub(crate) path: Option<&'a Arc<SpanPath>>,
    /// The thread whose work it is, as in `Origin::for_thread`.
    pub(crate) for_thread: u64,
    /// The same for all calls in one occurrence of the innermost span, and for no other call.
    pub(crate) occurrence: u64,
    /// If false, it only changes what memory is held: it was made while collection was off.
    pub(crate) is_collected: bool,
}

/// A thread's innermost span, from a time until the thread's next position. Before its first, a
/// thread is in no span. A thread's positions come in order, and before the work launched after them.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub(crate) thread: &'a Thread,
    pub(crate) from_ns: u64,
    pub(crate) place: Place<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Span(&'a Arc<SpanPath>),
    NoSpan,
    /// The source did not keep the thread's positions of this time.
    Unknown,
}
