//! The one form that every source gives a finished GPU operation, and how it hands it over.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

/// One finished kernel, copy or fill.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    /// The id that was given to [`Sink::launched`], or 0 if the source cannot tell.
    pub(crate) launch: u64,
    /// The tracer's own id, as users see it.
    pub(crate) correlation_id: u64,
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) device: &'static Device,
    pub(crate) queue: u64,
    /// Nanoseconds of `CLOCK_BOOTTIME`, unchecked.
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) bytes: Option<u64>,
    pub(crate) direction: Option<Direction>,
    pub(crate) shape: Option<Shape>,
}

impl Record {
    pub(crate) fn has_good_times(&self) -> bool {
        self.start_ns != 0 && self.start_ns <= self.end_ns
    }

    pub(crate) fn duration_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Kernel,
    Copy,
    Fill,
}

impl Kind {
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
    pub(crate) const NONE: Self = Self { kernels: false, copies: false };
    pub(crate) const KERNELS: Self = Self { kernels: true, copies: false };
    pub(crate) const COPIES: Self = Self { kernels: false, copies: true };
    pub(crate) const ALL: Self = Self { kernels: true, copies: true };

    pub(crate) fn contains(self, kind: Kind) -> bool {
        if kind == Kind::Kernel { self.kernels } else { self.copies }
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.kernels && other.kernels || self.copies && other.copies
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self { kernels: self.kernels || other.kernels, copies: self.copies || other.copies }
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

/// A GPU. There is one value per GPU for the life of the process.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Device {
    /// The driver's node number, which tells devices apart.
    pub(crate) node: u32,
    /// HIP's ordinal, if HIP sees the device.
    pub(crate) ordinal: Option<u32>,
    /// Such as `0000:01:00.0`.
    pub(crate) pci_address: Option<String>,
    pub(crate) product: Option<String>,
}

impl Device {
    pub(crate) const UNKNOWN: &'static Self =
        &Self { node: u32::MAX, ordinal: None, pci_address: None, product: None };
}

/// An operation's readable name, cheap to clone, hash and compare.
#[derive(Clone, Debug, Eq)]
pub(crate) struct Name(Arc<(u64, Box<str>)>);

impl Name {
    /// Template-heavy kernels have names of many kilobytes; longer ones than this are cut.
    const MAX_BYTES: usize = 16 * 1024;

    pub(crate) fn new(text: &str) -> Self {
        let text = crate::base::text::cut(text, Self::MAX_BYTES);
        Self(Arc::new((FxBuildHasher.hash_one(text), text.into())))
    }

    /// The name of a kernel's symbol, demangled and without the descriptor's `.kd`.
    pub(crate) fn of_symbol(symbol: &[u8]) -> Self {
        let symbol = String::from_utf8_lossy(symbol.strip_suffix(b".kd").unwrap_or(symbol));
        Self::new(crate::base::text::demangle(&symbol).as_deref().unwrap_or(&symbol))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0.1
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.0);
    }
}

/// Demangles each symbol once, in bounded memory.
#[derive(Default)]
pub(crate) struct Names(FxHashMap<Box<[u8]>, Name>);

impl Names {
    const MAX: usize = 16 * 1024;

    pub(crate) fn of_symbol(&mut self, symbol: &[u8]) -> Name {
        if let Some(name) = self.0.get(symbol) {
            return name.clone();
        }
        if self.0.len() == Self::MAX {
            self.0.clear();
        }
        let name = Name::of_symbol(symbol);
        self.0.insert(symbol.into(), name.clone());
        name
    }
}

/// How many records a launch will bring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Expect {
    /// Exactly one. With none, the launch is unanswered.
    One,
    /// At least one, as a graph does. It is complete once its records have stopped coming.
    Several,
    /// Any number, or none, as a call during stream capture does. It is never unanswered.
    Maybe,
}

/// Where a source sends what it sees. No method blocks for long, runs user code or calls back.
pub(crate) trait Sink: Sync {
    /// Call on the launching thread, before a record of the launch can exist.
    ///
    /// `id` is not 0 and is never used twice. Raw HSA sets its top bit, and the tracers do not.
    fn launched(&self, id: u64, kinds: Kinds, expect: Expect);

    /// Takes all of `records`, from any thread.
    fn finished(&self, records: &mut Vec<Record>);

    /// Counts records that the source knows it dropped.
    fn lost(&self, count: u64);
}
