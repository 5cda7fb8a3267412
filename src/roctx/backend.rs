//! The bare calls, to a roctx library or to a recorder's log, and the state that all threads share.

use super::pause::PauseState;
use super::teardown::{self, CallKind};
use crate::base::sync::ForkSafeMutex;
use crate::base::{Error, status};
use crate::spans::{CrossThreadExits, thread_number};
use crate::sys::roctx::{Api, Terminated};
use crate::sys::tool::Behavior;

/// One call that a [`Recorder`](super::Recorder) received.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Call {
    /// A range began on this thread.
    Push(String),
    /// This thread's innermost range ended.
    Pop,
    /// An instant.
    Mark(String),
    /// A range that any thread may end began: its id and its label.
    Start(u64, String),
    /// The started range with this id ended.
    Stop(u64),
    /// This thread was named.
    NameThread(String),
    /// Collection stopped.
    Pause,
    /// Collection went on.
    Resume,
}

/// A [`Call`] that is yet to be made.
#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Push(Terminated<'a>),
    Pop,
    Mark(Terminated<'a>),
    Start(Terminated<'a>),
    Stop(u64),
    Pause,
    Resume,
}

#[derive(Default)]
pub(super) struct Backend {
    /// `None` for a recorder.
    pub(super) library: Option<Library>,
    pub(super) log: ForkSafeMutex<CallLog>,
    pub(super) tool: Behavior,
    pub(super) pause: PauseState,
    pub(super) cross_thread_exits: ForkSafeMutex<CrossThreadExits>,
}

impl Backend {
    /// Returns the id of a range that it started.
    #[inline(always)]
    pub(super) fn send(&self, request: Request<'_>) -> u64 {
        let Some(library) = &self.library else { return self.log.lock().record(request) };
        match request {
            Request::Push(label) => library.call(CallKind::Push, |api| api.push(label)),
            Request::Pop => library.call(CallKind::Pop, Api::pop),
            Request::Mark(label) => library.call(CallKind::Mark, |api| api.mark(label)),
            Request::Start(label) => return library.call(CallKind::Start, |api| api.start(label)),
            Request::Stop(id) => library.call(CallKind::Stop, |api| api.stop(id)),
            Request::Pause if self.tool.counts_resumes => library.control(Api::pause),
            // Other code may have paused already, and a second pause aborts the process.
            Request::Pause => library.control(|api| api.resume().and_then(|()| api.pause())),
            Request::Resume => library.control(Api::resume),
        }
        0
    }
}

pub(super) struct Library {
    pub(super) api: Api,
    pub(super) on_thread_end: extern "C" fn(usize),
}

impl Library {
    #[inline(always)]
    pub(super) fn call<R>(&self, kind: CallKind, call: impl FnOnce(&Api) -> R) -> R {
        let result = call(&self.api);
        if teardown::note_call(kind) {
            self.api.at_thread_exit(self.on_thread_end);
        }
        result
    }

    fn control(&self, call: impl FnOnce(&Api) -> Result<(), Error>) {
        if let Err(error) = self.call(CallKind::Other, call) {
            status::warn(format!("the trace may not hold what was asked for: {error}"));
        }
    }
}

#[derive(Default)]
pub(super) struct CallLog {
    /// Each with the number of the thread that made it.
    pub(super) calls: Vec<(u64, Call)>,
    last_range_id: u64,
}

impl CallLog {
    #[cold]
    fn record(&mut self, request: Request<'_>) -> u64 {
        self.last_range_id += u64::from(matches!(request, Request::Start(_)));
        let call = match request {
            Request::Push(label) => Call::Push(label.as_str().into()),
            Request::Pop => Call::Pop,
            Request::Mark(label) => Call::Mark(label.as_str().into()),
            Request::Start(label) => Call::Start(self.last_range_id, label.as_str().into()),
            Request::Stop(id) => Call::Stop(id),
            Request::Pause => Call::Pause,
            Request::Resume => Call::Resume,
        };
        self.calls.push((thread_number(), call));
        self.last_range_id
    }
}
