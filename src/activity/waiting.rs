//! The launches that wait for records, and when each is let go.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::collector::Collector;
use super::inbox::Launched;
use super::path::{Path, Thread};
use super::record::Expect;
use super::tally::Tally;
use crate::base::sync::lock;

/// Launches that keep their spans open. Beyond this, the oldest are let go.
const MAX_PENDING: usize = 1 << 17;
/// Launches that were let go, and whose records would still get their path.
const MAX_RELEASED: usize = 1 << 16;
/// A launch with any number of records is complete after this long without one.
const QUIET_NS: u64 = 250_000_000;
/// The same, for a flush: its caller has waited for the GPU already.
const FLUSH_QUIET_NS: u64 = 40_000_000;
const UNWANTED_NS: u64 = 10_000_000_000;

pub(super) struct Pending {
    pub(super) launch: Launched,
    pub(super) has_record: bool,
    /// It is among the `launches`.
    pub(super) is_counted: bool,
    pub(super) quiet_since_ns: u64,
}

impl Pending {
    pub(super) fn is_unanswered(&self) -> bool {
        !self.has_record && self.launch.expect != Expect::Maybe
    }
}

/// A launch that no longer keeps its spans open.
pub(super) struct Released {
    pub(super) collector: Option<Arc<Collector>>,
    pub(super) path: Option<Arc<Path>>,
    pub(super) tallies: Vec<Weak<Tally>>,
    pub(super) thread: Arc<Thread>,
    pub(super) at_ns: u64,
    pub(super) is_unanswered: bool,
    pub(super) is_counted: bool,
}

/// A flush of the launches that one collector saw up to a time.
#[derive(Clone, Copy)]
pub(super) struct Flush<'a> {
    pub(super) collector: &'a Collector,
    pub(super) until_ns: u64,
    pub(super) gives_up: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Review {
    /// When the oldest wanted launch was made, if there is one.
    pub(super) oldest_ns: Option<u64>,
    /// How many launches the flush still waits for.
    pub(super) awaited: u64,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub(super) pending: FxHashMap<u64, Pending>,
    pub(super) released: FxHashMap<u64, Released>,
    release_order: VecDeque<u64>,
}

impl Waiting {
    pub(super) fn is_overfull(&self) -> bool {
        self.pending.len() > MAX_PENDING
    }

    /// Lets go of what is complete, too old or too much.
    pub(super) fn review(&mut self, now_ns: u64, flush: Option<Flush<'_>>) -> Review {
        let wanted = self.pending.values().filter(|it| it.launch.owner.collector().is_some());
        let oldest_unanswered =
            wanted.filter(|it| it.is_unanswered()).map(|it| it.launch.at_ns).min();
        let evict_until_ns = self.eviction_time();
        let mut review = Review::default();
        let over = self.pending.extract_if(|_, pending| {
            let at_ns = pending.launch.at_ns;
            let (age_ns, is_evicted) =
                (now_ns.saturating_sub(at_ns), Some(at_ns) <= evict_until_ns);
            let Some(collector) = pending.launch.owner.collector() else {
                return is_evicted
                    || age_ns > if pending.has_record { QUIET_NS } else { UNWANTED_NS };
            };
            // A call that may have queued work cannot be answered before the work ahead of it.
            if !pending.has_record && oldest_unanswered.is_some_and(|oldest| oldest <= at_ns) {
                pending.quiet_since_ns = now_ns;
            }
            let flush =
                flush.filter(|it| std::ptr::eq(it.collector, &**collector) && at_ns <= it.until_ns);
            let quiet_ns = if flush.is_some() { FLUSH_QUIET_NS } else { QUIET_NS };
            let is_over = is_evicted
                || flush.is_some_and(|flush| flush.gives_up)
                || age_ns > collector.hold_limit_ns
                || !pending.is_unanswered()
                    && now_ns.saturating_sub(pending.quiet_since_ns) > quiet_ns;
            if !is_over {
                review.oldest_ns = Some(review.oldest_ns.map_or(at_ns, |oldest| oldest.min(at_ns)));
                review.awaited += u64::from(flush.is_some());
            }
            is_over
        });
        let mut over: Vec<(u64, Pending)> = over.collect();
        over.sort_unstable_by_key(|(_, pending)| pending.launch.at_ns);
        over.into_iter().for_each(|(id, pending)| self.release(id, pending));
        if self.pending.capacity() > 16 * self.pending.len().max(1024) {
            // A review takes time in proportion to the capacity.
            self.pending.shrink_to(4 * self.pending.len().max(1024));
        }
        review
    }

    /// Launches up to this time must go, to leave a quarter of the room free.
    fn eviction_time(&self) -> Option<u64> {
        self.is_overfull().then(|| {
            let mut times: Vec<u64> = self.pending.values().map(|it| it.launch.at_ns).collect();
            let last = times.len() - MAX_PENDING / 4 * 3;
            *times.select_nth_unstable(last).1
        })
    }

    fn release(&mut self, id: u64, pending: Pending) {
        let is_unanswered = pending.is_unanswered();
        let Launched { at_ns, owner, thread, .. } = pending.launch;
        let tallies = owner.scope().into_iter().flat_map(|scope| scope.tallies());
        if let Some(collector) = owner.collector().filter(|_| is_unanswered) {
            lock(&collector.books)
                .count(at_ns, |stats| stats.pending = stats.pending.saturating_sub(1));
            owner.scope().into_iter().for_each(|scope| scope.count_unanswered());
        }
        if self.release_order.len() == MAX_RELEASED {
            self.release_order.pop_front().and_then(|oldest| self.released.remove(&oldest));
        }
        self.release_order.push_back(id);
        let released = Released {
            collector: owner.collector().cloned(),
            path: owner.scope().map(|scope| Arc::clone(&scope.path)),
            tallies: tallies.map(Arc::downgrade).collect(),
            thread,
            at_ns,
            is_unanswered,
            is_counted: pending.is_counted,
        };
        self.released.insert(id, released);
    }

    /// Stops keeping a finished collector alive.
    pub(super) fn forget(&mut self, collector: &Collector) {
        for released in self.released.values_mut() {
            if released.collector.take_if(|other| std::ptr::eq(&**other, collector)).is_some() {
                (released.path, released.tallies) = (None, Vec::new());
            }
        }
    }
}
