//! Handlers for the end of a thread and of the process.
//!
//! AMD's tool makes its thread-locals on first use, and aborts if it is called after they are
//! destroyed. Destructors run newest first, so a handler that is registered just after a thread's
//! first call of each kind runs while all that the call relies on is still there.

use std::cell::Cell;

use crate::base::os;
use crate::base::sync::ForkSafeMutex;
use crate::sys;

/// A kind of roctx call, as a bit.
#[derive(Clone, Copy)]
#[repr(u16)]
pub(super) enum CallKind {
    Push = 1,
    Pop = 2,
    Mark = 4,
    Start = 8,
    Stop = 16,
    PauseOrResume = 32,
    Other = 64,
}

const ENDING: u16 = 256;

thread_local! {
    /// Bit set of the kinds of call that this thread has made, and `ENDING`.
    static CALLS_MADE: Cell<u16> = const { Cell::new(0) };
}

#[inline(always)]
pub(super) fn calls_made() -> u16 {
    CALLS_MADE.get()
}

/// Whether the tool may have destroyed this thread's thread-locals.
pub(super) fn is_thread_ending() -> bool {
    CALLS_MADE.get() & ENDING != 0
}

/// For the handler. Returns false if an earlier one has run on this thread.
pub(super) fn begin_thread_end() -> bool {
    CALLS_MADE.replace(u16::MAX) & ENDING == 0
}

/// Call it after the thread's first call of a kind, and register the handler.
pub(super) fn note_call(kind: CallKind) {
    CALLS_MADE.set(CALLS_MADE.get() | kind as u16);
}

/// Runs `handler` once at exit, before the C library's handlers that are registered already.
pub(crate) fn at_exit(handler: fn()) {
    static HANDLERS: ForkSafeMutex<Vec<fn()>> = ForkSafeMutex::new(Vec::new());
    extern "C" fn run_handlers() {
        let handlers = std::mem::take(&mut *HANDLERS.lock());
        sys::contain(|| handlers.into_iter().for_each(|handler| handler()));
    }
    let mut handlers = HANDLERS.lock();
    if !handlers.contains(&handler) {
        handlers.push(handler);
        os::at_exit(run_handlers);
    }
}
