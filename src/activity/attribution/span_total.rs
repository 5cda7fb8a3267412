//! The running total of one span, and the rest that is kept of it until it closes.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use tracing::Metadata;

use super::added::Added;
use super::busy::{Busy, Interval};
use super::ended::EndedOccurrence;
use super::fields::FieldValues;
use super::work::{Sums, Work};
use crate::activity::events::{Hold, OpEvent, TotalEvent};
use crate::base::sync::lock;
use crate::record::{MAX_DEPTH, RawOp, SpanPath};

pub(crate) struct SpanTotal {
    pub(crate) metadata: &'static Metadata<'static>,
    pub(super) place: OnceLock<Place>,
    /// Some of its work was collected.
    pub(super) has_launched: AtomicBool,
    /// Some of its work was not collected, or may not have been.
    pub(super) is_partial: AtomicBool,
    /// Too many spans were being held to hold this one, so it may close before its work is in.
    pub(crate) is_unheld: AtomicBool,
    pub(crate) is_closed: AtomicBool,
    /// How many scopes may still bring work.
    scopes: AtomicU32,
    /// Its busy time has a list that is worth freeing when no scope is left.
    has_long_list: AtomicBool,
    /// The time of its entries in which HIP was called.
    pub(super) cpu_ns: AtomicU64,
    added: Mutex<Added>,
    details: OnceLock<Box<Mutex<Details>>>,
}

/// Where and when a span first called HIP.
pub(super) struct Place {
    pub(super) path: Arc<SpanPath>,
    /// The span around it there.
    pub(super) outer: Option<Weak<SpanTotal>>,
    /// A window has chosen whole entries of it, and each of those is an occurrence.
    pub(super) has_chosen_entries: bool,
    pub(super) since_ns: u64,
    /// Its number among the occurrences of its path, and among all.
    pub(super) index: u64,
    pub(super) serial: u64,
}

/// What few spans have.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) fields: FieldValues,
    /// The spans that it follows from, which share its GPU time.
    pub(crate) requests: Vec<Request>,
    /// When it last got a request, or had its time shared out.
    pub(crate) batched_ns: u64,
    /// Its path going by its parents, if a batch follows from it.
    pub(super) request_path: Option<Arc<SpanPath>>,
    /// Its shares of batches, and how many of their launches are missing.
    pub(crate) shared_ns: Option<u64>,
    pub(crate) shares_missing: i64,
    pub(crate) shared_estimates: u64,
    /// From when it was made until it was last left, if its events depend on its being slow.
    pub(crate) lifetime: (u64, u64),
    /// The events that wait for that, and how many there was no room for.
    pub(crate) deferred: Vec<OpEvent>,
    pub(crate) not_deferred: u64,
}

pub(crate) struct Request {
    /// The span and its parents, innermost first.
    pub(crate) totals: Vec<Arc<SpanTotal>>,
    pub(crate) since_ns: u64,
    pub(crate) weight: Option<f64>,
    /// Keeps it open until its share is known.
    pub(super) hold: Option<Hold>,
}

impl SpanTotal {
    pub(super) fn new(metadata: &'static Metadata<'static>, is_partial: bool) -> Arc<Self> {
        Arc::new(Self {
            metadata,
            place: OnceLock::new(),
            has_launched: AtomicBool::new(false),
            is_partial: AtomicBool::new(is_partial),
            is_unheld: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            scopes: AtomicU32::new(0),
            has_long_list: AtomicBool::new(false),
            cpu_ns: AtomicU64::new(0),
            added: Mutex::default(),
            details: OnceLock::new(),
        })
    }

