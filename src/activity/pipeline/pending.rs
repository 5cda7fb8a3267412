//! The launches whose work is not all in, and when each stops holding its spans open.

use std::collections::BTreeMap;

use super::host_events::Launch;
use super::launch_table::LaunchTable;
use crate::activity::attribution::{LayerState, Owner};

/// Launches that hold their spans open. Beyond this, the oldest are released.
const MAX_HELD: usize = 1 << 17;
/// Released launches whose operations would still get their path.
const MAX_RELEASED: usize = 1 << 16;
/// The hold limit of a launch that no layer collects.
const UNCOLLECTED_LIMIT_NS: u64 = 10_000_000_000;
/// A released launch keeps the tracer on until it is this old, as a stop would lose its work.
const TRACING_LIMIT_NS: u64 = 60_000_000_000;

/// A flush of the launches that one layer saw up to a time.
#[derive(Clone, Copy)]
pub(super) struct Flush<'a> {
    pub(super) layer: &'a LayerState,
    pub(super) until_ns: u64,
    /// The layer's guard is gone, so its launches are released and forgotten.
    pub(super) is_last: bool,
}

/// The state of the pending launches.
#[derive(Clone, Copy, Default)]
pub(super) struct Review {
    /// When the oldest held launch was made.
    pub(super) oldest_ns: Option<u64>,
    /// Whether a layer collects any of the held launches.
    pub(super) has_collected: bool,
    /// How many of the flush's launches are unanswered and held.
    pub(super) awaited: u64,
}

#[derive(Default)]
pub(super) struct PendingLaunches {
    pub(super) held: LaunchTable<Launch>,
    /// A source's ids rise, so its oldest launch comes first.
    pub(super) released: BTreeMap<u64, Launch>,
}

impl Flush<'_> {
    fn covers(&self, layer: &LayerState, at_ns: u64) -> bool {
        self.layer.key == layer.key && at_ns <= self.until_ns
    }
}

impl PendingLaunches {
    #[inline(always)]
    pub(super) fn take(&mut self, id: u64) -> Option<Launch> {
        let held = if self.held.len() > 0 { self.held.remove(id) } else { None };
        if held.is_some() || self.released.is_empty() { held } else { self.released.remove(&id) }
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.held.len() > MAX_HELD
    }

    /// Takes out the launches that are too old or too many, for [`Self::release`].
    pub(super) fn review(
        &mut self,
        now_ns: u64,
        flush: Option<Flush<'_>>,
    ) -> (Review, Vec<(u64, Launch)>) {
        let evict_until_ns = self.eviction_time();
        let mut review = Review::default();
        let expired = self.held.take_if(|&Launch { at_ns, ref owner, progress, .. }| {
            let layer = owner.layer();
            let flush = flush.filter(|it| layer.is_some_and(|layer| it.covers(layer, at_ns)));
            let limit_ns = layer.map_or(UNCOLLECTED_LIMIT_NS, |layer| layer.options.hold_limit_ns);
            let is_expired = Some(at_ns) <= evict_until_ns
                || now_ns.saturating_sub(at_ns) > limit_ns
                || flush.is_some_and(|flush| flush.is_last);
            if !is_expired {
                review.oldest_ns = Some(review.oldest_ns.unwrap_or(at_ns).min(at_ns));
                review.has_collected |= layer.is_some();
                review.awaited += u64::from(flush.is_some() && progress.is_unanswered());
            }
            is_expired
        });
        (review, expired)
    }

    /// Launches up to this time must be released, to leave a quarter of the room free.
    fn eviction_time(&self) -> Option<u64> {
        self.is_overfull().then(|| {
            let mut times: Vec<u64> = self.held.values().map(|launch| launch.at_ns).collect();
            let last = times.len() - MAX_HELD / 4 * 3;
            *times.select_nth_unstable(last).1
        })
    }

    /// Lets the launch's spans close. Those that stay open for other reasons still get its work.
    pub(super) fn release(&mut self, id: u64, mut launch: Launch) {
        if let Owner::Span(scope) = &mut launch.owner {
            *scope = scope.without_holds();
        }
        self.released.insert(id, launch);
        if self.released.len() > MAX_RELEASED {
            self.released.pop_first();
        }
    }

    /// The times of the unanswered released launches: those of `flush`, or else those of any layer.
    pub(super) fn unanswered_released(
        &self,
        flush: Option<Flush<'_>>,
    ) -> impl Iterator<Item = u64> {
        self.released.values().filter_map(move |Launch { owner, at_ns, progress, .. }| {
            let layer = owner.layer().filter(|_| progress.is_unanswered())?;
            flush.is_none_or(|flush| flush.covers(layer, *at_ns)).then_some(*at_ns)
        })
    }

    /// Whether the tracer must stay on for a released launch whose work may yet come.
    pub(super) fn expects_released(&self, now_ns: u64) -> bool {
        self.unanswered_released(None).any(|at_ns| now_ns.saturating_sub(at_ns) < TRACING_LIMIT_NS)
    }

    /// Stops keeping a finished layer alive.
    pub(super) fn forget(&mut self, layer: &LayerState) {
        for Launch { owner, .. } in self.released.values_mut() {
            if owner.layer().is_some_and(|other| other.key == layer.key) {
                *owner = Owner::Nobody;
            }
        }
    }
}
