//! The records of rocprofiler-sdk 0.4 to 1.x, as far as they are read. Each starts with its size.

use crate::sys::tracer::check_layout;

/// The kinds of buffer records, and of requests for their correlation ids.
pub(crate) const MEMORY_COPY: u32 = 10;
pub(crate) const KERNEL_DISPATCH: u32 = 11;

/// What dispatches and copies have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work {
    size: u64,
    kind: u32,
    pub(crate) operation: u32,
    pub(crate) internal_id: u64,
    pub(crate) external_id: u64,
    thread: u64,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
}
check_layout!(Work, 56, size: 0, kind: 8, operation: 12, internal_id: 16, external_id: 24,
    thread: 32, start_ns: 40, end_ns: 48);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    pub(crate) work: Work,
    info_size: u64,
    pub(crate) agent: u64,
    pub(crate) queue: u64,
    pub(crate) kernel: u64,
    dispatch_id: u64,
    pub(crate) scratch_bytes: u32,
    pub(crate) lds_bytes: u32,
    pub(crate) workgroup: [u32; 3],
    pub(crate) grid: [u32; 3],
}
check_layout!(Dispatch, 128, info_size: 56, agent: 64, queue: 72, kernel: 80, dispatch_id: 88,
    scratch_bytes: 96, lds_bytes: 100, workgroup: 104, grid: 116);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryCopy {
    pub(crate) work: Work,
    pub(crate) to_agent: u64,
    pub(crate) from_agent: u64,
    pub(crate) bytes: u64,
}
check_layout!(MemoryCopy, 80, to_agent: 56, from_agent: 64, bytes: 72);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Traced {
    Dispatch(Dispatch),
    Copy(MemoryCopy),
    /// Of another kind, or too short.
    Unreadable,
}

impl Traced {
    pub(crate) fn parse(kind: u32, payload: &[u8]) -> Self {
        let start = payload.as_ptr();
        match kind {
            KERNEL_DISPATCH if payload.len() >= size_of::<Dispatch>() => {
                // SAFETY: there are enough bytes, and the struct holds only integers.
                Self::Dispatch(unsafe { start.cast::<Dispatch>().read_unaligned() })
            }
            MEMORY_COPY if payload.len() >= size_of::<MemoryCopy>() => {
                // SAFETY: as above.
                Self::Copy(unsafe { start.cast::<MemoryCopy>().read_unaligned() })
            }
            _ => Self::Unreadable,
        }
    }
}

#[repr(C)]
pub(super) struct Header {
    pub(super) category: u32,
    pub(super) kind: u32,
    pub(super) payload: *const u64,
}
check_layout!(Header, 16, category: 0, kind: 4, payload: 8);

/// Passed by value. Its correlation id has `ID_WORDS`: 2 before SDK 1.0, and 3 since.
#[repr(C)]
pub(super) struct CallbackRecord<const ID_WORDS: usize> {
    context: u64,
    thread: u64,
    correlation_id: [u64; ID_WORDS],
    pub(super) kind: u32,
    pub(super) operation: u32,
    pub(super) phase: u32,
    pub(super) payload: *const (),
}
check_layout!(CallbackRecord<2>, 56, kind: 32, operation: 36, phase: 40, payload: 48);
check_layout!(CallbackRecord<3>, 64, kind: 40, operation: 44, phase: 48, payload: 56);

#[repr(C)]
pub(super) struct CodeObject {
    size: u64,
    pub(super) id: u64,
    agents_and_addresses: [u64; 6],
    /// Whether it was loaded from a file or from memory. The rest is only for memory.
    pub(super) storage: u32,
    pub(super) start: *const u8,
    pub(super) bytes: u64,
}
check_layout!(CodeObject, 88, size: 0, id: 8, storage: 64, start: 72, bytes: 80);

#[repr(C)]
pub(super) struct KernelSymbol {
    size: u64,
    pub(super) id: u64,
    pub(super) code_object: u64,
    pub(super) name: *const std::ffi::c_char,
    object_and_sizes: [u64; 3],
    pub(super) registers: RegisterCounts,
}
check_layout!(KernelSymbol, 72, size: 0, id: 8, code_object: 16, name: 24, registers: 56);

/// All are 0 if the SDK could not read the kernel's descriptor.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RegisterCounts {
    pub(crate) scalar: u32,
    pub(crate) vector: u32,
    pub(crate) accumulation: u32,
}

#[repr(C)]
pub(super) struct Agent {
    size: u64,
    pub(super) id: u64,
    pub(super) kind: u32,
    properties: std::mem::MaybeUninit<[u8; 228]>,
    pub(super) name: *const std::ffi::c_char,
    other_names: [usize; 3],
    sysfs_node: u32,
    /// Counts only the nodes that the process may use, as HSA does.
    pub(super) node: u32,
}
check_layout!(Agent, 288, size: 0, id: 8, kind: 16, name: 248, sysfs_node: 280, node: 284);
