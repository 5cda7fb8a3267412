//! An owned signal, and the times that finished work leaves in it.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::agent::Agent;
use super::api::{Handle, Ticks};
use super::consts::{CONDITION_BELOW, WAIT_ASLEEP};
use super::reference::{Reference, without_shutting_down};
use crate::base::Error;

pub(crate) struct Signal {
    pub(crate) handle: Handle,
    is_owned: AtomicBool,
    runtime: Arc<Reference>,
}

type Handler = Box<dyn FnOnce(i64) + Send>;

impl Signal {
    pub(crate) fn create(runtime: Arc<Reference>, value: i64) -> Result<Self, Error> {
        let mut handle = 0;
        // SAFETY: no consumers are listed, and a signal that the call makes is nobody else's.
        unsafe {
            runtime.api.checked(runtime.api.hsa_signal_create, |create| {
                create(value, 0, std::ptr::null(), &raw mut handle)
            })?;
            Ok(Self::adopt(runtime, handle))
        }
    }

    /// # Safety
    /// `handle` must be a live signal that nobody else will destroy.
    pub(crate) unsafe fn adopt(runtime: Arc<Reference>, handle: Handle) -> Self {
        Self { handle, is_owned: AtomicBool::new(true), runtime }
    }

    /// Leaves destroying it to someone else. Nothing but dropping may follow.
    pub(crate) fn disown(&self) {
        self.is_owned.store(false, Ordering::Relaxed);
    }

    pub(crate) fn load(&self) -> i64 {
        // SAFETY: the signal is live.
        unsafe { (self.runtime.api.hsa_signal_load_scacquire.call)(self.handle) }
    }

    pub(crate) fn store(&self, value: i64) {
        // SAFETY: the signal is live.
        unsafe { (self.runtime.api.hsa_signal_store_screlease.call)(self.handle, value) }
    }

    /// Sleeps until the value is below 1, for at most about `timeout`. It may wake early.
    pub(crate) fn wait(&self, timeout: Duration) -> i64 {
        let wait = self.runtime.api.hsa_signal_wait_scacquire.call;
        let ticks = self.runtime.ticks_in(timeout);
        // SAFETY: the signal is live.
        unsafe { wait(self.handle, CONDITION_BELOW, 1, ticks, WAIT_ASLEEP) }
    }

    /// Has the runtime's own thread call `handler` once the value is below 1.
    pub(crate) fn on_completion(&self, handler: Handler) -> Result<(), Error> {
        unsafe extern "C" fn completed(value: i64, handler: *mut c_void) -> bool {
            // SAFETY: this is the box made below, and returning false prevents a second call.
            let handler = unsafe { Box::from_raw(handler.cast::<Handler>()) };
            without_shutting_down(|| handler(value));
            false
        }
        let api = self.runtime.api;
        let handler = Box::into_raw(Box::new(handler));
        // SAFETY: the signal is live, and `completed` gets the box that it expects.
        api.checked(api.hsa_amd_signal_async_handler, |register| unsafe {
            register(self.handle, CONDITION_BELOW, 1, completed, handler.cast())
        })
        // SAFETY: the runtime did not take the box.
        .inspect_err(|_| drop(unsafe { Box::from_raw(handler) }))
    }

    /// When the dispatch that completed this signal ran, in ns of the system clock.
    pub(crate) fn dispatch_time(&self, gpu: Agent) -> Result<Range<u64>, Error> {
        let (api, mut ticks) = (self.runtime.api, Ticks::default());
        // SAFETY: the agent and the signal are live.
        api.checked(api.hsa_amd_profiling_get_dispatch_time, |get| unsafe {
            get(gpu.handle, self.handle, &raw mut ticks)
        })?;
        Ok(self.in_ns(ticks))
    }

    /// When the copy that completed this signal ran, in ns of the system clock.
    pub(crate) fn copy_time(&self) -> Result<Range<u64>, Error> {
        let (api, mut ticks) = (self.runtime.api, Ticks::default());
        // SAFETY: the signal is live.
        api.checked(api.hsa_amd_profiling_get_async_copy_time, |get| unsafe {
            get(self.handle, &raw mut ticks)
        })?;
        Ok(self.in_ns(ticks))
    }

    fn in_ns(&self, ticks: Ticks) -> Range<u64> {
        self.runtime.ticks_to_ns(ticks.start)..self.runtime.ticks_to_ns(ticks.end)
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.runtime.is_inherited()
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if *self.is_owned.get_mut() && !self.is_inherited() {
            // SAFETY: the signal is live and ours.
            unsafe { (self.runtime.api.hsa_signal_destroy.call)(self.handle) };
        }
    }
}
