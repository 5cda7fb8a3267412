//! Finds the totals of one subscriber's open spans by their ids.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

use tracing::Metadata;
use tracing::span::Id;

use super::partial_marks::PartialMarks;
use super::span_total::SpanTotal;
use crate::spans::SpanMap;

const BUCKET_BITS: u32 = 12;

pub(crate) struct SpanTable {
    by_span: SpanMap<Option<Slot>>,
    /// Whether any span was ever partial. Most programs collect all the time.
    has_partial: AtomicBool,
    /// How many slots hash to each bucket, so that a span with none closes without a lock.
    buckets: Box<[AtomicU32; 1 << BUCKET_BITS]>,
    marks: PartialMarks,
}

enum Slot {
    /// The span has no work yet, but was entered while collection was off.
    Partial,
    Total(Arc<SpanTotal>),
}

impl SpanTable {
    pub(crate) fn new() -> Self {
        Self {
            by_span: SpanMap::default(),
            has_partial: AtomicBool::new(false),
            buckets: Box::new([const { AtomicU32::new(0) }; 1 << BUCKET_BITS]),
            marks: PartialMarks::new(),
        }
    }

    #[inline]
    fn bucket(&self, id: &Id) -> &AtomicU32 {
        &self.buckets
            [(id.into_u64().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
    }

    /// The total of the span `id`, which is made if need be. `exists` tells which spans are open.
    pub(crate) fn of(
        &self,
        id: &Id,
        metadata: &'static Metadata<'static>,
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
            None => drop(self.bucket(id).fetch_add(1, SeqCst)),
        }
        let is_partial = matches!(slot, Some(Slot::Partial)) || self.marks.has(id);
        let total = SpanTotal::new(metadata, is_partial);
        *slot = Some(Slot::Total(Arc::clone(&total)));
        total
    }

    pub(crate) fn get(&self, id: &Id) -> Option<Arc<SpanTotal>> {
        match self.may_have(id).then(|| self.by_span.shard(id))?.get(id) {
            Some(Some(Slot::Total(total))) => Some(Arc::clone(total)),
            _ => None,
        }
    }

    /// When the first entry in which the span called HIP began.
    pub(crate) fn since_ns(&self, id: &Id) -> Option<u64> {
        Some(self.get(id)?.place.get()?.since_ns)
    }

    /// Marks a span and its parents, innermost first, as having work that may not have been
    /// collected. Returns the innermost total that has called HIP and was whole until now.
    pub(crate) fn mark_partial(&self, spans: impl Iterator<Item = Id>) -> Option<Arc<SpanTotal>> {
        self.has_partial.store(true, Relaxed);
        let (mut spans, mut innermost) = (spans.peekable(), None);
        let first = spans.peek()?.clone();
        for id in spans {
            match self.by_span.shard(&id).entry(&id) {
                Some(Slot::Total(total)) => {
                    let is_news =
                        !total.is_partial.swap(true, Relaxed) && total.place.get().is_some();
                    innermost = innermost.or_else(|| is_news.then(|| Arc::clone(total)));
                }
                // Its parents were marked with it.
                Some(Slot::Partial) => break,
                slot @ None => {
                    self.bucket(&id).fetch_add(1, Relaxed);
                    *slot = Some(Slot::Partial);
                }
            }
        }
        self.marks.set_in_table(&first);
        innermost
    }

    /// As [`Self::mark_partial`], where that needs no lock. Returns whether it did.
    #[inline]
    pub(super) fn mark_partial_quickly(
        &self,
        id: &Id,
        needs_parents: impl FnOnce() -> bool,
    ) -> bool {
        // A total that another thread is making either sees the mark, or is seen here.
        let mark_alone = || self.marks.add(id) && self.bucket(id).load(SeqCst) == 0;
        self.marks.is_in_table(id) || self.has_partial() && !needs_parents() && mark_alone()
    }

    /// For a span that closes.
    #[inline]
    pub(crate) fn unmark(&self, id: &Id) {
        if self.has_partial() {
            self.marks.remove(id);
        }
    }

    /// As [`Self::mark_partial`], for spans that have totals.
    pub(super) fn mark_totals_partial<'a>(&self, totals: impl Iterator<Item = &'a Arc<SpanTotal>>) {
        self.has_partial.store(true, Relaxed);
        totals.for_each(|total| total.is_partial.store(true, Relaxed));
    }

    #[inline]
    pub(crate) fn has_partial(&self) -> bool {
        self.has_partial.load(Relaxed)
    }

    #[inline]
    pub(crate) fn may_have(&self, id: &Id) -> bool {
        self.bucket(id).load(Relaxed) != 0
    }

    pub(crate) fn take(&self, id: &Id) -> Option<Arc<SpanTotal>> {
        let slot = self.may_have(id).then(|| self.by_span.shard(id))?.remove(id)??;
        self.bucket(id).fetch_sub(1, Relaxed);
        if let Slot::Total(total) = slot { Some(total) } else { None }
    }
}
