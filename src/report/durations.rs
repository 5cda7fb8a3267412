//! Histograms of durations, small enough to keep one for each kernel of each span.
//!
//! An HDR histogram takes 14 to 58 KiB, and a kernel's durations fall in few of its buckets. So
//! only the buckets in use are kept.

use hdrhistogram::Histogram;

const GUESSES: usize = 16 * 1024;

/// The buckets in use, as (middle value, count), in order.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Durations(Vec<(u64, u64)>);

impl Durations {
    /// `count` durations of 0.
    pub(super) fn zeros(count: u64) -> Self {
        Self(vec![(0, count)])
    }

    /// Adds another's counts.
    pub(super) fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
        self.sort();
    }

    /// Puts the buckets in order, and joins equal ones.
    pub(super) fn sort(&mut self) {
        self.0.sort();
        self.0.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 = kept.1.saturating_add(later.1);
            }
            same
        });
    }

    /// Each bucket's middle value and count, shortest first.
    pub(crate) fn buckets(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub(crate) fn count(&self) -> u128 {
        self.0.iter().map(|&(_, count)| u128::from(count)).sum()
    }

    /// The first bucket by which `percent` of the durations have been counted.
    pub(crate) fn percentile(&self, percent: u128) -> u64 {
        let (wanted, mut counted) = ((self.count() * percent).div_ceil(100), 0);
        let bucket = self.0.iter().find(|&&(_, count)| {
            counted += u128::from(count);
            counted >= wanted
        });
        bucket.map_or(0, |&(ns, _)| ns)
    }
}

/// Records into many [`Durations`], which share one limit.
#[derive(Clone)]
pub(super) struct HistogramPool {
    /// Holds nothing, and only says which bucket a duration is in.
    scale: Option<Histogram<u64>>,
    /// Where buckets were last found in their lists, by bucket and list. A search would stall the CPU.
    guesses: Box<[u16; GUESSES]>,
    spare_buckets: usize,
    /// The durations that were put in a neighbouring bucket because the pool was full.
    pub(super) rounded: u64,
}

impl HistogramPool {
    pub(super) fn new(max_buckets: usize) -> Self {
        // Buckets are at most 1/128 of their value wide. Only a bad precision would give `None`.
        let scale = Histogram::new(2).ok();
        Self { scale, guesses: Box::new([0; GUESSES]), spare_buckets: max_buckets, rounded: 0 }
    }

    #[inline(always)]
    pub(super) fn record(&mut self, durations: &mut Durations, ns: u64) {
        // A bucket has the durations that share their 8 highest bits.
        let shift = (ns | 0xff).ilog2() - 7;
        let number = 128 * shift as usize + (ns >> shift) as usize;
        let slot = number.wrapping_add(durations.0.as_ptr().addr() / 16) % GUESSES;
        match durations.0.get_mut(usize::from(self.guesses[slot])) {
            Some((middle, count)) if (*middle ^ ns) >> shift == 0 => *count += 1,
            _ => self.guesses[slot] = self.record_by_search(durations, ns) as u16,
        }
    }

    /// Returns the place of the duration's bucket.
    #[inline(never)]
    pub(super) fn record_by_search(
        &mut self,
        Durations(buckets): &mut Durations,
        ns: u64,
    ) -> usize {
        let middle = self.scale.as_ref().map_or(ns, |scale| scale.median_equivalent(ns));
        let found = buckets.binary_search_by_key(&middle, |bucket| bucket.0);
        match found {
            Ok(place) => buckets[place].1 += 1,
            Err(place) if self.spare_buckets > 0 || buckets.is_empty() => {
                self.spare_buckets = self.spare_buckets.saturating_sub(1);
                buckets.insert(place, (middle, 1));
            }
            Err(place) => {
                self.rounded += 1;
                let neighbours = buckets.iter_mut().skip(place.saturating_sub(1)).take(2);
                if let Some(nearest) = neighbours.min_by_key(|bucket| bucket.0.abs_diff(ns)) {
                    nearest.1 += 1;
                }
            }
        }
        found.unwrap_or_else(|place| place)
    }
}
