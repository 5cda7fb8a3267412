//! A span's GPU time with overlap counted once, from intervals that come in any order.

use smallvec::SmallVec;

/// Intervals kept in case a later one overlaps them. Beyond this, the older half is summed for good.
const MAX_OPEN: usize = 1 << 16;
const FIRST_COMPACTION: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Interval {
    pub(super) device: u32,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
}

impl Interval {
    /// Grows to cover `next` if that begins inside it.
    #[inline]
    pub(super) fn absorb(&mut self, next: Self) -> bool {
        let touches =
            self.device == next.device && (self.start_ns..=self.end_ns).contains(&next.start_ns);
        if touches {
            self.end_ns = self.end_ns.max(next.end_ns);
        }
        touches
    }
}

#[derive(Default)]
pub(super) struct Busy {
    open: SmallVec<[Interval; 1]>,
    compact_at: usize,
    summed: Summed,
    is_inexact: bool,
}

/// The intervals that are no longer kept.
#[derive(Default)]
struct Summed {
    ns: u64,
    /// Per device, where they end.
    until: SmallVec<[(u32, u64); 1]>,
}

/// Mostly one queue has run them, one after the other.
fn follow_each_other(intervals: &[Interval]) -> bool {
    intervals.is_sorted_by(|a, b| a.device == b.device && a.end_ns <= b.start_ns)
}

impl Summed {
    /// Adds those of some intervals that end by `limit_ns`, and returns how many. They must be of
    /// one device, in order, and not overlap.
    fn add(&mut self, intervals: &[Interval], limit_ns: u64) -> usize {
        let ready = &intervals[..intervals.partition_point(|it| it.end_ns <= limit_ns)];
        let Some(&Interval { device, end_ns, .. }) = ready.last() else { return 0 };
        self.ns = self.ns.saturating_add(ready.iter().map(|it| it.end_ns - it.start_ns).sum());
        match self.until.iter_mut().find(|(other, _)| *other == device) {
            Some((_, until)) => *until = end_ns.max(*until),
            None => self.until.push((device, end_ns)),
        }
        ready.len()
    }
}

impl Busy {
    /// Intervals that end before `watermark_ns` are summed for good: none is expected to start earlier.
    #[inline(always)]
    pub(super) fn add(&mut self, intervals: &[Interval], watermark_ns: u64) {
        for &(device, until) in &self.summed.until {
            self.is_inexact |=
                intervals.iter().any(|new| new.device == device && new.start_ns < until);
        }
        match intervals {
            &[only] => self.open.push(only),
            _ => self.add_many(intervals, watermark_ns),
        }
        if self.open.len() >= self.compact_at.max(FIRST_COMPACTION) {
            self.compact(watermark_ns);
        }
    }

    fn add_many(&mut self, intervals: &[Interval], watermark_ns: u64) {
        let may_sum = intervals.len() >= FIRST_COMPACTION
            && self.open.is_empty()
            && follow_each_other(intervals);
        let summed = if may_sum { self.summed.add(intervals, watermark_ns) } else { 0 };
        self.open.extend_from_slice(&intervals[summed..]);
    }

    #[cold]
    fn compact(&mut self, watermark_ns: u64) {
        // Mostly they are in order, and then none is ready if the first is not.
        if self.open.len() > MAX_OPEN || self.open[0].end_ns <= watermark_ns {
            self.sum_until(watermark_ns);
        }
        if self.open.len() > MAX_OPEN {
            let mut ends: Vec<u64> = self.open.iter().map(|interval| interval.end_ns).collect();
            let middle = ends.len() / 2;
            self.sum_until(*ends.select_nth_unstable(middle).1);
        }
        self.compact_at = 2 * self.open.len();
    }

    #[inline]
    pub(super) fn has_long_list(&self) -> bool {
        self.open.capacity() > 8
    }

    /// Sums all intervals for good, and frees their list. The result is `None` if one came too late
    /// to be compared with those before it.
    pub(super) fn sum_all(&mut self) -> Option<u64> {
        self.sum_until(u64::MAX);
        (self.open, self.compact_at) = (SmallVec::new(), 0);
        (!self.is_inexact).then_some(self.summed.ns)
    }

    fn sum_until(&mut self, limit_ns: u64) {
        if follow_each_other(&self.open) {
            let count = self.summed.add(&self.open, limit_ns);
            return drop(self.open.drain(..count));
        }
        self.open.sort_unstable_by_key(|it| (it.device, it.start_ns));
        self.open.dedup_by(|next, joined| joined.absorb(*next));
        for on_device in self.open.chunk_by(|a, b| a.device == b.device) {
            self.summed.add(on_device, limit_ns);
        }
        self.open.retain(|it| it.end_ns > limit_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(device: u32, start_ns: u64, end_ns: u64) -> Interval {
        Interval { device, start_ns, end_ns }
    }

    #[test]
    fn equals_the_count_of_covered_instants() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..100 {
            let (mut busy, mut covered) = (Busy::default(), std::collections::HashSet::new());
            let mut watermark = 0;
            for _ in 0..random.usize(..600) {
                watermark += random.u64(..12);
                let (device, start) = (random.u32(..2), watermark + random.u64(..300));
                let end = start + random.u64(..15);
                covered.extend((start..end).map(|instant| (device, instant)));
                busy.add(&[interval(device, start, end)], watermark);
            }
            assert_eq!(busy.sum_all(), Some(covered.len() as u64));
        }
    }

    #[test]
    fn a_long_run_is_kept_only_as_far_as_later_work_may_overlap_it() {
        let mut busy = Busy::default();
        busy.add(&Vec::from_iter((0..100).map(|n| interval(0, n * 10, n * 10 + 3))), 900);
        assert_eq!(busy.open.len(), 10);
        busy.add(&[interval(0, 901, 915)], 900);
        assert_eq!(busy.sum_all(), Some(300 - 6 + 15));
    }

    #[test]
    fn stays_bounded_and_admits_when_it_cannot_know() {
        let mut busy = Busy::default();
        (0..500_000).for_each(|n| busy.add(&[interval(0, n * 10, n * 10 + 3)], 0));
        assert!(busy.open.len() <= 2 * MAX_OPEN);
        assert_eq!(busy.sum_all(), Some(1_500_000));
        busy.add(&[interval(0, 1, 5)], 0);
        assert_eq!(busy.sum_all(), None);
    }
}
