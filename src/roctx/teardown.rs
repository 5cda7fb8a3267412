//! Notices a thread's end before AMD's tool loses its own thread-locals, as a later call aborts.
//!
//! Thread-locals are destroyed newest first, and the tool makes its own on first use. So a sentinel
//! made just after the first call of each kind is destroyed before anything that call relies on.

use std::cell::Cell;

use super::label::Label;
use crate::sys::{self, roctx::Api};

/// A kind of call, as a bit.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Use {
    Push = 1,
    Pop = 2,
    Mark = 4,
    Start = 8,
    Stop = 16,
    Other = 32,
}

struct Sentinel;

impl Drop for Sentinel {
    fn drop(&mut self) {
        if !IS_DYING.replace(true) {
            super::profiler::end_thread();
        }
    }
}

thread_local! {
    static IS_DYING: Cell<bool> = const { Cell::new(false) };
    static NAMED_IN: Cell<Option<u32>> = const { Cell::new(None) };
    static AFTER_PUSH: Sentinel = const { Sentinel };
    static AFTER_POP: Sentinel = const { Sentinel };
    static AFTER_MARK: Sentinel = const { Sentinel };
    static AFTER_START: Sentinel = const { Sentinel };
    static AFTER_STOP: Sentinel = const { Sentinel };
    static AFTER_OTHER: Sentinel = const { Sentinel };
}

pub(super) fn is_dying() -> bool {
    IS_DYING.get()
}

pub(super) fn watch_after(call: Use) {
    let sentinel = match call {
        Use::Push => &AFTER_PUSH,
        Use::Pop => &AFTER_POP,
        Use::Mark => &AFTER_MARK,
        Use::Start => &AFTER_START,
        Use::Stop => &AFTER_STOP,
        Use::Other => &AFTER_OTHER,
    };
    let _ = sentinel.try_with(|_| ());
}

/// The SDK's first call sets environment variables, which races with other threads' `getenv`.
/// Naming the thread is the one call that leaves no row in a trace.
pub(super) fn make_first_call(api: &Api) {
    name_thread_once(api, &sys::thread_name());
}

pub(super) fn name_thread_once(api: &Api, name: &str) {
    let process = Some(crate::base::sync::fork_generation());
    if NAMED_IN.replace(process) != process {
        // The old library cannot name threads; the mark that follows does it there.
        let _ = api.name_os_thread(Label::of(&[name]).finish());
        watch_after(Use::Other);
    }
}
