//! What both layers need in order to keep track of spans without the registry's locks.
//!
//! It uses only `base`.

pub(crate) mod idle;

use std::collections::VecDeque;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use tracing::Metadata;
use tracing::span::Id;

use crate::base::sync::{CachePadded, ForkSafeMutex};

/// Turns a layer's span ids into keys that are unique in the process, as every registry counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LayerKey(u64);

impl LayerKey {
    pub(crate) const NONE: Self = Self(0);

    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // An odd multiplier spreads the count over all bits, so two layers' keys do not meet.
        Self(NEXT.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    #[inline]
    pub(crate) fn key(self, id: &Id) -> u64 {
        self.0 ^ id.into_u64()
    }

    /// The same for a callsite.
    #[inline]
    pub(crate) fn callsite_key(self, callsite: &'static Metadata<'static>) -> u64 {
        self.0 ^ std::ptr::from_ref(callsite).addr() as u64
    }

    pub(crate) fn id(self, key: u64) -> Option<Id> {
        std::num::NonZeroU64::new(self.0 ^ key).map(Id::from_non_zero_u64)
    }
}

/// A layer's key, once it has been set. It is read on every span's path.
#[derive(Default)]
pub(crate) struct SharedLayerKey(AtomicU64);

impl SharedLayerKey {
    pub(crate) fn set(&self, key: LayerKey) {
        self.0.store(key.0, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Option<LayerKey> {
        crate::base::ENABLED
            .then(|| LayerKey(self.0.load(Ordering::Relaxed)))
            .filter(|it| it.0 != 0)
    }
}

/// Span exits that happened on another thread than the entry, kept for the thread that entered.
#[derive(Default)]
pub(crate) struct CrossThreadExits {
    posted: u64,
    /// The number of each exit, and its span's key.
    unclaimed: VecDeque<(u64, u64)>,
}

impl CrossThreadExits {
    /// Some are never claimed: the thread has died, or entered before the layer was there.
    const MAX: usize = 4096;

    pub(crate) const fn new() -> Self {
        Self { posted: 0, unclaimed: VecDeque::new() }
    }

    /// Returns how many have ever been posted.
    pub(crate) fn post(&mut self, key: u64) -> u64 {
        if self.unclaimed.len() == Self::MAX {
            self.unclaimed.pop_front();
        }
        self.posted += 1;
        self.unclaimed.push_back((self.posted, key));
        self.posted
    }

    /// Offers each exit posted since `cursor` to `take`. Older ones cannot be this thread's,
    /// because it claims before every entry.
    pub(crate) fn claim(&mut self, cursor: &mut u64, mut take: impl FnMut(u64) -> bool) {
        let mut at = self.unclaimed.partition_point(|&(number, _)| number <= *cursor);
        while let Some(&(_, key)) = self.unclaimed.get(at) {
            if take(key) {
                self.unclaimed.remove(at);
            } else {
                at += 1;
            }
        }
        *cursor = self.posted;
    }
}

/// A value per live span. Span extensions would allocate for every span, and would deadlock when
/// a field's `Debug` reaches us while another layer holds them.
pub(crate) struct SpanMap<T>(Box<[CachePadded<ForkSafeMutex<Shard<T>>>; SHARDS]>);

const SHARD_BITS: u32 = 6;
const SHARDS: usize = 1 << SHARD_BITS;

pub(crate) struct Shard<T> {
    /// Most shards have one span or none, which needs no hashing. The id is 0 while it is free.
    first: (u64, T),
    others: FxHashMap<u64, T>,
    /// Values of closed spans, kept for their buffers.
    pub(crate) spare: Vec<T>,
    sweep_at: usize,
}

impl<T: Default> Shard<T> {
    const MAX_SPARE: usize = 16;

    #[inline]
    pub(crate) fn get(&self, id: &Id) -> Option<&T> {
        let id = id.into_u64();
        if self.first.0 == id { Some(&self.first.1) } else { self.others.get(&id) }
    }

    #[inline]
    pub(crate) fn entry(&mut self, id: &Id) -> &mut T {
        let id = id.into_u64();
        if self.first.0 == id || self.first.0 == 0 && !self.others.contains_key(&id) {
            self.first.0 = id;
            return &mut self.first.1;
        }
        self.others.entry(id).or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    pub(crate) fn remove(&mut self, id: &Id) -> Option<T> {
        if self.first.0 == id.into_u64() {
            return Some(std::mem::take(&mut self.first).1);
        }
        self.others.remove(&id.into_u64())
    }

    /// Drops the values of spans that are not `alive`, each time the shard has doubled.
    pub(crate) fn sweep_now_and_then(&mut self, alive: impl Fn(&Id) -> bool) {
        if self.others.len() >= self.sweep_at.max(64) {
            if self.first.0 != 0 && !alive(&Id::from_u64(self.first.0)) {
                self.first = Default::default();
            }
            self.others.retain(|&id, _| alive(&Id::from_u64(id)));
            self.sweep_at = 2 * self.others.len();
        }
    }

    /// Removes the span's value and, once `reset` has emptied it, keeps it for another span.
    #[inline]
    pub(crate) fn recycle(&mut self, id: &Id, reset: impl FnOnce(&mut T)) {
        if self.first.0 == id.into_u64() {
            self.first.0 = 0;
            reset(&mut self.first.1);
        } else if let Some(mut value) = self.others.remove(&id.into_u64()) {
            reset(&mut value);
            if self.spare.len() < Self::MAX_SPARE {
                self.spare.push(value);
            }
        }
    }
}

impl<T: Default> Default for Shard<T> {
    fn default() -> Self {
        let (first, others) = Default::default();
        Self { first, others, spare: Vec::new(), sweep_at: 0 }
    }
}

impl<T: Default> Default for SpanMap<T> {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| CachePadded::default())))
    }
}

impl<T: Default> SpanMap<T> {
    #[inline]
    pub(crate) fn shard(&self, id: &Id) -> MutexGuard<'_, Shard<T>> {
        self.0[place_of(id, SHARD_BITS)].lock()
    }
}

/// A hash of `bits` bits. It leaves out the generation that the registry keeps in an id's top 13 bits,
/// so that a thread's spans keep to a few warm places.
#[inline]
pub(crate) fn place_of(id: &Id, bits: u32) -> usize {
    ((id.into_u64() << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - bits)) as usize
}
