//! What each thread is doing in the roctx library, for another thread that has to wait for it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::{Duration, Instant};

use crate::base::sync::ForkSafeMutex;

/// It is leaked, so that the fast path needs no reference count, and reused by a later thread.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct ThreadState {
    /// How many ranges the thread has open, or [`Self::IN_CALL`].
    open_ranges: AtomicUsize,
    /// A pause timed out on this thread, which has made no call since.
    is_stuck: AtomicBool,
    is_free: AtomicBool,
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

    pub(super) fn clear_stuck(&self) {
        self.is_stuck.store(false, Relaxed);
    }

    pub(super) fn release(&self) {
        self.end_call(0);
        self.is_free.store(true, Release);
    }

    pub(super) fn is_in_call(&self) -> bool {
        self.open_ranges.load(SeqCst) == Self::IN_CALL
    }

    pub(super) fn may_soon_end_ranges(&self) -> bool {
        self.open_ranges.load(SeqCst) > 0 && !self.is_stuck.load(Relaxed)
    }
}

/// The threads that have called one profiler.
#[derive(Default)]
pub(super) struct Threads(ForkSafeMutex<Vec<&'static ThreadState>>);

impl Threads {
    pub(super) fn add(&self) -> &'static ThreadState {
        let mut threads = self.0.lock();
        let free = threads.iter().copied().find(|thread| thread.is_free.swap(false, Acquire));
        free.unwrap_or_else(|| {
            let thread = Box::leak(Box::default());
            threads.push(thread);
            thread
        })
    }

    /// Waits until no thread is busy, or `limit` has passed.
    pub(super) fn wait(&self, limit: Duration, is_busy: impl Fn(&ThreadState) -> bool) {
        let threads = self.0.lock().clone();
        let deadline = Instant::now() + limit;
        for thread in threads {
            while is_busy(thread) {
                if Instant::now() >= deadline {
                    thread.is_stuck.store(true, Relaxed);
                    break;
                }
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }

    /// In a forked child, the other threads are gone and must not be waited for.
    pub(super) fn keep_only(&self, survivor: &'static ThreadState) {
        *self.0.lock() = vec![survivor];
    }
}
