//! Helps with functions that C code calls.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::base::os::in_forked_child;

/// Runs the body of a callback from C, which a panic must not leave.
#[inline]
pub(crate) fn contain<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Keeps [`crate::base::sync::fork_generation`] up to date from now on.
pub(crate) fn watch_forks() {
    extern "C" fn forked() {
        crate::base::sync::count_fork();
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| in_forked_child(forked));
}
