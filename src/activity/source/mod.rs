//! Chooses where records come from, and switches that source on and off.

use super::record::{Kinds, Sink};

/// What [`start`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Tracing,
    /// Poll [`attach_if_hip_appeared`].
    WaitingForHip,
    /// There is a GPU driver, but no tracer can work.
    RawOnly,
    /// There is no GPU driver, or a profiler has the GPU's records.
    Idle,
}

/// Chooses a tracer and says so in the status. Call it once per process.
pub(crate) fn start(_sink: &'static dyn Sink) -> Start {
    Start::Idle
}

/// Returns whether the wait for HIP is over.
pub(crate) fn attach_if_hip_appeared() -> bool {
    true
}

/// Sets what is traced from now on. Never call it from a tracer's callback.
pub(crate) fn collect(_kinds: Kinds) {}

/// Hands what the tracer has buffered to the sink.
pub(crate) fn flush() {}

/// Asks HIP to report work that has finished but was never waited for.
pub(crate) fn nudge() {}
