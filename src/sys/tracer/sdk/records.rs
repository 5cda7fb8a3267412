//! The records of rocprofiler-sdk 0.4 to 1.x, as far as they are read. Each starts with its size.

use crate::sys::tracer::check_layout;

/// The kinds of callback.
pub(crate) const KERNEL_DISPATCH: u32 = 12;
pub(crate) const MEMORY_COPY: u32 = 13;

/// What the SDK says of a callback beside its payload.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ids {
    pub(crate) operation: u32,
    pub(crate) internal: u64,
    pub(crate) external: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    size: u64,
    pub(crate) times_ns: [u64; 2],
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
check_layout!(Dispatch, 96, size: 0, times_ns: 8, info_size: 24, agent: 32, queue: 40, kernel: 48,
    dispatch_id: 56, scratch_bytes: 64, lds_bytes: 68, workgroup: 72, grid: 84);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryCopy {
    size: u64,
    pub(crate) times_ns: [u64; 2],
    pub(crate) to_agent: u64,
    pub(crate) from_agent: u64,
    pub(crate) bytes: u64,
}
check_layout!(MemoryCopy, 48, size: 0, times_ns: 8, to_agent: 24, from_agent: 32, bytes: 40);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Traced {
    Dispatch(Ids, Dispatch),
    Copy(Ids, MemoryCopy),
}

impl Traced {
    /// `None` if it is of another kind, or too short.
    pub(crate) fn parse(kind: u32, ids: Ids, payload: &[u8]) -> Option<Self> {
        let start = payload.as_ptr();
        match kind {
            KERNEL_DISPATCH if payload.len() >= size_of::<Dispatch>() => {
                // SAFETY: there are enough bytes, and the struct holds only integers.
                Some(Self::Dispatch(ids, unsafe { start.cast::<Dispatch>().read_unaligned() }))
            }
            MEMORY_COPY if payload.len() >= size_of::<MemoryCopy>() => {
                // SAFETY: as above.
                Some(Self::Copy(ids, unsafe { start.cast::<MemoryCopy>().read_unaligned() }))
            }
            _ => None,
        }
    }
}

/// Passed by value. Its correlation id has `ID_WORDS`: 2 before SDK 1.0, and 3 since.
#[repr(C)]
pub(super) struct CallbackRecord<const ID_WORDS: usize> {
    context: u64,
    thread: u64,
    /// The internal id, and then the external one.
    pub(super) correlation_id: [u64; ID_WORDS],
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
