//! A view of a queue that the program owns.

use std::ffi::c_void;
use std::fmt;

use super::agent::{Agent, AgentKind};
use crate::base::Error;
use crate::sys::hsa as sys;

/// A view of a GPU queue that the program made. Dropping it leaves the queue as it is.
pub struct Queue {
    inner: sys::Queue,
    agent: Agent,
    is_profiled: bool,
}

impl Queue {
    /// Views the `hsa_queue_t` at `queue`, which was created on `gpu`.
    ///
    /// # Errors
    /// [Invalid](Error::is_invalid) if `queue` is null or `gpu` is not a GPU.
    ///
    /// # Safety
    /// `queue` must be null, or come from `hsa_queue_create` and not be destroyed before the last
    /// use of the view.
    #[allow(unsafe_code, reason = "takes a raw handle")]
    pub unsafe fn from_raw(gpu: &Agent, queue: *mut c_void) -> Result<Self, Error> {
        if gpu.kind() != AgentKind::Gpu {
            return Err(Error::invalid(format!("the agent at node {} is not a GPU", gpu.node())));
        }
        // SAFETY: the caller vouches for `queue`.
        let inner = unsafe { sys::Queue::new(queue) };
        let inner = inner.ok_or_else(|| Error::invalid("the HSA queue is a null pointer"))?;
        Ok(Self { inner, agent: gpu.clone(), is_profiled: false })
    }

    /// The GPU that runs it.
    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    /// Its number in the process, which events carry as `gpu.queue`.
    pub fn id(&self) -> u64 {
        self.inner.header.id
    }

    /// How many packets it holds.
    pub fn capacity(&self) -> u32 {
        self.inner.header.packets
    }

    /// Whether only one thread at a time may write to it.
    pub fn is_single_producer(&self) -> bool {
        self.inner.header.kind == sys::QUEUE_SINGLE_PRODUCER
    }

    /// Makes the GPU record each dispatch's times in its completion signal, as
    /// [`watch_dispatch`](crate::activity::watch_dispatch) needs. Call it before the first packet.
    pub fn enable_profiling(&mut self) -> Result<(), Error> {
        self.inner.enable_profiling(self.agent.inner.api)?;
        self.is_profiled = true;
        Ok(())
    }

    /// Whether [`enable_profiling`](Self::enable_profiling) was called on this view.
    pub fn is_profiled(&self) -> bool {
        self.is_profiled
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut queue = f.debug_struct("Queue");
        queue.field("id", &self.id()).field("agent", &self.agent).finish_non_exhaustive()
    }
}
