//! Safe calls for AMD's marker library, roctx, for code that wants ranges without spans.
//!
//! They share each thread's stack with [`RoctxLayer`](crate::RoctxLayer), clean their text as it
//! does, and do nothing when no profiler is there.
//!
//! ```
//! use tracing_roctx::roctx;
//!
//! let _upload = roctx::push("upload");
//! roctx::mark("first batch");
//! if let Err(why) = roctx::name_hip_device(0, "trainer") {
//!     println!("the device keeps its number: {why}");
//! }
//! ```

// The files, each of which uses only earlier ones: label, threads, pause, teardown, library,
// mark_pairs, backend, fast_path, stack, profiler, exit, session, exit_guard, recorder.
// The folder uses `base`, `sys` and `spans`.
mod backend;
mod exit;
pub(crate) mod exit_guard;
pub(crate) mod fast_path;
pub(crate) mod label;
mod library;
mod mark_pairs;
pub(crate) mod pause;
pub(crate) mod profiler;
mod recorder;
pub(crate) mod session;
pub(crate) mod stack;
pub(crate) mod teardown;
mod threads;

use std::ffi::c_void;
use std::marker::PhantomData;

pub use backend::Call;
pub use recorder::Recorder;

use crate::base::Error;
use crate::sys::roctx::{Api, Terminated};
use fast_path::Naming;
use label::Label;
use stack::Started;
use teardown::CallKind;

/// Marks an instant (`roctxMarkA`).
///
/// From ROCm 7.1, and under `--kernel-rename`, it is sent as an empty range, because rocprofv3
/// would name later kernels after a mark.
#[inline]
pub fn mark(label: &str) {
    if let Some(profiler) = session::profiler() {
        cleaned(label, |label| profiler.mark(label, Naming::Off));
    }
}

/// Begins a range on this thread (`roctxRangePushA`), which ends with the guard.
#[inline]
pub fn push(label: &str) -> PushedRange {
    let key = session::profiler().and_then(|profiler| {
        cleaned(label, |label| profiler.with_stack(|stack| stack.push(label)))
    });
    PushedRange { key, _thread_bound: PhantomData }
}

/// The labels of the ranges that are open on this thread, outermost first: those of spans and those
/// from [`push`]. A thread that launches work for this one can push them again.
///
/// ```
/// use tracing_roctx::roctx;
///
/// let labels = roctx::open_ranges();
/// std::thread::spawn(move || {
///     let mut ranges: Vec<_> = labels.iter().map(|label| roctx::push(label)).collect();
///     // Launch here.
///     while ranges.pop().is_some() {}
/// });
/// ```
#[must_use]
pub fn open_ranges() -> Vec<String> {
    let labels = session::profiler().and_then(|it| it.with_stack(|stack| stack.open_labels()));
    labels.unwrap_or_default()
}

/// Begins a range that any thread may end (`roctxRangeStartA`).
///
/// From ROCm 7.0 it shows as two marks, `start #7: label` and `end #7: label`, because the
/// profiler may abort if such a range changes thread or ends out of order.
#[inline]
pub fn start(label: &str) -> StartedRange {
    StartedRange(session::profiler().and_then(|profiler| {
        cleaned(label, |label| profiler.with_stack(|stack| stack.start(label, Naming::Off))?)
    }))
}

/// Pauses collection in the whole process (`roctxProfilerPause`), until [`resume`].
///
/// Calls are not counted, and a second one is harmless. A live [region](crate::capture::region) or
/// window still collects.
///
/// # Errors
/// With no profiler, with `libroctx64`, and under `rocprofv3 --collection-period`.
pub fn pause() -> Result<(), Error> {
    set_paused(true)
}

/// Resumes collection in the whole process (`roctxProfilerResume`), until [`pause`].
///
/// # Errors
/// As for [`pause`].
pub fn resume() -> Result<(), Error> {
    set_paused(false)
}

