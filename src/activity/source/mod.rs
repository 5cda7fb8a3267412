//! Switches the one source of HIP's records on and off.

mod choice;
mod doubts;
mod graphs;
pub(crate) mod raw;
mod roctracer;
mod sdk;
mod streams;

use std::sync::OnceLock;

#[cfg(fuzzing)]
pub use sdk::fuzz_sdk_records;

use super::record::{Direction, Kind, Kinds, Name, Sink};
use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::base::{Error, status};
use crate::sys;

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

trait Tracer: Send + Sync {
    fn collect(&self, kinds: Kinds) -> Result<(), Error>;

    fn flush(&self) -> Result<(), Error>;

    fn nudge(&self) {}

    fn detach_in_child(&self) {}

    fn sees_hsa(&self) -> bool;
}

/// With the fork generation that it belongs to: a child has none of the tracer's threads.
static TRACER: OnceLock<(Box<dyn Tracer>, u32)> = OnceLock::new();
static WANTED: ForkSafeMutex<Kinds> = ForkSafeMutex::new(Kinds::NONE);
static WAITING: ForkSafeMutex<Option<&'static dyn Sink>> = ForkSafeMutex::new(None);

/// Chooses a tracer and says so in the status. Call it once per process.
pub(crate) fn start(sink: &'static dyn Sink) -> Start {
    if choice::should_stay_idle() {
        return Start::Idle;
    }
    let Some(hip) = choice::hip_in_use_or_ahead() else {
        *WAITING.lock() = Some(sink);
        return Start::WaitingForHip;
    };
    attach(choice::tracer_for(&hip, choice::Timing::MaybeEarly, sink))
}

/// Returns whether the wait for HIP is over.
pub(crate) fn attach_if_hip_appeared() -> bool {
    let mut waiting = WAITING.lock();
    if let Some(sink) = *waiting
        && let Some(hip) = crate::sys::tracer::hip::loaded()
    {
        *waiting = None;
        attach(choice::tracer_for(&hip, choice::Timing::Late, sink));
    }
    waiting.is_none()
}

fn attach(chosen: Option<choice::Chosen>) -> Start {
    let Some(chosen) = chosen else { return Start::RawOnly };
    let wanted = WANTED.lock();
    let _ = TRACER.set((chosen.tracer, fork_generation()));
    if *wanted != Kinds::NONE {
        with_tracer(|tracer| tracer.collect(*wanted));
    }
    status::update(|status| {
        status.gpu_source = Some(chosen.name);
        status.gpu_detail = Some(chosen.detail);
    });
    Start::Tracing
}

/// Sets what is traced from now on. Never call it from a tracer's callback.
///
/// roctracer loses the records of work in flight whose kind is switched off.
pub(crate) fn collect(kinds: Kinds) {
    let mut wanted = WANTED.lock();
    if std::mem::replace(&mut *wanted, kinds) != kinds {
        with_tracer(|tracer| tracer.collect(kinds));
    }
}

/// Hands what the tracer has buffered to the sink.
pub(crate) fn flush() {
    raw::flush();
    with_tracer(|tracer| tracer.flush());
}

/// Asks HIP to report work that was never waited for. Never call it during exit.
///
/// The default stream is reached only from a thread that has used it.
pub(crate) fn nudge() {
    if let Some(tracer) = tracer() {
        tracer.nudge();
    }
}

/// Call it at each launch in a forked child, where nobody reads the tracer's buffers.
#[cold]
pub(crate) fn detach_in_child() {
    if sys::tracer::warn_of_fork() {
        TRACER.get().into_iter().for_each(|(tracer, _)| tracer.detach_in_child());
    }
}

/// Whether the tracer also records what a program writes to HSA's queues by itself.
pub(crate) fn sdk_sees_hsa() -> bool {
    tracer().is_some_and(Tracer::sees_hsa)
}

fn tracer() -> Option<&'static dyn Tracer> {
    TRACER.get().filter(|(_, born)| *born == fork_generation()).map(|(tracer, _)| &**tracer)
}

fn with_tracer(call: impl FnOnce(&dyn Tracer) -> Result<(), Error>) {
    if let Some(Err(error)) = tracer().map(call) {
        status::warn(error.to_string());
    }
}

/// What operations are called that have no symbol, the same from every tracer.
struct PlainNames {
    unnamed_kernel: Name,
    fill: Name,
    copy: Name,
    directed: [Name; 4],
}

impl Default for PlainNames {
    fn default() -> Self {
        let routes = ["host to device", "device to host", "device to device", "host to host"];
        Self {
            unnamed_kernel: Name::new("unnamed kernel"),
            fill: Name::new("fill"),
            copy: Name::new("copy"),
            directed: routes.map(|route| Name::new(&format!("copy {route}"))),
        }
    }
}

impl PlainNames {
    /// HIP does fills and some copies with kernels of its own.
    fn of_transfer_kernel(&self, symbol: &[u8]) -> Option<(Kind, Name)> {
        match symbol.strip_prefix(b"__amd_rocclr_")? {
            job if job.starts_with(b"fill") => Some((Kind::Fill, self.fill.clone())),
            job if job.starts_with(b"copy") => Some((Kind::Copy, self.copy(None))),
            _ => None,
        }
    }

    fn copy(&self, direction: Option<Direction>) -> Name {
        match direction {
            Some(Direction::HostToDevice) => &self.directed[0],
            Some(Direction::DeviceToHost) => &self.directed[1],
            Some(Direction::DeviceToDevice) => &self.directed[2],
            Some(Direction::HostToHost) => &self.directed[3],
            None => &self.copy,
        }
        .clone()
    }
}
