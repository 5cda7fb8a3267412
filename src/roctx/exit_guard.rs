//! [`exit_guard`].

use super::session;

/// Ends every thread's ranges when the guard is dropped, so that the profiler writes its trace.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// // At the start of `main`:
/// let _guard = tracing_roctx::exit_guard();
/// tracing_subscriber::registry().with(tracing_roctx::RoctxLayer::new()).init();
/// ```
///
/// From ROCm 7.13, rocprofv3 aborts and writes nothing if any thread is inside a range as the
/// program ends, such as a worker that waits for jobs inside its own span. With no profiler the
/// guard does nothing, and a [`Recorder`](crate::Recorder) is not affected.
///
/// # When it drops
/// 1. No new range or mark is made from then on, on any thread.
/// 2. Running threads get 200 ms to end their ranges, which they do at their next span or event.
/// 3. Only a thread itself can end its ranges. So under a profiler of ROCm 7.0 or later, a thread
///    that still has some is sent a signal that the program does not handle, `SIGURG` if it is
///    free. The handler ends them, unless the thread is inside this crate's calls to roctx, AMD's
///    libraries or `malloc`. This is tried for up to 5 s.
/// 4. A range that is still open is named on stderr, with its thread and the remedy.
///
/// **The signal makes some waits fail with `EINTR`** ([`Interrupted`]): `poll`, `epoll_wait`,
/// `nanosleep`, and socket calls that have a timeout. The standard library's sleeps, locks and
/// channels retry, and so does tokio.
///
/// Under rocprofv3 the same steps run by themselves in [`std::process::exit`], which drops no
/// guard. On x86-64 they also run as `main` returns, if the layer was built on the main thread.
///
/// [`Interrupted`]: std::io::ErrorKind::Interrupted
pub fn exit_guard() -> ExitGuard {
    ExitGuard(())
}

/// The guard of [`exit_guard`].
#[derive(Debug)]
#[must_use = "all ranges end when this is dropped, so keep it in a variable until `main` ends"]
pub struct ExitGuard(());

impl Drop for ExitGuard {
    fn drop(&mut self) {
        session::end_all_ranges(true);
    }
}
