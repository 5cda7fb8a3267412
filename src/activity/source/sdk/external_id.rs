//! The 64 bits of ours that the SDK puts in each record: the launch's id and its stream.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use rustc_hash::{FxBuildHasher, FxHashMap};

/// Enough for a million launches a second for eight years.
const LAUNCH_BITS: u32 = 48;
/// HIP reuses the addresses of destroyed streams, so few programs get near this.
const MAX_STREAMS: usize = 60_000;
const NUMBER_BITS: u32 = u64::BITS - LAUNCH_BITS;
const RECENT: usize = 32;

/// The launch's id, and above it the stream's number plus 1, or 0 if that is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ExternalId(pub(super) u64);

impl ExternalId {
    pub(super) fn new(launch: u64, stream: Option<u64>) -> Self {
        Self(stream.map_or(0, |number| number + 1) << LAUNCH_BITS | launch)
    }

    pub(super) fn launch(self) -> u64 {
        self.0 & ((1 << LAUNCH_BITS) - 1)
    }

    pub(super) fn stream(self) -> Option<u64> {
        (self.0 >> LAUNCH_BITS).checked_sub(1)
    }
}

/// Numbers HIP's streams from 1 in the order of their first use. The default stream is 0.
#[derive(Default)]
pub(super) struct StreamNumbers {
    all: RwLock<FxHashMap<usize, u64>>,
    /// In front of `all`, whose lock every launch would write. Each is a handle, and below it its number.
    recent: [AtomicU64; RECENT],
}

impl StreamNumbers {
    /// `None` for a new stream once there are [`MAX_STREAMS`].
    #[inline]
    pub(super) fn number(&self, handle: usize) -> Option<u64> {
        if handle == 0 {
            return Some(0);
        }
        let recent = &self.recent[FxBuildHasher.hash_one(handle) as usize % RECENT];
        let (found, key) = (recent.load(Relaxed), handle as u64);
        if found >> NUMBER_BITS == key {
            return Some(found % (1 << NUMBER_BITS));
        }
        let number = self.look_up(handle);
        if let Some(number) = number.filter(|_| key.leading_zeros() >= NUMBER_BITS) {
            recent.store(key << NUMBER_BITS | number, Relaxed);
        }
        number
    }

    #[cold]
    fn look_up(&self, handle: usize) -> Option<u64> {
        let known = self.all.read().unwrap_or_else(PoisonError::into_inner).get(&handle).copied();
        known.or_else(|| {
            let mut numbers = self.all.write().unwrap_or_else(PoisonError::into_inner);
            let count = numbers.len();
            (count < MAX_STREAMS).then(|| *numbers.entry(handle).or_insert(count as u64 + 1))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_keep_their_numbers_and_those_past_the_limit_get_none() {
        let streams = StreamNumbers::default();
        (1..=MAX_STREAMS).for_each(|n| _ = streams.number(n * 64));
        let last = Some(MAX_STREAMS as u64);
        for (handle, number) in [(0, Some(0)), (128, Some(2)), (MAX_STREAMS * 64, last), (1, None)]
        {
            let id = ExternalId::new((1 << LAUNCH_BITS) - 1, streams.number(handle));
            assert_eq!((id.launch(), id.stream()), ((1 << LAUNCH_BITS) - 1, number));
            assert_ne!(id.0, crate::sys::tracer::sdk::UNWANTED_ID);
        }
    }
}
