//! A queue that the program owns.

use std::ffi::c_void;

use super::api::{Api, Handle};
use crate::base::Error;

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

pub(crate) struct Queue {
    address: usize,
    pub(crate) header: QueueHeader,
}

impl Queue {
    /// # Safety
    /// `address` must be null, or a `hsa_queue_t` that lives for as long as the result is used.
    pub(crate) unsafe fn new(address: *mut c_void) -> Option<Self> {
        // SAFETY: the caller vouches for `address`.
        let header = *unsafe { address.cast::<QueueHeader>().as_ref() }?;
        Some(Self { address: address.expose_provenance(), header })
    }

    pub(crate) fn enable_profiling(&self, api: &Api) -> Result<(), Error> {
        // SAFETY: the caller of `new` vouched for the address.
        api.checked(api.hsa_amd_profiling_set_profiler_enabled, |set| unsafe {
            set(self.address, 1)
        })
    }
}
