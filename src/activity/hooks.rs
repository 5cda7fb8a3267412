//! What an integration with a framework needs, besides a `Context`.

use std::time::Duration;

use super::attribution::layer_state;
use crate::base::sync::ForkSafeMutex;

type Hook = fn(Duration, bool);

static BEFORE_FLUSH: ForkSafeMutex<Vec<Hook>> = ForkSafeMutex::new(Vec::new());

/// Whether an [`ActivityLayer`](super::ActivityLayer) of this process is not idle and has its guard.
#[must_use]
pub fn is_active() -> bool {
    layer_state::any_is_live()
}

/// Has `hand_over` called first by each flush, report and reset of a [`Handle`](super::Handle), and
/// as a guard drops, on the caller's thread. It is for a framework that holds launches back.
///
/// The function gets the time that it may take, and whether a guard is dropping.
pub fn before_flush(hand_over: fn(timeout: Duration, is_last: bool)) {
    let mut hooks = BEFORE_FLUSH.lock();
    if !hooks.iter().any(|hook| std::ptr::fn_addr_eq(*hook, hand_over)) {
        hooks.push(hand_over);
    }
}

pub(super) fn run_before_flush(timeout: Duration, is_last: bool) {
    let hooks = BEFORE_FLUSH.lock().clone();
    hooks.into_iter().for_each(|hook| _ = crate::sys::contain(|| hook(timeout, is_last)));
}
