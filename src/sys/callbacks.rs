//! Helps with functions that C code calls.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs the body of a callback from C, which a panic must not leave.
#[inline]
pub(crate) fn contain<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}
