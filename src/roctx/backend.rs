//! The bare calls, to a roctx library or to a recorder's log, and the state that all threads share.

use super::library::Library;
use super::mark_pairs::MarkPairs;
use super::pause::PauseState;
use super::teardown::{self, CallKind};
use crate::base::status;
use crate::base::sync::{ForkSafeMutex, thread_number};
use crate::spans::CrossThreadExits;
use crate::sys::roctx::{Api, Terminated};
use crate::sys::tool::{self, Behavior};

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
    SetPaused(bool),
}

#[derive(Default)]
pub(super) struct Backend {
    /// `None` for a recorder.
    pub(super) library: Option<Library>,
    pub(super) log: ForkSafeMutex<CallLog>,
    pub(super) tool: Behavior,
    pub(super) pause: PauseState,
    pub(super) cross_thread_exits: ForkSafeMutex<CrossThreadExits>,
    pub(super) mark_pairs: ForkSafeMutex<MarkPairs>,
}

impl Backend {
    /// Returns the id of a range that it started.
    #[inline(always)]
    pub(super) fn send(&self, request: Request<'_>) -> u64 {
        let Some(library) = &self.library else { return self.log.lock().record(request) };
        match request {
            Request::Push(label) => library.call(CallKind::Push, || library.push(&label)),
            Request::Pop => library.call(CallKind::Pop, || library.pop()),
            Request::Mark(label) => self.mark(label),
            Request::Start(label) => return self.start(library, label),
            Request::Stop(id) => self.stop(library, id),
            Request::SetPaused(true) => self.pause(library),
            Request::SetPaused(false) => {
                library.control(Api::resume);
                self.mark_pairs.lock().resume(&|label| self.mark(label));
            }
        }
        0
    }

    fn mark(&self, label: Terminated<'_>) {
        match &self.library {
            Some(library) if self.tool.stacks_marks => {
                library.call(CallKind::Push, || library.push(&label));
                library.call(CallKind::Pop, || library.pop());
            }
            Some(library) => library.call(CallKind::Mark, || library.mark(label)),
            None => {}
        }
    }

    fn start(&self, library: &Library, label: Terminated<'_>) -> u64 {
        if self.tool.aborts_on_open_ranges {
            return self.mark_pairs.lock().start(label.as_str(), &|label| self.mark(label));
        }
        library.call_api(CallKind::Start, |api| api.start(label)).unwrap_or(0)
    }

    fn stop(&self, library: &Library, id: u64) {
        if self.tool.aborts_on_open_ranges {
            self.mark_pairs.lock().stop(id, &|label| self.mark_end(label));
        } else {
            library.call_api(CallKind::Stop, |api| api.stop(id));
        }
    }

    fn pause(&self, library: &Library) {
        self.mark_pairs.lock().suspend(self.pause.phase().has_ended(), &|label| self.mark(label));
        if tool::signs().counts_resumes {
            library.control(Api::pause);
        } else {
            // Other code may have paused already, and a second pause aborts the process.
            library.control(|api| api.resume().and_then(|()| api.pause()));
        }
    }

    pub(super) fn end_started_ranges(&self) {
        self.mark_pairs.lock().suspend(true, &|label| self.mark_end(label));
    }

    /// A thread that is ending, as in `exit`, can make no mark. The range then shows only its start.
    fn mark_end(&self, label: Terminated<'_>) {
        if teardown::is_thread_ending() { count_dropped(1) } else { self.mark(label) }
    }
}

pub(super) fn count_dropped(ranges: usize) {
    if ranges > 0 {
        status::update(|status| status.dropped_ranges += ranges as u64);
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
            Request::SetPaused(true) => Call::Pause,
            Request::SetPaused(false) => Call::Resume,
        };
        self.calls.push((thread_number(), call));
        self.last_range_id
    }
}
