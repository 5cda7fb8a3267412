//! Histograms of durations, small enough to keep one for each kernel of each span.
//!
//! An HDR histogram takes 14 to 58 KiB, and a kernel's durations fall in few of its buckets. So
//! only the buckets in use are kept, and they are poured into a whole histogram to be read.

use hdrhistogram::Histogram;

/// The buckets in use, as (middle value, count), in order.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Durations(Vec<(u64, u64)>);

impl Durations {
    /// Adds another's counts.
    pub(super) fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
        self.0.sort();
        self.0.dedup_by(|later, kept| {
            let same = later.0 == kept.0;
            if same {
                kept.1 = kept.1.saturating_add(later.1);
            }
            same
        });
    }

    #[cfg(feature = "json")]
    pub(crate) fn count(&self) -> u128 {
        self.0.iter().map(|&(_, count)| u128::from(count)).sum()
    }
}

/// Records into many [`Durations`], which share one limit.
#[derive(Clone)]
pub(super) struct HistogramPool {
    scale: Option<Histogram<u64>>,
    spare_buckets: usize,
    /// The durations that were put in a neighbouring bucket for want of room.
    pub(super) rounded: u64,
}

impl HistogramPool {
    pub(super) fn new(most_buckets: usize) -> Self {
        Self { scale: histogram(), spare_buckets: most_buckets, rounded: 0 }
    }

    #[inline]
    pub(super) fn record(&mut self, Durations(buckets): &mut Durations, ns: u64) {
        let middle = self.scale.as_ref().map_or(ns, |scale| scale.median_equivalent(ns));
        match buckets.binary_search_by_key(&middle, |bucket| bucket.0) {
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
    }
}

/// Reads percentiles from any number of [`Durations`].
pub(super) struct Percentiles(Option<Histogram<u64>>);

impl Percentiles {
    pub(super) fn new() -> Self {
        Self(histogram())
    }

    pub(super) fn of(&mut self, durations: &Durations, quantiles: [f64; 2]) -> [u64; 2] {
        // The histogram's own sums are unchecked, and a loaded file can hold any number.
        const LIMIT: u64 = 1 << 62;
        let Some(histogram) = &mut self.0 else { return [0; 2] };
        histogram.reset();
        for &(ns, count) in &durations.0 {
            // It grows to fit, so this cannot fail.
            let _ = histogram.record_n(ns.min(LIMIT), count.min(LIMIT - histogram.len()));
        }
        quantiles.map(|quantile| histogram.median_equivalent(histogram.value_at_quantile(quantile)))
    }
}

/// Buckets are at most 1/128 of their value wide. Only a bad precision would give `None`.
fn histogram() -> Option<Histogram<u64>> {
    Histogram::new(2).ok()
}
