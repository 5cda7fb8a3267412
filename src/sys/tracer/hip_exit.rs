//! Keeps our threads out of HIP while the process exits. HIP's destructors free the signals that a
//! waiting thread reads, which crashes HIP 7.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::install::Hip;
use crate::base::status;
use crate::base::sync::fork_generation;

/// How long an exit waits for a thread of ours that is itself waiting for the GPU.
const MAX_WAIT: Duration = Duration::from_secs(3);
const EXITING: u32 = 1 << 31;

type Handler = extern "C" fn(c_int, &'static ExitBarrier);

pub(crate) struct ExitBarrier {
    /// The number of our threads that are in HIP, and `EXITING`.
    state: AtomicU32,
    fork_generation: u32,
    on_exit: unsafe extern "C" fn(Handler, &'static ExitBarrier) -> c_int,
    flush_stream: unsafe extern "C" fn(usize) -> c_int,
    exit_now: unsafe extern "C" fn(c_int) -> !,
}

impl ExitBarrier {
    /// `None` unless HIP links glibc, as all builds of it do.
    pub(crate) fn bind(hip: &Hip) -> Option<&'static Self> {
        // SAFETY: the fields have the types of glibc's headers.
        let barrier = unsafe {
            Self {
                state: AtomicU32::new(0),
                fork_generation: fork_generation(),
                on_exit: hip.library.symbol(c"on_exit")?,
                flush_stream: hip.library.symbol(c"fflush")?,
                exit_now: hip.library.symbol(c"_exit")?,
            }
        };
        Some(Box::leak(Box::new(barrier)))
    }

    /// Call it once HIP has started, so that the handler runs before all of HIP's destructors.
    pub(crate) fn register(&'static self) {
        // SAFETY: the handler matches its argument, which lives for ever.
        unsafe { (self.on_exit)(close, self) };
    }

    pub(crate) fn unless_exiting<R>(&self, in_hip: impl FnOnce() -> R) -> Option<R> {
        let is_open = self.state.fetch_add(1, SeqCst) & EXITING == 0;
        let result = if is_open { crate::sys::contain(in_hip) } else { None };
        self.state.fetch_sub(1, SeqCst);
        result
    }
}

extern "C" fn close(exit_code: c_int, barrier: &'static ExitBarrier) {
    let began = Instant::now();
    // A forked child has the count, but not the threads.
    while barrier.state.fetch_or(EXITING, SeqCst) & !EXITING != 0
        && barrier.fork_generation == fork_generation()
    {
        if began.elapsed() > MAX_WAIT {
            status::warn(
                "the GPU is still running at exit, so HIP's exit handlers, and older ones, are skipped",
            );
            // SAFETY: a null stream means all of them, and the process is exiting already.
            unsafe {
                (barrier.flush_stream)(0);
                (barrier.exit_now)(exit_code);
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