    pub(crate) fn details(&self) -> Option<MutexGuard<'_, Details>> {
        self.details.get().map(|details| lock(details))
    }

    pub(crate) fn details_or_default(&self) -> MutexGuard<'_, Details> {
        lock(self.details.get_or_init(Box::default))
    }

    /// No later work is expected to start before `watermark_ns`.
    #[inline]
    pub(crate) fn add(&self, work: &Work, watermark_ns: u64) {
        let added = &mut *lock(&self.added);
        let (sums, busy) = added.expand();
        sums.add(&work.sums);
        self.add_busy(sums, busy, &work.intervals, watermark_ns);
    }

    /// The same for one operation.
    #[inline(always)]
    pub(super) fn add_op(&self, raw: &RawOp, watermark_ns: u64) {
        let added = &mut *lock(&self.added);
        if !added.keep_if_first(raw) {
            self.add_later_op(added, raw, watermark_ns);
        }
    }

    #[inline(never)]
    fn add_later_op(&self, added: &mut Added, raw: &RawOp, watermark_ns: u64) {
        let (sums, busy) = added.expand();
        if let Some(interval) = sums.add_op(raw, &mut 0) {
            self.add_busy(sums, busy, &[interval], watermark_ns);
        }
    }

    #[inline(always)]
    fn add_busy(&self, sums: &mut Sums, busy: &mut Busy, new: &[Interval], watermark_ns: u64) {
        // Nothing is made of such a span's total, and an unanswered launch may keep it for long.
        if self.is_unheld.load(Relaxed) {
            return sums.forget_names();
        }
        busy.add(new, watermark_ns);
        if busy.has_long_list() {
            self.has_long_list.store(true, Relaxed);
        }
    }

    pub(super) fn add_scope(&self) {
        self.scopes.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn remove_scope(&self) {
        let is_last = self.scopes.fetch_sub(1, AcqRel) == 1;
        if is_last && self.has_long_list.load(Relaxed) {
            self.free_long_list();
        }
    }

    #[inline(never)]
    fn free_long_list(&self) {
        lock(&self.added).with_sums(|_, busy| {
            // A scope that is added from now on brings its work after this lock.
            if !self.has_scopes() {
                busy.sum_all();
                self.has_long_list.store(false, Relaxed);
            }
        });
    }

    pub(super) fn has_scopes(&self) -> bool {
        self.scopes.load(Acquire) > 0
    }

    /// The innermost path around this span whose row in the report lacks work.
    ///
    /// A row lacks none if a span around it was collected whole. So a span that is made once and
    /// entered in every step has a partial total, but whole rows under the sampled steps.
    pub(crate) fn partial_path(self: &Arc<Self>) -> Option<Arc<SpanPath>> {
        let outer_of = |it: &Arc<Self>| it.place.get()?.outer.as_ref()?.upgrade();
        let chain = std::iter::successors(Some(Arc::clone(self)), outer_of);
        chain.take(MAX_DEPTH).fold(None, |innermost, span| {
            let Place { path, outer, has_chosen_entries, .. } = span.place.get()?;
            let has_outer = outer.as_ref().is_none_or(|outer| outer.strong_count() > 0);
            let is_partial = span.is_partial.load(Relaxed) && !has_chosen_entries && has_outer;
            let own = || span.has_launched.load(Relaxed).then(|| Arc::clone(path));
            is_partial.then(|| innermost.or_else(own))?
        })
    }

    /// `None` if the span had no GPU work after all, and no share of any.
    pub(crate) fn event(&self) -> Option<TotalEvent> {
        let (request_path, shared_ns, shares_missing, shared_estimates) =
            self.details().map_or_else(Default::default, |it| {
                (it.request_path.clone(), it.shared_ns, it.shares_missing, it.shared_estimates)
            });
        lock(&self.added).with_sums(|sums, busy| {
            let lacks_work = sums.lacks_work() || shares_missing > 0;
            if sums.ops.operations() == 0 && shared_ns.is_none() && !lacks_work {
                return None;
            }
            if sums.lacks_work() {
                sums.forget_names();
            }
            let mut ops = sums.ops;
            ops.estimates += shared_estimates;
            Some(TotalEvent {
                level: *self.metadata.level(),
                path: self.place.get().map(|place| Arc::clone(&place.path)).or(request_path)?,
                sums: ops,
                unanswered: u64::try_from(sums.unanswered).unwrap_or(0),
                busy_ns: busy.sum_all(),
                shared_ns,
                is_incomplete: lacks_work || self.is_partial.load(Relaxed),
                ops: Vec::new(),
            })
        })
    }

    pub(crate) fn last_end_ns(&self) -> u64 {
        lock(&self.added).with_sums(|sums, _| sums.last_end_ns)
    }

    pub(crate) fn serial(&self) -> u64 {
        self.place.get().map_or(0, |place| place.serial)
    }

    /// The ended span as an occurrence, if it is one and has all its work.
    pub(super) fn take_occurrence(&self) -> Option<EndedOccurrence> {
        let is_whole = self.has_launched.load(Relaxed)
            && !self.is_partial.load(Relaxed)
            && !self.is_unheld.load(Relaxed);
        let place = self.place.get().filter(|place| is_whole && !place.has_chosen_entries)?;
        let fields = self.details().map(|details| details.fields.of_occurrence().into());
        lock(&self.added).with_sums(|sums, _| {
            (sums.ops.operations() > 0 && !sums.lacks_work()).then(|| EndedOccurrence {
                path: Arc::clone(&place.path),
                since_ns: place.since_ns,
                index: place.index,
                fields,
                cpu_ns: self.cpu_ns.load(Relaxed),
                gpu_ns: sums.ops.gpu_ns,
                extent_ns: sums.last_end_ns.saturating_sub(sums.first_start_ns),
                by_name: sums.take_names(),
            })
        })
    }
}
