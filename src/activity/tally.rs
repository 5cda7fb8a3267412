//! The running total of one span, from its first launch until it closes.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::Metadata;
use tracing::span::Id;

use super::busy::{Busy, Interval};
use super::path::Path;
use super::record::{Kind, Record};
use crate::base::sync::lock;
use crate::spans::SpanMap;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sums {
    pub(super) kernels: u64,
    pub(super) copies: u64,
    pub(super) fills: u64,
    pub(super) bytes: u64,
    pub(super) unsized_copies: u64,
    /// Signed, as a late record takes one back.
    pub(super) unanswered: i64,
    pub(super) time_ns: u64,
}

impl Sums {
    fn add(&mut self, more: Self) {
        self.kernels += more.kernels;
        self.copies += more.copies;
        self.fills += more.fills;
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.unsized_copies += more.unsized_copies;
        self.unanswered += more.unanswered;
        self.time_ns = self.time_ns.saturating_add(more.time_ns);
    }
}

/// Work that is yet to be added to the tallies of a span and of those around it.
#[derive(Default)]
pub(super) struct Work {
    pub(super) sums: Sums,
    intervals: Vec<Interval>,
}

impl Work {
    #[inline]
    pub(super) fn add(&mut self, record: &Record) {
        let sums = &mut self.sums;
        match record.kind {
            Kind::Kernel => sums.kernels += 1,
            Kind::Fill => sums.fills += 1,
            Kind::Copy => {
                sums.copies += 1;
                sums.bytes = sums.bytes.saturating_add(record.bytes.unwrap_or(0));
                sums.unsized_copies += u64::from(record.bytes.is_none());
            }
        }
        sums.time_ns = sums.time_ns.saturating_add(record.duration_ns());
        let Record { start_ns, end_ns, .. } = *record;
        let interval = Interval { device: record.device.node, start_ns, end_ns };
        if !self.intervals.last_mut().is_some_and(|last| last.absorb(interval)) {
            self.intervals.push(interval);
        }
    }

    #[inline]
    pub(super) fn add_all(&mut self, other: &Self) {
        self.sums.add(other.sums);
        self.intervals.extend_from_slice(&other.intervals);
    }

    pub(super) fn move_to(
        &mut self,
        tallies: impl Iterator<Item = impl AsRef<Tally>>,
        watermark_ns: u64,
    ) {
        let more = std::mem::take(&mut self.sums);
        if more == Sums::default() {
            return;
        }
        for tally in tallies {
            let Totals { sums, busy, .. } = &mut *lock(&tally.as_ref().totals);
            sums.add(more);
            busy.add(&self.intervals, watermark_ns);
        }
        self.intervals.clear();
    }
}

pub(super) struct Tally {
    pub(super) metadata: &'static Metadata<'static>,
    /// Where the span was when it first launched.
    path: Arc<Path>,
    /// Some launch could not keep the span open, so work may be missing at its close.
    pub(super) is_partial: AtomicBool,
    totals: Mutex<Totals>,
}

#[derive(Default)]
struct Totals {
    sums: Sums,
    busy: Busy,
    /// How many scopes may still bring work.
    scopes: u32,
}

/// The content of a `total` event.
pub(super) struct Total {
    pub(super) level: tracing::Level,
    pub(super) path: Arc<Path>,
    pub(super) sums: Sums,
    pub(super) busy_ns: Option<u64>,
}

impl Tally {
    pub(super) fn add_scope(&self) {
        lock(&self.totals).scopes += 1;
    }

    pub(super) fn remove_scope(&self) {
        let totals = &mut *lock(&self.totals);
        totals.scopes -= 1;
        if totals.scopes == 0 {
            totals.busy.put_away();
        }
    }

    /// `None` if the span had no GPU work after all.
    pub(super) fn total(&self) -> Option<Total> {
        let Totals { sums, busy, .. } = &mut *lock(&self.totals);
        (*sums != Sums::default()).then(|| Total {
            level: *self.metadata.level(),
            path: Arc::clone(&self.path),
            sums: *sums,
            busy_ns: busy.total_ns(),
        })
    }
}

const BUCKET_BITS: u32 = 12;

/// The tallies of one subscriber's open spans.
pub(super) struct Tallies {
    by_span: SpanMap<Option<Arc<Tally>>>,
    /// How many tallies hash to each bucket, so that a span with none closes without a lock.
    buckets: Box<[AtomicU32; 1 << BUCKET_BITS]>,
}

impl Tallies {
    pub(super) fn new() -> Self {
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

    pub(super) fn of(
        &self,
        id: &Id,
        metadata: &'static Metadata<'static>,
        path: &Arc<Path>,
        exists: impl Fn(&Id) -> bool,
    ) -> Arc<Tally> {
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
            Some(tally) if std::ptr::eq(tally.metadata, metadata) => return Arc::clone(tally),
            Some(_) => {}
            None => drop(self.bucket(id).fetch_add(1, Relaxed)),
        }
        let (path, is_partial) = (Arc::clone(path), AtomicBool::new(false));
        Arc::clone(slot.insert(Arc::new(Tally {
            metadata,
            path,
            is_partial,
            totals: Mutex::default(),
        })))
    }

    #[inline]
    pub(super) fn may_have(&self, id: &Id) -> bool {
        self.bucket(id).load(Relaxed) != 0
    }

    pub(super) fn take(&self, id: &Id) -> Option<Arc<Tally>> {
        let tally = self.by_span.shard(id).remove(id)??;
        self.bucket(id).fetch_sub(1, Relaxed);
        Some(tally)
    }
}
