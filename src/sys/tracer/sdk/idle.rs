//! Whether launches are traced, and the queue that each thread last found idle.
//!
//! A launch passes three hooks. While collection is off, each needs only one look at this to pass the
//! call on, where finding the queue would be most of what we cost.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::base::sync::CachePadded;

/// The lowest bit says whether launches are traced. The others count the calls of [`forget_all`].
static EPOCH: CachePadded<AtomicU64> = CachePadded(AtomicU64::new(0));
const IS_TRACING: u64 = 1;

thread_local! {
    /// The queue's address and its doorbell, and the epoch in which it was idle.
    static IDLE: Cell<([u64; 2], Epoch)> = const { Cell::new(([0; 2], Epoch(u64::MAX))) };
}

/// A time in which tracing is not switched, and no idle queue is followed or destroyed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Epoch(u64);

impl Epoch {
    #[inline]
    pub(super) fn now() -> Self {
        Self(EPOCH.load(SeqCst))
    }

    #[inline]
    pub(super) fn is_tracing(self) -> bool {
        self.0 & IS_TRACING != 0
    }
}

#[inline]
pub(crate) fn is_tracing() -> bool {
    Epoch::now().is_tracing()
}

pub(crate) fn set_tracing(is_on: bool) {
    match is_on {
        true => EPOCH.fetch_or(IS_TRACING, SeqCst),
        false => EPOCH.fetch_and(!IS_TRACING, SeqCst),
    };
}

/// Call it after a queue has stopped being idle, and before its address can become another's.
pub(super) fn forget_all() {
    EPOCH.fetch_add(2 * IS_TRACING, SeqCst);
}

/// `epoch` must have been read before the queue was found idle.
#[inline]
pub(super) fn remember(address: u64, doorbell: u64, epoch: Epoch) {
    IDLE.set(([address, doorbell], epoch));
}

/// The present epoch, if this thread knows the queue with this address or doorbell to be idle in it.
#[inline]
pub(super) fn recall(key: u64) -> Option<Epoch> {
    let ([address, doorbell], epoch) = IDLE.get();
    (epoch == Epoch::now() && (key == address || key == doorbell)).then_some(epoch)
}
