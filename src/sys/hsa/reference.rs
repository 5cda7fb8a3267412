//! Starts the runtime, and shuts it down where that is safe.

use std::cell::Cell;
use std::time::Duration;

use super::api::{Api, load, started};
use super::consts::SYSTEM_TICKS_PER_SECOND;
use crate::base::{Error, os, sync};
use crate::sys;

const NS_PER_SECOND: u64 = 1_000_000_000;

thread_local! {
    static MAY_SHUT_DOWN: Cell<bool> = const { Cell::new(true) };
}

/// One user of the runtime, which counts calls of `hsa_init` and shuts down after the last user.
pub(crate) struct Reference {
    pub(crate) api: &'static Api,
    pub(crate) ticks_per_second: u64,
    fork_generation: u32,
}

impl Reference {
    pub(crate) fn take() -> Result<Self, Error> {
        // Profilers must be detected before HSA starts, which can load more libraries.
        sys::tool::signs();
        let api = sys::environment::restoring(load)?;
        sys::environment::restoring(|| Self::of(api))
    }

    /// Waits for a thread that is starting the runtime. Unlike [`Self::take`], it leaves the
    /// environment alone, which that thread may be changing.
    pub(crate) fn of_started() -> Option<Self> {
        Self::of(started()?).ok()
    }

    fn of(api: &'static Api) -> Result<Self, Error> {
        // SAFETY: the call has no preconditions.
        let init = || api.checked(api.hsa_init, |init| unsafe { init() });
        os::with_signals_blocked(init).map_err(|error| {
            Error::unavailable(format!("{error} (is there an AMD GPU, and access to /dev/kfd?)"))
        })?;
        let mut taken = Self { api, ticks_per_second: 0, fork_generation: sync::fork_generation() };
        taken.ticks_per_second = api.system(SYSTEM_TICKS_PER_SECOND)?;
        Ok(taken)
    }

    pub(crate) fn ticks_to_ns(&self, ticks: u64) -> u64 {
        rescale(ticks.into(), self.ticks_per_second, NS_PER_SECOND)
    }

    pub(super) fn ticks_in(&self, time: Duration) -> u64 {
        rescale(time.as_nanos(), NS_PER_SECOND, self.ticks_per_second)
    }

    /// A forked child has the runtime's memory, but none of its threads and queues.
    pub(crate) fn is_inherited(&self) -> bool {
        self.fork_generation != sync::fork_generation()
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        // rocprofiler-sdk aborts if HSA starts a second time, as it would for HIP.
        let has_sdk = || sys::find::loaded("librocprofiler-sdk.so").is_some();
        if MAY_SHUT_DOWN.get() && !self.is_inherited() && !has_sdk() {
            // SAFETY: this gives back the count that `take` took.
            unsafe { (self.api.hsa_shut_down.call)() };
        }
    }
}

pub(super) fn rescale(count: u128, from_rate: u64, to_rate: u64) -> u64 {
    let scaled = count.saturating_mul(to_rate.into()).checked_div(from_rate.into());
    scaled.unwrap_or(0).try_into().unwrap_or(u64::MAX)
}

/// Runs `body`, in which dropping a [`Reference`] leaves the runtime started.
///
/// On the runtime's handler thread a shut-down would wait for itself, and on any other background
/// thread it could race with `exit`.
pub(crate) fn without_shutting_down(body: impl FnOnce()) {
    let before = MAY_SHUT_DOWN.replace(false);
    sys::contain(body);
    MAY_SHUT_DOWN.set(before);
}
