//! A finished kernel, copy or fill, in the one form that every source gives.

use std::sync::Arc;

use super::name::Name;
use super::path::SpanPath;

/// One finished kernel, copy or fill, before it is tied to the span that launched it.
#[derive(Clone, Debug)]
pub(crate) struct RawOp {
    /// The id under which the source announced the launch, or 0 if it cannot tell which it was.
    pub(crate) launch: u64,
    /// The tracer's own id, as users see it.
    pub(crate) correlation_id: u64,
    pub(crate) kind: OperationKind,
    pub(crate) name: Name,
    pub(crate) device: DeviceId,
    /// The tracer's id for the queue.
    pub(crate) queue: u64,
    /// A small number that stands for one HIP stream.
    pub(crate) stream: Option<u64>,
    /// Nanoseconds of `CLOCK_BOOTTIME`, unchecked.
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    /// The tracer did not give the exact start or end.
    pub(crate) is_estimate: bool,
    /// It ran on the compute units: a kernel, a fill, or a copy that HIP did with a kernel.
    pub(crate) is_dispatch: bool,
    pub(crate) bytes: Option<u64>,
    pub(crate) direction: Option<Direction>,
    pub(crate) shape: Option<Shape>,
    /// For a graph's node, the spans that were entered inside the capture that made it.
    pub(crate) captured: Option<Arc<SpanPath>>,
}

impl RawOp {
    /// An operation of which nothing else is known. Sources fill in the rest with `..`.
    pub(crate) fn new(kind: OperationKind, name: Name, start_ns: u64, end_ns: u64) -> Self {
        Self {
            launch: 0,
            correlation_id: 0,
            kind,
            name,
            device: DeviceId::UNKNOWN,
            queue: 0,
            stream: None,
            start_ns,
            end_ns,
            is_estimate: false,
            is_dispatch: kind != OperationKind::Copy,
            bytes: None,
            direction: None,
            shape: None,
            captured: None,
        }
    }

    pub(crate) fn has_good_times(&self) -> bool {
        self.start_ns != 0 && self.start_ns <= self.end_ns
    }

    pub(crate) fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

/// The kinds of GPU work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "json", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum OperationKind {
    /// A kernel.
    Kernel,
    /// A copy of memory.
    Copy,
    /// A fill of memory.
    Fill,
}

impl OperationKind {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Copy => "copy",
            Self::Fill => "fill",
        }
    }
}

/// A choice among kinds. Fills go with copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Kinds {
    pub(crate) kernels: bool,
    pub(crate) copies: bool,
}

impl Kinds {
    pub(crate) const KERNELS: Self = Self { kernels: true, copies: false };
    pub(crate) const COPIES: Self = Self { kernels: false, copies: true };
    pub(crate) const ALL: Self = Self { kernels: true, copies: true };

    pub(crate) fn contains(self, kind: OperationKind) -> bool {
        if kind == OperationKind::Kernel { self.kernels } else { self.copies }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.kernels && other.kernels || self.copies && other.copies
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
}

impl Direction {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::HostToDevice => "host_to_device",
            Self::DeviceToHost => "device_to_host",
            Self::DeviceToDevice => "device_to_device",
            Self::HostToHost => "host_to_host",
        }
    }
}

/// How a kernel was dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    /// In work-items.
    pub(crate) grid: [u32; 3],
    pub(crate) workgroup: [u32; 3],
    pub(crate) lds_bytes: u32,
    pub(crate) scratch_bytes: u32,
}

/// The driver's node number, which tells a machine's GPUs apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId(pub(crate) u32);

impl DeviceId {
    pub(crate) const UNKNOWN: Self = Self(u32::MAX);
}

/// What is known of a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeviceInfo {
    /// HIP's ordinal, if HIP sees the device.
    pub(crate) ordinal: Option<u32>,
    /// Such as `0000:01:00.0`.
    pub(crate) pci_address: Option<String>,
    pub(crate) product: Option<String>,
}
