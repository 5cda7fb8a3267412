//! Neither tracer works in a forked child, which has none of its threads.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::base::sync::fork_generation;

/// Says that a forked child's GPU work goes unseen. Returns true the first time in that child.
#[cold]
pub(crate) fn warn_of_fork() -> bool {
    static WARNED_IN: AtomicU32 = AtomicU32::new(0);
    let is_first = WARNED_IN.swap(fork_generation(), Ordering::Relaxed) != fork_generation();
    if is_first {
        crate::base::status::warn(
            "GPU work is not collected in a forked child: build the first ActivityLayer after the fork",
        );
    }
    is_first
}
