//! What threads share data by: locks that survive a panic elsewhere and a `fork`, padding and numbers.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError, TryLockError};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Changes in the child of every `fork`, once [`watch_forks`] has been called.
#[inline]
pub(crate) fn fork_generation() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

pub(crate) fn watch_forks() {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| super::os::in_forked_child(count_fork));
}

/// A number for the calling thread that, unlike `thread::current`, works throughout its teardown.
#[inline]
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.try_with(|number| *number).unwrap_or(0)
}

/// Locks, whether or not an earlier holder panicked.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has cache lines of its own, so that writing it does not slow the threads that use its neighbours.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct CachePadded<T>(pub(crate) T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A mutex that a forked child can always take.
///
/// If another thread held it at the `fork`, nobody will unlock it and its value may be half
/// written, so the child starts over with a default value.
#[derive(Default)]
#[repr(C)]
pub(crate) struct ForkSafeMutex<T> {
    /// The fork generation in which `mutex` is known not to be locked for good. It comes first, to
    /// share a cache line with the lock's own word.
    usable_in: AtomicU32,
    mutex: Mutex<T>,
    replacement: OnceLock<Box<ForkSafeMutex<T>>>,
}

impl<T: Default> ForkSafeMutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            usable_in: AtomicU32::new(0),
            replacement: OnceLock::new(),
        }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        if self.usable_in.load(Ordering::Acquire) == fork_generation() {
            lock(&self.mutex)
        } else {
            self.lock_after_fork()
        }
    }

    #[cold]
    fn lock_after_fork(&self) -> MutexGuard<'_, T> {
        // The holder may be a thread of this child that got here first, and has not yet stored
        // `usable_in`. Only a mutex that stays locked was held at the `fork`.
        for _ in 0..100 {
            if let Some(replacement) = self.replacement.get() {
                return replacement.lock();
            }
            if self.usable_in.load(Ordering::Acquire) == fork_generation() {
                return lock(&self.mutex);
            }
            let guard = match self.mutex.try_lock() {
                Ok(guard) => guard,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(std::time::Duration::from_micros(100));
                    continue;
                }
            };
            self.usable_in.store(fork_generation(), Ordering::Release);
            return guard;
        }
        self.replacement.get_or_init(Box::default).lock()
    }
}
