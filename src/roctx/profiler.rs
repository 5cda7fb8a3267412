//! Whatever receives ranges, a roctx library or a recorder, with a [`Stack`] for each thread.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::backend::{Backend, Request, count_dropped};
use super::fast_path::{self, Naming};
use super::pause::PauseRequests;
use super::stack::{Stack, Started};
use super::teardown;
use crate::base::sync::{ForkSafeMutex, thread_number};
use crate::sys::roctx::Terminated;

thread_local! {
    /// This thread's stack in the library, of which a process has one.
    static STACK: RefCell<Option<Stack>> = const { RefCell::new(None) };
}

/// The default is a recorder's.
#[derive(Default)]
pub(crate) struct Profiler {
    pub(super) backend: Arc<Backend>,
    /// The same backend if it is a library's, leaked for the fast path.
    library: Option<&'static Backend>,
    recorder_stacks: ForkSafeMutex<FxHashMap<u64, Stack>>,
}

impl Profiler {
    pub(super) fn for_library(backend: Backend) -> Self {
        let backend = Arc::new(backend);
        let leaked: &'static Arc<_> = Box::leak(Box::new(backend.clone()));
        Self { backend, library: Some(leaked), ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_library(&self) -> bool {
        self.library.is_some()
    }

    /// If not, there is no need to make a label.
    #[inline]
    pub(crate) fn is_recording(&self) -> bool {
        self.backend.pause.phase().is_recording()
    }

    pub(crate) fn has_ever_recorded(&self) -> bool {
        let phase = self.backend.pause.phase();
        phase.window() > 0 || !phase.has_ended()
    }

    pub(crate) fn starts_paused(&self) -> bool {
        self.backend.pause.requests.lock().starts_paused > 0
    }

    /// Changes the requests, and pauses or resumes the profiler to match.
    pub(crate) fn request(&self, change: impl FnOnce(&mut PauseRequests)) {
        let may_call = !self.is_library() || !teardown::is_thread_ending();
        let set_paused = |paused| _ = self.backend.send(Request::SetPaused(paused));
        self.backend.pause.update(change, may_call.then_some(&set_paused), || self.catch_up());
    }

    /// Lets this thread act on a change of phase.
    pub(super) fn catch_up(&self) {
        self.with_stack(|_| ());
    }

    #[inline(always)]
    pub(crate) fn exit(&self, key: u64) {
        let had_entered = self.with_stack(
            #[inline(always)]
            |stack| stack.exit(key),
        );
        if had_entered == Some(false) {
            self.exit_on_other_thread(key);
        }
    }

    #[cold]
    fn exit_on_other_thread(&self, key: u64) {
        self.backend.cross_thread_exits.lock().post(key);
        self.backend.pause.notify_threads();
    }

    #[inline]
    pub(crate) fn mark(&self, label: Terminated<'_>, naming: Naming) {
        if !(self.is_library() && fast_path::mark(label, naming)) {
            self.with_stack(|stack| stack.mark(label, naming));
        }
    }

    pub(crate) fn stop(&self, range: Started) {
        if self.backend.tool.aborts_on_open_ranges {
            // A pair of marks needs nothing of this thread's stack, and pauses see to its end.
            self.backend.send(Request::Stop(range.id));
        } else if self.with_stack(|stack| stack.stop(range)).is_none() {
            count_dropped(1);
        }
    }

    /// `None` once the thread's stack is destroyed, and for a call from inside the library.
    #[inline(always)]
    pub(crate) fn with_stack<R>(&self, body: impl FnOnce(&mut Stack) -> R) -> Option<R> {
        let Some(library) = self.library else { return Some(self.with_recorder_stack(body)) };
        self.borrow_library_stack(
            #[inline(always)]
            |stack| stack.in_library_call(library, body),
        )
    }

    /// Unlike [`Self::with_stack`], it makes no call to catch up, so a `fork` handler may use it.
    #[inline(always)]
    pub(super) fn borrow_library_stack<R>(&self, body: impl FnOnce(&mut Stack) -> R) -> Option<R> {
        let result = STACK.try_with(
            #[inline(always)]
            |stack| {
                let mut stack = stack.try_borrow_mut().ok()?;
                Some(body(stack.get_or_insert_with(|| Stack::new(&self.backend))))
            },
        );
        result.ok()?
    }

    #[cold]
    fn with_recorder_stack<R>(&self, body: impl FnOnce(&mut Stack) -> R) -> R {
        let mut stacks = self.recorder_stacks.lock();
        stacks.entry(thread_number()).or_insert_with(|| Stack::new(&self.backend)).in_call(body)
    }
}
