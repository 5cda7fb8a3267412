//! The running total of one span, from its first launch until it closes.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::Metadata;
use tracing::span::Id;

use super::busy::{Busy, Interval};
use crate::activity::events::TotalEvent;
use crate::base::sync::lock;
use crate::record::{GpuOp, RawOp, SpanPath};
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
    pub(crate) fn move_to(
        &mut self,
        spans: impl Iterator<Item = impl AsRef<SpanTotal>>,
        watermark_ns: u64,
    ) {
        if self.intervals.is_empty() && self.unanswered == 0 {
            return;
        }
        for span in spans {
            let sums = &mut *lock(&span.as_ref().sums);
            sums.totals.add(&self.totals);
            sums.unanswered += self.unanswered;
            sums.busy.add(&self.intervals, watermark_ns);
        }
        (self.totals, self.unanswered) = Default::default();
        self.intervals.clear();
    }
}

pub(crate) struct SpanTotal {
    metadata: &'static Metadata<'static>,
    /// Where the span was when it first launched.
    path: Arc<SpanPath>,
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

    /// `None` if the span had no GPU work after all.
    pub(crate) fn event(&self) -> Option<TotalEvent> {
        let Sums { totals, unanswered, busy, .. } = &mut *lock(&self.sums);
        (totals.operations() > 0 || *unanswered > 0).then(|| TotalEvent {
            level: *self.metadata.level(),
            path: Arc::clone(&self.path),
            totals: *totals,
            unanswered: u64::try_from(*unanswered).unwrap_or(0),
            busy_ns: busy.total_ns(),
        })
    }
}

const BUCKET_BITS: u32 = 12;

/// The totals of one subscriber's open spans.
pub(crate) struct SpanTotals {
    by_span: SpanMap<Option<Arc<SpanTotal>>>,
    /// How many totals hash to each bucket, so that a span with none closes without a lock.
    buckets: Box<[AtomicU32; 1 << BUCKET_BITS]>,
}

impl SpanTotals {
    pub(crate) fn new() -> Self {
        Self {
            by_span: SpanMap::default(),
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
        path: &Arc<SpanPath>,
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
            Some(total) if std::ptr::eq(total.metadata, metadata) => return Arc::clone(total),
            Some(_) => {}
            None => drop(self.bucket(id).fetch_add(1, Relaxed)),
        }
        let (path, is_unheld) = (Arc::clone(path), AtomicBool::new(false));
        Arc::clone(slot.insert(Arc::new(SpanTotal {
            metadata,
            path,
            is_unheld,
            sums: Mutex::default(),
        })))
    }

    #[inline]
    pub(crate) fn may_have(&self, id: &Id) -> bool {
        self.bucket(id).load(Relaxed) != 0
    }

    pub(crate) fn take(&self, id: &Id) -> Option<Arc<SpanTotal>> {
        let total = self.by_span.shard(id).remove(id)??;
        self.bucket(id).fetch_sub(1, Relaxed);
        Some(total)
    }
}
