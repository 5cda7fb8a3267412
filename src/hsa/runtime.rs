//! Keeps the runtime started, and reads its version and clock.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::Error;
use crate::sys::hsa as sys;

/// Keeps the HSA runtime started.
///
/// The runtime counts its users, HIP among them, and shuts down after the last. This value, its
/// clones and every [`Agent`](super::Agent), [`Queue`](super::Queue) and [`Signal`](super::Signal) made from
/// them count as one user. If the last of them is dropped in the background, by a completion
/// handler or an abandoned [`Watch`](crate::activity::Watch), the runtime stays up until exit.
/// So it does if rocprofiler-sdk is loaded, which cannot see it start twice.
///
/// Keep one for as long as the program may use the GPU: the runtime of ROCm 7.2 may not start a
/// second time.
#[derive(Clone)]
pub struct Runtime {
    pub(super) reference: Arc<sys::Reference>,
    profiles_copies: Arc<AtomicBool>,
}

impl Runtime {
    /// Loads and starts the runtime, or joins the one that the process has (`hsa_init`).
    ///
    /// Build [`ActivityLayer`](crate::ActivityLayer) first: rocprofiler-sdk cannot attach to a
    /// runtime that has started.
    ///
    /// # Errors
    /// [Unavailable](Error::is_unavailable) without ROCm, without a GPU, in a do-nothing build and
    /// under `TRACING_ROCTX=off`.
    pub fn start() -> Result<Self, Error> {
        Ok(Self { reference: Arc::new(sys::Reference::take()?), profiles_copies: Arc::default() })
    }

    /// The major and minor version of the HSA specification that the runtime implements.
    pub fn version(&self) -> Result<(u16, u16), Error> {
        let api = self.reference.api;
        Ok((api.system(sys::SYSTEM_VERSION_MAJOR)?, api.system(sys::SYSTEM_VERSION_MINOR)?))
    }

    /// The rate of the system clock, in which HSA's own calls give times and take timeouts.
    pub fn ticks_per_second(&self) -> u64 {
        self.reference.ticks_per_second
    }

    /// The system clock in nanoseconds. It is `CLOCK_BOOTTIME`, the clock of `gpu.start_ns`.
    pub fn now_ns(&self) -> Result<u64, Error> {
        Ok(self.reference.ticks_to_ns(self.reference.api.system(sys::SYSTEM_TICKS)?))
    }

    /// Makes later async copies, in the whole process, record their times.
    ///
    /// [`watch_copy`](crate::activity::watch_copy) needs this, on the `Runtime` that its agents
    /// came from.
    pub fn enable_copy_profiling(&self) -> Result<(), Error> {
        self.reference.api.enable_copy_profiling()?;
        self.profiles_copies.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) fn profiles_copies(&self) -> bool {
        self.profiles_copies.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").finish_non_exhaustive()
    }
}
