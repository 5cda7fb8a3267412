//! Batches: spans that follow from requests, and keep those open until their shares are known.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use super::span_total::{Request, SpanTotal};
use crate::activity::events::{EventQueue, Hold};
use crate::base::os;
use crate::base::sync::ForkSafeMutex;

/// Later requests of one batch get no share, and their totals are marked.
const MAX_REQUESTS: usize = 1 << 14;
/// Requests that are kept open. Above this, batches with no work in flight let go of theirs, so
/// that a program that follows spans for other reasons leaves room to those with GPU work.
const MAX_HELD: usize = 1 << 14;

#[derive(Default)]
pub(crate) struct Batches {
    /// Whether there ever was one.
    has_any: AtomicBool,
    held: AtomicUsize,
    /// Those that hold requests, oldest first.
    holding: ForkSafeMutex<VecDeque<Weak<SpanTotal>>>,
}

impl Batches {
    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Gives the request a share of the work that `batch` launches from now on. `totals` are the
    /// request's and its parents'.
    pub(crate) fn add(
        &self,
        events: &EventQueue,
        batch: &Arc<SpanTotal>,
        totals: Vec<Arc<SpanTotal>>,
        hold: Option<Hold>,
    ) {
        self.has_any.store(true, Relaxed);
        let weight = totals.iter().find_map(|total| total.details()?.fields.weight);
        let mut details = batch.details_or_default();
        let is_same =
            |it: &Request| it.totals.first().map(Arc::as_ptr) == totals.first().map(Arc::as_ptr);
        let is_known = details.requests.iter().any(is_same);
        if is_known || details.requests.len() == MAX_REQUESTS {
            drop(details);
            totals.iter().filter(|_| !is_known).for_each(|it| it.is_partial.store(true, Relaxed));
            return events.release(hold);
        }
        if hold.is_none() {
            totals.iter().for_each(|total| total.is_partial.store(true, Relaxed));
        }
        let is_listed = details.requests.last().is_some_and(|last| last.hold.is_some());
        self.held.fetch_add(hold.is_some().into(), Relaxed);
        let since_ns = os::now_ns();
        details.batched_ns = since_ns;
        details.requests.push(Request { totals, since_ns, weight, hold });
        drop(details);
        if !is_listed {
            let mut holding = self.holding.lock();
            if holding.len() == holding.capacity() {
                holding.retain(|batch| batch.strong_count() > 0);
                let len = holding.len();
                holding.reserve(len.max(64));
            }
            holding.push_back(Arc::downgrade(batch));
        }
        if self.held.load(Relaxed) > MAX_HELD {
            self.release_oldest(events);
        }
    }

    /// Lets go of the requests of a batch that closes.
    pub(crate) fn close(&self, events: &EventQueue, batch: &SpanTotal) {
        self.release(events, batch);
        // They are dropped after the lock. Two spans that follow each other would never be freed.
        let _requests = batch.details().map(|mut it| std::mem::take(&mut it.requests));
    }

    /// Lets go of the requests of the batches that have done nothing since `ns`.
    pub(crate) fn release_unused(&self, events: &EventQueue, ns: u64) {
        let mut unused = Vec::new();
        self.holding.lock().retain(|batch| {
            let Some(batch) = batch.upgrade() else { return false };
            let is_used = batch.has_scopes() || batch.details_or_default().batched_ns >= ns;
            unused.extend((!is_used || ns == u64::MAX).then_some(batch));
            is_used && ns != u64::MAX
        });
        unused.iter().for_each(|batch| self.release(events, batch));
    }

    fn release_oldest(&self, events: &EventQueue) {
        let mut holding = self.holding.lock();
        // The newest is still getting its requests.
        if holding.len() < 2 {
            return;
        }
        let Some(batch) = holding.pop_front().and_then(|it| it.upgrade()) else { return };
        if batch.has_scopes() {
            return holding.push_back(Arc::downgrade(&batch));
        }
        drop(holding);
        self.release(events, &batch);
    }

    fn release(&self, events: &EventQueue, batch: &SpanTotal) {
        let Some(mut details) = batch.details() else { return };
        let holds: Vec<_> = details.requests.iter_mut().filter_map(|it| it.hold.take()).collect();
        drop(details);
        if !holds.is_empty() {
            self.held.fetch_sub(holds.len(), Relaxed);
            events.release(holds);
        }
    }
}