/// The profiler's id for this thread (`roctxGetThreadId`). The call shows in the trace.
///
/// # Errors
/// With no profiler, and with `libroctx64`.
pub fn thread_id() -> Result<u64, Error> {
    call(Api::thread_id)
}

/// Names this thread (`roctxNameOsThread`).
///
/// # Errors
/// With no profiler, and with `libroctx64`.
pub fn name_os_thread(name: &str) -> Result<(), Error> {
    call(|api| cleaned(name, |name| api.name_os_thread(name)))
}

/// Names an HSA agent (`roctxNameHsaAgent`), given the `handle` in its `hsa_agent_t`.
///
/// # Errors
/// With no profiler, and with `libroctx64`.
pub fn name_hsa_agent(handle: u64, name: &str) -> Result<(), Error> {
    call(|api| cleaned(name, |name| api.name_hsa_agent(name, handle)))
}

/// Names the HIP device with this ordinal (`roctxNameHipDevice`).
///
/// # Errors
/// With no profiler, and with `libroctx64`.
pub fn name_hip_device(ordinal: i32, name: &str) -> Result<(), Error> {
    call(|api| cleaned(name, |name| api.name_hip_device(name, ordinal)))
}

/// Names a `hipStream_t` (`roctxNameHipStream`). The pointer is only a key.
///
/// # Errors
/// With no profiler, with `libroctx64`, and for the null stream, which roctx forbids.
pub fn name_hip_stream(stream: *const c_void, name: &str) -> Result<(), Error> {
    if stream.is_null() {
        return Err(Error::invalid("roctx cannot name the null stream"));
    }
    call(|api| cleaned(name, |name| api.name_hip_stream(name, stream)))
}

/// A range from [`push`]. Guards may be dropped in any order, but only on their own thread:
///
/// ```compile_fail,E0277
/// let range = tracing_roctx::roctx::push("upload");
/// std::thread::spawn(move || drop(range));
/// ```
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct PushedRange {
    key: Option<u64>,
    _thread_bound: PhantomData<*const ()>,
}

impl PushedRange {
    /// Ends the range (`roctxRangePop`), as dropping it does.
    pub fn pop(self) {}
}

impl Drop for PushedRange {
    #[inline]
    fn drop(&mut self) {
        if let (Some(key), Some(profiler)) = (self.key, session::profiler()) {
            profiler.exit(key);
        }
    }
}

/// A range from [`start`], which may be sent to another thread.
#[derive(Debug)]
#[must_use = "the range ends when this is dropped"]
pub struct StartedRange(Option<Started>);

impl StartedRange {
    /// Ends the range (`roctxRangeStop`), as dropping it does.
    pub fn stop(self) {}
}

impl Drop for StartedRange {
    #[inline]
    fn drop(&mut self) {
        if let (Some(range), Some(profiler)) = (self.0, session::profiler()) {
            profiler.stop(range);
        }
    }
}

fn cleaned<R>(text: &str, body: impl FnOnce(Terminated<'_>) -> R) -> R {
    Label::with_scratch(|label| {
        label.push(text);
        body(label.finish())
    })
}

fn set_paused(is_paused: bool) -> Result<(), Error> {
    let profiler = session::pausable()?;
    call(|_| Ok(()))?;
    profiler.request(|requests| requests.paused_by_hand = Some(is_paused));
    Ok(())
}

fn call<R>(body: impl FnOnce(&Api) -> Result<R, Error>) -> Result<R, Error> {
    let profiler = session::try_profiler()?;
    let result = profiler.with_stack(|_| {
        let is_over = teardown::is_thread_ending() || profiler.backend.pause.is_final();
        profiler.backend.library.as_ref().filter(|_| !is_over)?.call_api(CallKind::Other, body)
    });
    result.flatten().unwrap_or_else(|| Err(Error::unavailable("this thread or process is ending")))
}
