//! A queue that the program owns.

use std::mem::offset_of;

use super::*;

/// `hsa_queue_t`. None of it changes while the queue lives.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct QueueHeader {
    pub(crate) kind: u32,
    features: u32,
    base_address: u64,
    doorbell_signal: Handle,
    pub(crate) packets: u32,
    reserved: u32,
    pub(crate) id: u64,
}

const _: () = assert!(size_of::<QueueHeader>() == 40);
const _: () = assert!(offset_of!(QueueHeader, kind) == 0);
const _: () = assert!(offset_of!(QueueHeader, packets) == 24);
const _: () = assert!(offset_of!(QueueHeader, id) == 32);

pub(crate) struct Queue {
    address: *mut c_void,
    pub(crate) header: QueueHeader,
}

// SAFETY: the address only goes back to the runtime, whose calls are thread-safe.
unsafe impl Send for Queue {}
// SAFETY: as for `Send`.
unsafe impl Sync for Queue {}

impl Queue {
    /// # Safety
    /// `address` must be null, or a `hsa_queue_t` that lives for as long as the result is used.
    pub(crate) unsafe fn new(address: *mut c_void) -> Option<Self> {
        // SAFETY: the caller vouches for `address`.
        Some(Self { address, header: *unsafe { address.cast::<QueueHeader>().as_ref() }? })
    }

    pub(crate) fn enable_profiling(&self, api: &Api) -> Result<(), Error> {
        // SAFETY: the caller of `new` vouched for the address.
        api.checked(api.hsa_amd_profiling_set_profiler_enabled, |set| unsafe {
            set(self.address, 1)
        })
    }
}
