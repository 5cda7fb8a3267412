//! The running total of one span, from its first launch until it closes.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use tracing::Metadata;
use tracing::span::Id;

use super::busy::{Busy, Interval};
use crate::activity::events::TotalEvent;
use crate::base::sync::lock;
use crate::record::{GpuOp, MAX_DEPTH, RawOp, SpanPath};
use crate::report::Totals;
use crate::spans::SpanMap;

/// Work that is yet to be added to the totals of a span and of those around it.
#[derive(Default)]
pub(crate) struct Work {
    totals: Totals,
    /// Signed, as a launch that is answered late takes one back.
    pub(crate) unanswered: i64,
    intervals: Vec<Interval>,
}

impl Work {
    #[inline]
    pub(crate) fn add(&mut self, raw: &RawOp) {
        if !raw.has_good_times() {
            self.totals.incomplete = true;
            return;
        }
        self.totals.add_op(&GpuOp { raw, origin: None });
        let interval =
            Interval { device: raw.device.0, start_ns: raw.start_ns, end_ns: raw.end_ns };
        if !self.intervals.last_mut().is_some_and(|last| last.absorb(interval)) {
            self.intervals.push(interval);
        }
    }

    #[inline]
    pub(crate) fn add_all(&mut self, other: &Self) {
        self.totals.add(&other.totals);
        self.unanswered += other.unanswered;
        self.intervals.extend_from_slice(&other.intervals);
    }

    /// Adds the work to each of `spans`, and leaves this empty. No later work is expected to start
    /// before `watermark_ns`.
    pub(crate) fn move_to<'a>(
        &mut self,
        spans: impl Iterator<Item = &'a Arc<SpanTotal>>,
        watermark_ns: u64,
    ) {
        if self.intervals.is_empty() && self.unanswered == 0 && !self.totals.incomplete {
            return;
        }
        for span in spans {
            let sums = &mut *lock(&span.sums);
            sums.totals.add(&self.totals);
            sums.unanswered += self.unanswered;
            // No total is sent for such a span, and an unanswered launch may keep it for long.
            if !span.is_unheld.load(Relaxed) {
                sums.busy.add(&self.intervals, watermark_ns);
            }
        }
        (self.totals, self.unanswered) = Default::default();
        self.intervals.clear();
    }
}

pub(crate) struct SpanTotal {
    metadata: &'static Metadata<'static>,
    /// Where the span was when it first launched.
    path: Arc<SpanPath>,
    /// The span around it there.
    outer: Option<Weak<SpanTotal>>,
    /// A window has chosen whole entries of it.
    has_chosen_entries: bool,
    /// Some of its work was collected.
    pub(super) has_launched: AtomicBool,
    /// Some of its work was not collected, or may not have been.
    is_partial: AtomicBool,
    /// Too many spans were being held to hold this one, so it may close before its work is in.
    pub(crate) is_unheld: AtomicBool,
    sums: Mutex<Sums>,
}

#[derive(Default)]
struct Sums {
    totals: Totals,
    unanswered: i64,
    busy: Busy,
    /// How many scopes may still bring work.
    scopes: u32,
}

impl SpanTotal {
    pub(super) fn add_scope(&self) {
        lock(&self.sums).scopes += 1;
    }

    pub(super) fn remove_scope(&self) {
        let sums = &mut *lock(&self.sums);
        sums.scopes -= 1;
        if sums.scopes == 0 {
            sums.busy.compact();
        }
    }

    /// The innermost path around this span whose row in the report lacks work.
    ///
    /// A row lacks none if a span around it was collected whole. So a span that is made once and
    /// entered in every step has a partial total, but whole rows under the sampled steps.
    pub(crate) fn partial_path(self: &Arc<Self>) -> Option<Arc<SpanPath>> {
        let chain =
            std::iter::successors(Some(Arc::clone(self)), |it| it.outer.as_ref()?.upgrade());
        chain.take(MAX_DEPTH).fold(None, |innermost, span| {
            let has_outer = span.outer.as_ref().is_none_or(|outer| outer.strong_count() > 0);
            let is_partial = span.is_partial.load(Relaxed) && !span.has_chosen_entries && has_outer;
            let own = || span.has_launched.load(Relaxed).then(|| Arc::clone(&span.path));
            is_partial.then(|| innermost.or_else(own))?
        })
    }

