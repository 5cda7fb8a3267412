//! A span's GPU time with overlap counted once, from intervals that come in any order.

use std::ops::Range;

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
    summed_ns: u64,
    /// Per device, where the summed intervals end.
    summed_until: SmallVec<[(u32, u64); 1]>,
    is_inexact: bool,
}

impl Busy {
    /// Intervals that end before `watermark_ns` are summed for good: none is expected to start earlier.
    #[inline(always)]
    pub(super) fn add(&mut self, intervals: &[Interval], watermark_ns: u64) {
        for &(device, until) in &self.summed_until {
            self.is_inexact |=
                intervals.iter().any(|new| new.device == device && new.start_ns < until);
        }
        match intervals {
            &[only] => self.open.push(only),
            _ => self.open.extend_from_slice(intervals),
        }
        if self.open.len() >= self.compact_at.max(FIRST_COMPACTION) {
            self.compact(watermark_ns);
        }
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
        (!self.is_inexact).then_some(self.summed_ns)
    }

    fn sum_until(&mut self, limit_ns: u64) {
        // Mostly one queue has run them, one after the other.
        if self.open.is_sorted_by(|a, b| a.device == b.device && a.end_ns <= b.start_ns) {
            let count = self.sum_on_device(0..self.open.len(), limit_ns);
            return drop(self.open.drain(..count));
        }
        self.open.sort_unstable_by_key(|it| (it.device, it.start_ns));
        self.open.dedup_by(|next, joined| joined.absorb(*next));
        let mut start = 0;
        while let Some(&Interval { device, .. }) = self.open.get(start) {
            let end = self.open.partition_point(|it| it.device <= device);
            self.sum_on_device(start..end, limit_ns);
            start = end;
        }
        self.open.retain(|it| it.end_ns > limit_ns);
    }

    /// Sums those of some intervals that end by `limit_ns`, and returns how many. They must be of
    /// one device, in order, and not overlap.
    fn sum_on_device(&mut self, places: Range<usize>, limit_ns: u64) -> usize {
        let on_device = &self.open[places];
        let ready = &on_device[..on_device.partition_point(|it| it.end_ns <= limit_ns)];
        let Some(&Interval { device, end_ns, .. }) = ready.last() else { return 0 };
        let ns = ready.iter().map(|it| it.end_ns - it.start_ns).sum();
        self.summed_ns = self.summed_ns.saturating_add(ns);
        match self.summed_until.iter_mut().find(|(other, _)| *other == device) {
            Some((_, until)) => *until = end_ns.max(*until),
            None => self.summed_until.push((device, end_ns)),
        }
        ready.len()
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
    fn stays_bounded_and_admits_when_it_cannot_know() {
        let mut busy = Busy::default();
        (0..500_000).for_each(|n| busy.add(&[interval(0, n * 10, n * 10 + 3)], 0));
        assert!(busy.open.len() <= 2 * MAX_OPEN);
        assert_eq!(busy.sum_all(), Some(1_500_000));
        busy.add(&[interval(0, 1, 5)], 0);
        assert_eq!(busy.sum_all(), None);
    }
}
