//! The HSA queues that the program fills, found by their address or by their doorbell.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::FxHashMap;

use super::client::Client;
use super::slots::Slots;
use crate::sys::tracer::check_layout;

/// HIP has four queues for each GPU and priority.
const MAX_RECENT: usize = 16;

thread_local! {
    /// The queues that this thread has used since [`Queues::changes`] had this value. A launch looks
    /// for its queue three times, and the lock and the shared count would be most of our cost.
    static RECENT: RefCell<(u64, Vec<Found>)> = const { RefCell::new((0, Vec::new())) };
}

/// `hsa_queue_t`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(super) struct HsaQueue {
    pub(super) kind: u32,
    pub(super) features: u32,
    pub(super) packets: usize,
    pub(super) doorbell: u64,
    pub(super) size: u32,
    pub(super) reserved: u32,
    pub(super) id: u64,
}
check_layout!(HsaQueue, 40, features: 4, packets: 8, doorbell: 16, size: 24, id: 32);

pub(super) struct Queue {
    pub(super) address: u64,
    pub(super) hsa: HsaQueue,
    pub(super) client: &'static dyn Client,
    pub(super) slots: Slots,
    pub(super) is_intercept_queue: bool,
}

/// The outer count is this thread's own.
pub(super) type Found = Rc<Arc<Queue>>;

#[derive(Default)]
pub(super) struct Queues {
    /// Each queue by its address, and again by its doorbell, which is an address too.
    by_key: RwLock<FxHashMap<u64, Arc<Queue>>>,
    changes: AtomicU64,
}

impl Queues {
    #[inline]
    pub(super) fn find(&self, key: u64) -> Option<Found> {
        let changes = self.changes.load(Ordering::Acquire);
        let has_key = |queue: &&Found| queue.address == key || queue.hsa.doorbell == key;
        let recent = RECENT.try_with(|recent| {
            let recent = recent.try_borrow().ok().filter(|recent| recent.0 == changes)?;
            recent.1.iter().find(has_key).cloned()
        });
        recent.ok().flatten().or_else(|| self.find_in_map(key, changes))
    }

    #[inline(never)]
    fn find_in_map(&self, key: u64, changes: u64) -> Option<Found> {
        let queue = self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        let queue = Rc::new(queue?);
        let _ = RECENT.try_with(|recent| {
            let Ok(mut recent) = recent.try_borrow_mut() else { return };
            if std::mem::replace(&mut recent.0, changes) != changes || recent.1.len() == MAX_RECENT
            {
                recent.1.clear();
            }
            recent.1.push(Rc::clone(&queue));
        });
        Some(queue)
    }

    /// `new` is called once for each queue.
    #[inline(always)]
    pub(super) fn find_or_add(&self, hsa: &HsaQueue, new: impl FnOnce(u64) -> Queue) -> Found {
        let address = std::ptr::from_ref(hsa).addr() as u64;
        // HSA can be shut down, and started again, with its queues never destroyed.
        if let Some(queue) = self.find(address).filter(|queue| queue.hsa == *hsa) {
            return queue;
        }
        self.add(hsa, address, new)
    }

    #[cold]
    fn add(&self, hsa: &HsaQueue, address: u64, new: impl FnOnce(u64) -> Queue) -> Found {
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        let known = by_key.get(&address).filter(|queue| queue.hsa == *hsa).cloned();
        let queue = known.unwrap_or_else(|| Arc::new(new(address)));
        by_key.extend([address, hsa.doorbell].map(|key| (key, Arc::clone(&queue))));
        self.changes.fetch_add(1, Ordering::Release);
        Rc::new(queue)
    }

    /// By identity, as a new queue may have the address already.
    pub(super) fn remove(&self, queue: &Arc<Queue>) {
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        by_key.retain(|_, other| !Arc::ptr_eq(other, queue));
        self.changes.fetch_add(1, Ordering::Release);
    }
}
