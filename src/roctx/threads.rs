//! What each thread is doing in the roctx library, for another thread that has to wait for it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

use crate::base::os;
use crate::base::sync::ForkSafeMutex;
use crate::sys::roctx::Terminated;

thread_local! {
    /// This thread's state in the library's profiler. A signal handler may read it.
    static CURRENT: Cell<Option<&'static ThreadState>> = const { Cell::new(None) };
}

pub(super) fn current() -> Option<&'static ThreadState> {
    CURRENT.get()
}

/// In a forked child, the id of a thread that only the parent has.
const LOST_TO_FORK: u64 = u64::MAX;

/// It is leaked, so that the fast path needs no reference count, and reused by a later thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct ThreadState {
    /// How many ranges the thread has open, or [`Self::IN_CALL`].
    open_ranges: AtomicUsize,
    /// For its fast path: how many it has open once the call that is under way has ended.
    planned_ranges: AtomicUsize,
    /// A pause timed out on this thread, which has made no call since.
    is_stuck: AtomicBool,
    is_free: AtomicBool,
    /// A signal handler has ended its ranges, which its `Stack` does not know.
    was_interrupted: AtomicBool,
    /// The kernel's id for it, or [`LOST_TO_FORK`].
    id: AtomicU64,
    /// The labels of its open ranges, each ending in NUL, to name any that cannot be ended.
    labels: ForkSafeMutex<String>,
}

impl ThreadState {
    const IN_CALL: usize = usize::MAX;

    /// Read the phase next: then either a pausing thread sees this call, or the call sees the pause.
    #[inline]
    pub(super) fn begin_call(&self) {
        self.open_ranges.store(Self::IN_CALL, SeqCst);
    }

    #[inline]
    pub(super) fn end_call(&self, open_ranges: usize) {
        self.open_ranges.store(open_ranges, Release);
    }

    #[inline]
    pub(super) fn planned_ranges(&self) -> usize {
        self.planned_ranges.load(Relaxed)
    }

    #[inline]
    pub(super) fn plan_ranges(&self, count: usize) {
        self.planned_ranges.store(count, Relaxed);
    }

    pub(super) fn clear_stuck(&self) {
        self.is_stuck.store(false, Relaxed);
    }

    pub(super) fn make_current(&'static self) {
        self.id.store(os::thread_id(), Relaxed);
        CURRENT.set(Some(self));
    }

    pub(super) fn release(&self) {
        CURRENT.set(current().filter(|&current| !std::ptr::eq(current, self)));
        self.end_call(0);
        self.is_free.store(true, Release);
    }

    pub(super) fn is_in_call(&self) -> bool {
        self.open_ranges.load(SeqCst) == Self::IN_CALL
    }

    pub(super) fn may_soon_end_ranges(&self) -> bool {
        self.can_end_ranges() && !self.is_stuck.load(Relaxed)
    }

    /// Whether it is alive, and has open ranges or is in a call.
    pub(super) fn can_end_ranges(&self) -> bool {
        self.open_ranges.load(SeqCst) > 0 && !self.is_lost_to_fork()
    }

    pub(super) fn is_lost_to_fork(&self) -> bool {
        self.id() == LOST_TO_FORK
    }

    pub(super) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    /// For a signal handler on this thread. It does nothing in the middle of a call.
    pub(super) fn end_ranges_with(&self, pop: impl Fn()) {
        if !self.is_in_call() && !self.was_interrupted.swap(true, Relaxed) {
            (0..self.open_ranges.swap(Self::IN_CALL, SeqCst)).for_each(|_| pop());
            self.end_call(0);
        }
    }

    pub(super) fn note_push(&self, label: Terminated<'_>) {
        self.labels.lock().push_str(label.with_nul());
    }

    /// Returns false if a signal handler has made the pop already.
    pub(super) fn note_pop(&self) -> bool {
        let mut labels = self.labels.lock();
        labels.pop();
        let rest = labels.bytes().rposition(|byte| byte == 0).map_or(0, |end| end + 1);
        labels.truncate(rest);
        !self.was_interrupted.load(Relaxed)
    }

    /// Outermost first. `None` if the profiler has no open range of this thread's.
    pub(super) fn open_labels(&self) -> Option<Vec<String>> {
        let labels: Vec<_> = self.labels.lock().split_terminator('\0').map(Into::into).collect();
        (!labels.is_empty() && !self.was_interrupted.load(Relaxed)).then_some(labels)
    }

    pub(super) fn describe(&self) -> String {
        if self.is_lost_to_fork() {
            return "a thread of the parent process".into();
        }
        let name = std::fs::read_to_string(format!("/proc/self/task/{}/comm", self.id()));
        format!("thread `{}` ({})", name.unwrap_or_default().trim_end(), self.id())
    }
}

/// The threads that have called one profiler.
#[derive(Default)]
pub(super) struct Threads(ForkSafeMutex<Vec<&'static ThreadState>>);

impl Threads {
    pub(super) fn add(&self) -> &'static ThreadState {
        let mut threads = self.0.lock();
        let free = threads.iter().copied().find(|thread| thread.is_free.swap(false, Acquire));
        let thread = free.unwrap_or_else(|| Box::leak(Box::default()));
        threads.extend(free.is_none().then_some(thread));
        thread.labels.lock().clear();
        thread.was_interrupted.store(false, Relaxed);
        thread
    }

    pub(super) fn all(&self) -> Vec<&'static ThreadState> {
        self.0.lock().clone()
    }

    /// Waits until no thread is busy, or `limit` has passed.
    pub(super) fn wait(&self, limit: Duration, is_busy: impl Fn(&ThreadState) -> bool) {
        let deadline = Instant::now() + limit;
        for thread in self.all() {
            while is_busy(thread) && !thread.is_lost_to_fork() {
                if Instant::now() >= deadline {
                    thread.is_stuck.store(true, Relaxed);
                    break;
                }
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// In a forked child, the other threads are gone and must not be waited for.
    pub(super) fn after_fork(&self, survivor: &'static ThreadState) {
        let mut threads = self.0.lock();
        threads.retain(|&thread| !std::ptr::eq(thread, survivor));
        threads.iter().for_each(|thread| thread.id.store(LOST_TO_FORK, Relaxed));
        threads.push(survivor);
        survivor.make_current();
    }
}
