//! Joins what has arrived, round by round, and releases the launches that have waited too long.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::collector::Collector;
use super::inbox::{Finished, Inbox, Taken};
use super::join_batch::{Buffers, JoinBatch};
use super::pending::{Flush, PendingLaunches, Review};
use super::positions::Positions;
use crate::base::sync::lock;
use crate::record::{Gap, Record};

/// Reviews walk all pending launches, so they are spaced out.
const REVIEW_EVERY_NS: u64 = 20_000_000;
/// Up to this many are reviewed in every round while the tracer waits to be stopped.
const MAX_QUICK_REVIEW: usize = 4096;
/// A batch gets this long to launch, whatever the hold limit.
const MIN_BATCH_HOLD_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Joiner {
    pub(super) pending: PendingLaunches,
    taken: Taken,
    buffers: Buffers,
    positions: Positions,
    reviewed_ns: u64,
    /// All work that was launched before this time is in, or is no longer waited for.
    watermark_ns: u64,
}

impl Joiner {
    /// Joins all that has arrived, and returns whether anything had. If a review of the pending
    /// launches was due, it returns that too. `now_ns` is from before this call, and `is_wanted` says
    /// whether any layer is collecting.
    pub(super) fn join(
        &mut self,
        inbox: &Inbox,
        collectors: &[Arc<Collector>],
        now_ns: u64,
        flush: Option<Flush<'_>>,
        is_wanted: bool,
    ) -> (bool, Option<Review>) {
        inbox.take(&mut self.taken);
        self.positions.add_to(collectors);
        let Self { pending, taken: Taken { finished, events, .. }, .. } = self;
        let Finished { ops, ends, lost, devices } = finished;
        let has_news = !(ops.is_empty() && ends.is_empty() && events.is_empty());
        for collector in collectors {
            let missed = collector.layer.missed_entries.each_ref();
            let [all, with_launches] = missed.map(|count| count.swap(0, Ordering::Relaxed));
            let mut totals = lock(&collector.totals);
            totals.describe(devices);
            totals.stats.lost = totals.stats.lost.saturating_add(*lost);
            totals.add(&Record::MissedEntries { all, with_launches });
            totals.add_ended(collector.layer.ended.take());
            for pause in collector.layer.pauses.take() {
                totals.add(&Record::Gap(Gap::Launched(pause)));
            }
        }
        let mut batch = JoinBatch::new(collectors, devices, &mut self.buffers, self.watermark_ns);
        batch.add_all(pending, ops, events);
        ops.clear();
        events.clear();
        for (id, end) in ends.drain(..) {
            if let Some(mut launch) = pending.take(id) {
                batch.change(&mut launch, |progress| progress.end = Some(end));
            }
        }

        let is_due = now_ns.saturating_sub(self.reviewed_ns) >= REVIEW_EVERY_NS;
        // A review also tells whether the tracer can stop. That of a short list costs little.
        let is_short = pending.held.len() <= if is_wanted { 0 } else { MAX_QUICK_REVIEW };
        if !is_due && flush.is_none() && !pending.is_overfull() && !is_short {
            batch.finish(self.watermark_ns);
            return (has_news, None);
        }
        let (review, expired) = pending.review(now_ns, flush);
        for (id, mut launch) in expired {
            batch.change(&mut launch, |progress| progress.is_held = false);
            pending.release(id, launch);
        }
        (self.reviewed_ns, self.watermark_ns) = (now_ns, review.oldest_ns.unwrap_or(now_ns));
        batch.finish(self.watermark_ns);
        for Collector { layer, totals, .. } in collectors.iter().map(|it| &**it) {
            lock(totals).settle(self.watermark_ns);
            if is_due && layer.batches.has_any() {
                let since_ns =
                    now_ns.saturating_sub(layer.options.hold_limit_ns.max(MIN_BATCH_HOLD_NS));
                layer.batches.release_unused(&layer.events, since_ns);
            }
        }
        if let Some(flush) = flush.filter(|flush| flush.is_last) {
            self.pending.forget(flush.layer);
        }
        (has_news, Some(review))
    }
}
