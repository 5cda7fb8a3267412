//! Times work that a program writes to HSA's queues by itself.

use std::fmt;
use std::sync::Arc;

use super::pipeline::Pipeline;
use super::source::Expect;
use super::source::signals::{Operation, Watched, Work};
use crate::base::status;
use crate::base::sync::lock;
use crate::hsa::{Agent, AgentKind, Queue, Signal};
use crate::record::{DeviceId, Direction, Kinds};
use crate::sys;

/// Reports the dispatch that will complete `signal` as a kernel of the current span.
///
/// Call it on the launching thread, just before or after ringing the doorbell. It does not wait.
/// `queue` needs [`Queue::enable_profiling`], `signal` must be at 1 for this dispatch alone, and a
/// mangled `name` is demangled. Misuse is named on stderr and counted as unanswered. While no
/// [`ActivityLayer`](crate::ActivityLayer) collects, nothing is reported.
///
/// ```no_run
/// # use std::time::Duration;
/// # use tracing_roctx::{activity, hsa::{Queue, Signal}};
/// # fn write_packet(completion_signal: u64) {}
/// # fn launch(queue: &Queue) -> Result<(), tracing_roctx::Error> {
/// let signal = Signal::new(queue.agent().runtime(), 1)?;
/// write_packet(signal.raw());
/// let watch = activity::watch_dispatch(queue, signal, "scale");
///
/// // Either drop `watch` now, or wait and use the signal again:
/// if watch.signal().wait(Duration::from_secs(10)).is_some() {
///     let signal = watch.into_signal();
///     signal.store(1);
/// }
/// # Ok(()) }
/// ```
pub fn watch_dispatch(queue: &Queue, signal: Signal, name: &str) -> Watch {
    let work = Work::Dispatch { gpu: queue.agent().clone(), queue: queue.id() };
    let missing = (!queue.is_profiled()).then_some("Queue::enable_profiling");
    watch(signal, name, work, Some(queue.agent()), missing)
}

/// Reports the `hsa_amd_memory_async_copy` that will complete `signal` as a copy of the current
/// span.
///
/// `from`, `to` and `bytes` are those of that call. It needs
/// [`Runtime::enable_copy_profiling`](crate::hsa::Runtime::enable_copy_profiling), and is otherwise
/// like [`watch_dispatch`].
pub fn watch_copy(from: &Agent, to: &Agent, bytes: usize, signal: Signal, name: &str) -> Watch {
    use AgentKind::{Cpu, Gpu};
    let direction = match (from.kind(), to.kind()) {
        (Cpu, Gpu) => Some(Direction::HostToDevice),
        (Gpu, Cpu) => Some(Direction::DeviceToHost),
        (Gpu, Gpu) => Some(Direction::DeviceToDevice),
        (Cpu, Cpu) => Some(Direction::HostToHost),
        _ => None,
    };
    let gpu = [from, to].into_iter().find(|agent| agent.kind() == Gpu);
    let is_profiled = from.runtime().profiles_copies() || to.runtime().profiles_copies();
    let missing = (!is_profiled).then_some("Runtime::enable_copy_profiling");
    watch(signal, name, Work::Copy { bytes: bytes as u64, direction }, gpu, missing)
}

/// `missing` is the call that should have switched profiling on.
fn watch(
    signal: Signal,
    name: &str,
    work: Work,
    gpu: Option<&Agent>,
    missing: Option<&str>,
) -> Watch {
    let start = || {
        // rocprofiler-sdk reports this work itself, and leaves other times in the signal.
        let pipeline = Pipeline::running().filter(|it| it.is_wanted() && !it.sources.sees_hsa())?;
        let (sink, signals) = (pipeline.sink(), &pipeline.sources.signals);
        let launch = signals.next_launch();
        let kinds = if matches!(work, Work::Copy { .. }) { Kinds::COPIES } else { Kinds::KERNELS };
        sink.launched(launch, kinds, Expect::One);

        if let Some(why) = why_times_would_be_wrong(&signal, missing) {
            status::warn(format!("raw HSA work is not timed: {why}"));
            return None;
        }
        signals.add(Operation {
            sink,
            launch,
            name: lock(&signals.names).of_symbol(name.as_bytes()),
            device: gpu.map_or(DeviceId::UNKNOWN, |gpu| DeviceId(gpu.node())),
            work,
            signal: signal.0.clone(),
        })
    };
    let watched = start();
    let unwatched = UnwatchedSignal(watched.is_none().then(|| Signal(signal.0.clone())));
    Watch { signal, watched, unwatched }
}

/// In each of these cases the signal would hold the times of something else.
fn why_times_would_be_wrong(signal: &Signal, missing: Option<&str>) -> Option<String> {
    if let Some(call) = missing {
        Some(format!("call hsa::{call} first"))
    } else if signal.load() > 1 {
        Some("give each operation its own signal, set to 1".into())
    } else {
        let tool = sys::tool::signs().tool?;
        Some(format!("{} may swap the signals in HSA's queues", tool.name()))
    }
}

/// Owns the completion signal of work that is being timed.
///
/// The times are in the signal, so it must be neither set again nor destroyed until they are read.
///
/// - **Drop the watch** at any time to be done with the signal. It is destroyed once the work has
///   finished and is reported.
/// - **Wait** on [`signal`](Self::signal), or name it as another packet's dependency, for as long as
///   the watch lives. The work is reported when it finishes, whether or not anyone waits.
/// - **Take it back** with [`into_signal`](Self::into_signal) to use it again.
pub struct Watch {
    signal: Signal,
    watched: Option<Arc<Watched>>,
    unwatched: UnwatchedSignal,
}

impl Watch {
    /// The signal, to read or wait on. Storing to it here can lose the times.
    pub fn signal(&self) -> &Signal {
        &self.signal
    }

    /// Gives the signal back, at once. Work that has finished is reported first; work that has
    /// not stays unanswered.
    pub fn into_signal(mut self) -> Signal {
        self.unwatched.0 = None;
        // A forked child must not report its parent's work, and may find the lock taken for good.
        if let Some(watched) = self.watched.filter(|_| !self.signal.0.is_inherited()) {
            watched.end();
        }
        self.signal
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("signal", &self.signal).finish_non_exhaustive()
    }
}

/// Keeps a signal that nobody watches alive for the GPU, which has yet to write to it.
struct UnwatchedSignal(Option<Signal>);

impl Drop for UnwatchedSignal {
    fn drop(&mut self) {
        if let Some(signal) = self.0.take()
            && !signal.0.is_inherited()
            && signal.load() > 0
            && signal.on_completion(|_| ()).is_err()
        {
            std::mem::forget(signal);
        }
    }
}
