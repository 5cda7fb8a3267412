//! What both layers need in order to keep track of spans without the registry's locks.
//!
//! It uses only `base`.

pub(crate) mod idle;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use tracing::span::Id;

use crate::base::sync::ForkSafeMutex;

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

/// A number for the calling thread that, unlike `thread::current`, works throughout its teardown.
pub(crate) fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.try_with(|number| *number).unwrap_or(0)
}

/// A stack for a thread-local that needs no set-up, borrow or destructor, and so costs the least.
pub(crate) struct ShortStack<T> {
    len: Cell<usize>,
    slots: [Cell<T>; SHORT],
}

/// The capacity of a [`ShortStack`].
pub(crate) const SHORT: usize = 48;

impl<T: Copy> ShortStack<T> {
    pub(crate) const fn new(slots: [Cell<T>; SHORT]) -> Self {
        Self { len: Cell::new(0), slots }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len.get()
    }

    /// Returns false if it is full.
    #[inline(always)]
    pub(crate) fn push(&self, value: T) -> bool {
        let len = self.len.get();
        let Some(slot) = self.slots.get(len) else { return false };
        slot.set(value);
        self.len.set(len + 1);
        true
    }

    #[inline(always)]
    pub(crate) fn pop_if(&self, is_it: impl FnOnce(T) -> bool) -> bool {
        let top = self.len.get().wrapping_sub(1);
        let is_popped = self.slots.get(top).is_some_and(|slot| is_it(slot.get()));
        if is_popped {
            self.len.set(top);
        }
        is_popped
    }

    /// Empties it, bottom first.
    #[inline]
    pub(crate) fn drain(&self, take: impl FnMut(T)) {
        self.slots.iter().take(self.len.take()).map(Cell::get).for_each(take);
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
pub(crate) struct SpanMap<T>(Box<[Padded<T>; SHARDS]>);

const SHARD_BITS: u32 = 6;
const SHARDS: usize = 1 << SHARD_BITS;

#[repr(align(128))]
struct Padded<T>(ForkSafeMutex<Shard<T>>);

pub(crate) struct Shard<T> {
    live: FxHashMap<u64, T>,
    /// Values of closed spans, kept for their buffers.
    pub(crate) spare: Vec<T>,
    sweep_at: usize,
}

impl<T: Default> Shard<T> {
    const MAX_SPARE: usize = 16;

    #[inline]
    pub(crate) fn get(&self, id: &Id) -> Option<&T> {
        self.live.get(&id.into_u64())
    }

    #[inline]
    pub(crate) fn entry(&mut self, id: &Id) -> &mut T {
        self.live.entry(id.into_u64()).or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    pub(crate) fn remove(&mut self, id: &Id) -> Option<T> {
        self.live.remove(&id.into_u64())
    }

    /// Drops the values of spans that are not `alive`, each time the shard has doubled.
    pub(crate) fn sweep_now_and_then(&mut self, alive: impl Fn(&Id) -> bool) {
        if self.live.len() >= self.sweep_at.max(64) {
            self.live.retain(|&id, _| alive(&Id::from_u64(id)));
            self.sweep_at = 2 * self.live.len();
        }
    }

    /// Removes the span's value and, once `reset` has emptied it, keeps it for another span.
    #[inline]
    pub(crate) fn recycle(&mut self, id: &Id, reset: impl FnOnce(&mut T)) {
        if let Some(mut value) = self.remove(id) {
            reset(&mut value);
            if self.spare.len() < Self::MAX_SPARE {
                self.spare.push(value);
            }
        }
    }
}

impl<T> Default for Shard<T> {
    fn default() -> Self {
        Self { live: FxHashMap::default(), spare: Vec::new(), sweep_at: 0 }
    }
}

impl<T> Default for SpanMap<T> {
    fn default() -> Self {
        Self(Box::new(std::array::from_fn(|_| Padded(ForkSafeMutex::default()))))
    }
}

impl<T> SpanMap<T> {
    #[inline]
    pub(crate) fn shard(&self, id: &Id) -> MutexGuard<'_, Shard<T>> {
        // The registry keeps a generation in the top 13 bits. Without them, a thread's spans keep
        // to a few warm shards.
        let place = (id.into_u64() << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.0[(place >> (u64::BITS - SHARD_BITS)) as usize].0.lock()
    }
}