    /// `None` if the span had no GPU work after all.
    pub(crate) fn event(&self) -> Option<TotalEvent> {
        let Sums { totals, unanswered, busy, .. } = &mut *lock(&self.sums);
        let is_missing_work = totals.incomplete || *unanswered > 0;
        let incomplete = is_missing_work || self.is_partial.load(Relaxed);
        (totals.operations() > 0 || is_missing_work).then(|| TotalEvent {
            level: *self.metadata.level(),
            path: Arc::clone(&self.path),
            totals: Totals { incomplete, ..*totals },
            unanswered: u64::try_from(*unanswered).unwrap_or(0),
            busy_ns: busy.total_ns(),
        })
    }
}

const BUCKET_BITS: u32 = 12;

/// The totals of one subscriber's open spans.
pub(crate) struct SpanTotals {
    by_span: SpanMap<Option<Slot>>,
    /// Whether any span was ever partial. Most programs collect all the time.
    has_partial: AtomicBool,
    /// How many totals hash to each bucket, so that a span with none closes without a lock.
    buckets: Box<[AtomicU32; 1 << BUCKET_BITS]>,
}

enum Slot {
    /// The span has no work yet, but was entered while collection was off.
    Partial,
    Total(Arc<SpanTotal>),
}

impl SpanTotals {
    pub(crate) fn new() -> Self {
        Self {
            by_span: SpanMap::default(),
            has_partial: AtomicBool::new(false),
            buckets: Box::new([const { AtomicU32::new(0) }; 1 << BUCKET_BITS]),
        }
    }

    #[inline]
    fn bucket(&self, id: &Id) -> &AtomicU32 {
        &self.buckets
            [(id.into_u64().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
    }

    /// The total of the span `id`, which is made if need be. `exists` tells which spans are open.
    pub(super) fn of(
        &self,
        id: &Id,
        metadata: &'static Metadata<'static>,
        (path, outer): (&Arc<SpanPath>, Option<&Arc<SpanTotal>>),
        has_chosen_entries: bool,
        exists: impl Fn(&Id) -> bool,
    ) -> Arc<SpanTotal> {
        let mut shard = self.by_span.shard(id);
        // A filter on the layer can hide the close of a parent that led a path.
        shard.sweep_now_and_then(|other| {
            exists(other) || {
                self.bucket(other).fetch_sub(1, Relaxed);
                false
            }
        });
        let slot = shard.entry(id);
        match slot {
            Some(Slot::Total(it)) if std::ptr::eq(it.metadata, metadata) => return Arc::clone(it),
            Some(_) => {}
            None => drop(self.bucket(id).fetch_add(1, Relaxed)),
        }
        let total = Arc::new(SpanTotal {
            metadata,
            path: Arc::clone(path),
            outer: outer.map(Arc::downgrade),
            has_chosen_entries,
            is_partial: AtomicBool::new(matches!(slot, Some(Slot::Partial))),
            has_launched: AtomicBool::new(false),
            is_unheld: AtomicBool::new(false),
            sums: Mutex::default(),
        });
        *slot = Some(Slot::Total(Arc::clone(&total)));
        total
    }

    /// Marks a span and its parents, innermost first, as having work that may not have been
    /// collected. Returns the innermost total that was whole until now.
    pub(crate) fn mark_partial(&self, spans: impl Iterator<Item = Id>) -> Option<Arc<SpanTotal>> {
        self.has_partial.store(true, Relaxed);
        let mut innermost = None;
        for id in spans {
            match self.by_span.shard(&id).entry(&id) {
                Some(Slot::Total(total)) if !total.is_partial.swap(true, Relaxed) => {
                    innermost.get_or_insert_with(|| Arc::clone(total));
                }
                // Its parents were marked with it.
                Some(_) => break,
                slot @ None => {
                    self.bucket(&id).fetch_add(1, Relaxed);
                    *slot = Some(Slot::Partial);
                }
            }
        }
        innermost
    }

    /// As [`Self::mark_partial`], for spans that have totals.
    pub(super) fn mark_totals_partial<'a>(&self, totals: impl Iterator<Item = &'a Arc<SpanTotal>>) {
        self.has_partial.store(true, Relaxed);
        totals.for_each(|total| total.is_partial.store(true, Relaxed));
    }

    pub(crate) fn has_partial(&self) -> bool {
        self.has_partial.load(Relaxed)
    }

    #[inline]
    pub(crate) fn may_have(&self, id: &Id) -> bool {
        self.bucket(id).load(Relaxed) != 0
    }

    pub(crate) fn take(&self, id: &Id) -> Option<Arc<SpanTotal>> {
        let slot = self.by_span.shard(id).remove(id)??;
        self.bucket(id).fetch_sub(1, Relaxed);
        if let Slot::Total(total) = slot { Some(total) } else { None }
    }
}
