//! Signals, the counters that a GPU lowers when work has finished.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::runtime::Runtime;
use crate::base::Error;
use crate::sys::hsa as sys;

/// An owned `hsa_signal_t`, destroyed on drop. It keeps the runtime started.
///
/// Work takes 1 off its completion signal when it finishes, so a signal starts at 1 and is
/// *complete* below 1. A negative value tells of an error. Do not drop a signal that unfinished
/// work will write to, unless a handler or a [`Watch`](crate::activity::Watch) holds it.
///
/// ```no_run
/// use std::time::Duration;
/// use tracing_roctx::hsa::{Runtime, Signal};
///
/// let signal = Signal::new(&Runtime::start()?, 1)?;
/// assert_eq!(signal.wait(Duration::from_millis(1)), None);
/// signal.store(0);
/// assert_eq!(signal.wait(Duration::MAX), Some(0));
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
pub struct Signal(pub(crate) Arc<sys::Signal>);

impl Signal {
    /// Creates a signal that any agent can use.
    pub fn new(runtime: &Runtime, value: i64) -> Result<Self, Error> {
        Ok(Self(Arc::new(sys::Signal::create(runtime.reference.clone(), value)?)))
    }

    /// Takes over a signal that the program made. [`into_raw`](Self::into_raw) gives it back.
    ///
    /// # Safety
    /// `raw` must be the handle of a live signal, and nothing else may destroy it meanwhile.
    #[allow(unsafe_code, reason = "takes a raw handle")]
    pub unsafe fn from_raw(runtime: &Runtime, raw: u64) -> Self {
        // SAFETY: the caller vouches for `raw`.
        Self(Arc::new(unsafe { sys::Signal::adopt(runtime.reference.clone(), raw) }))
    }

    /// Its handle, for a packet's `completion_signal`.
    pub fn raw(&self) -> u64 {
        self.0.handle
    }

    /// Its handle, which the caller must now destroy, and keep the runtime started for.
    #[must_use = "the signal is no longer destroyed on drop"]
    pub fn into_raw(self) -> u64 {
        self.0.disown();
        self.raw()
    }

    /// Its value, read with acquire ordering.
    pub fn load(&self) -> i64 {
        self.0.load()
    }

    /// Sets its value with release ordering, and wakes whoever waits for that.
    pub fn store(&self, value: i64) {
        self.0.store(value);
    }

    /// Sleeps until it is complete and returns its value, or returns `None` after `timeout`.
    #[must_use = "the wait may have timed out"]
    pub fn wait(&self, timeout: Duration) -> Option<i64> {
        // The runtime may wake early, and converts the timeout in floating point, which can overflow.
        const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let value = self.0.wait(left.min(LONGEST_SLEEP));
            if value < 1 || left.is_zero() {
                return (value < 1).then_some(value);
            }
        }
    }

    /// Calls `handler` with the value, once, when the signal is complete. Until then the signal
    /// is not destroyed, even if it is dropped.
    ///
    /// One thread of the runtime runs all handlers, HIP's too, so `handler` must be short and must
    /// not wait for the GPU. A panic ends the handler only. A completion is missed if the signal
    /// is set again before that thread has seen it.
    pub fn on_completion(&self, handler: impl FnOnce(i64) + Send + 'static) -> Result<(), Error> {
        let kept = self.0.clone();
        self.0.on_completion(Box::new(move |value| {
            let _kept = kept;
            handler(value);
        }))
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("raw", &self.raw()).field("value", &self.load()).finish()
    }
}
