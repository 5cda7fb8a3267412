//! Handlers for the end of a thread and of the process.
//!
//! AMD's tool makes its thread-locals on first use, and aborts if it is called after they are
//! destroyed. Destructors run newest first, so a handler that is registered just after a thread's
//! first call of each kind runs while all that the call relies on is still there.

use std::cell::Cell;

use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::sys;

/// A kind of roctx call, as a bit.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum CallKind {
    Push = 1,
    Pop = 2,
    Mark = 4,
    Start = 8,
    Stop = 16,
    Other = 32,
}

const ENDING: u8 = 64;

thread_local! {
    /// Bit set of the kinds of call that this thread has made, and `ENDING`.
    static CALLS_MADE: Cell<u8> = const { Cell::new(0) };
}

pub(super) fn calls_made() -> u8 {
    CALLS_MADE.get()
}

/// Whether the tool may have destroyed this thread's thread-locals.
pub(super) fn is_thread_ending() -> bool {
    CALLS_MADE.get() & ENDING != 0
}

/// For the handler. Returns false if an earlier one has run on this thread.
pub(super) fn begin_thread_end() -> bool {
    CALLS_MADE.replace(u8::MAX) & ENDING == 0
}

/// Registers `on_thread_end`, if this was the thread's first call of its kind.
#[inline(always)]
pub(super) fn after_call(kind: CallKind, on_thread_end: extern "C" fn(usize)) {
    if CALLS_MADE.get() & kind as u8 == 0 {
        CALLS_MADE.set(CALLS_MADE.get() | kind as u8);
        sys::roctx::at_thread_exit(on_thread_end);
    }
}

/// Runs `handler` once as this process exits, and not in its forked children.
pub(crate) fn at_exit(handler: fn()) {
    static HANDLERS: ForkSafeMutex<Vec<(fn(), u32)>> = ForkSafeMutex::new(Vec::new());
    extern "C" fn run_handlers() {
        let handlers = std::mem::take(&mut *HANDLERS.lock());
        let ours = handlers.into_iter().filter(|&(_, process)| process == fork_generation());
        sys::contain(|| ours.for_each(|(handler, _)| handler()));
    }
    let mut handlers = HANDLERS.lock();
    if handlers.is_empty() {
        sys::at_exit(run_handlers);
    }
    let entry = (handler, fork_generation());
    if !handlers.contains(&entry) {
        handlers.push(entry);
    }
}
