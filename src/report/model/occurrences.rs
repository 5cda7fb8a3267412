//! How a span path's occurrences vary, and the slowest of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::report::durations::Durations;

/// The occurrences of one span path, each with the work of the spans inside it.
///
/// An occurrence is what a [capture window](crate::capture) counts. Percentiles are right to
/// within 1%. In a path with no GPU work, the GPU figures are 0.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Occurrences {
    /// How many have ended, with all of their work measured.
    pub count: u64,
    /// The median of one occurrence's GPU time.
    pub p50_ns: u64,
    /// Its 99th percentile.
    pub p99_ns: u64,
    /// Its maximum.
    pub max_ns: u64,
    /// Its sum.
    pub gpu_ns: u64,
    /// The sum of each one's time from its first operation's start to its last one's end.
    pub extent_ns: u64,
    /// The median of the time that threads spent in one occurrence.
    pub cpu_p50_ns: u64,
    /// Its 99th percentile.
    pub cpu_p99_ns: u64,
    /// Its maximum.
    pub cpu_max_ns: u64,
    pub(crate) histogram: Durations,
    pub(crate) cpu_histogram: Durations,
    /// The five that are furthest above the median, on the GPU or on the CPU, in order of their GPU
    /// time. The first has the most GPU time of all.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub slowest: Vec<Occurrence>,
}

/// One of a span path's slowest occurrences.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Occurrence {
    /// Its number among the occurrences, from 0.
    pub index: u64,
    /// The place of its process in [`Report::processes`](crate::activity::Report::processes).
    pub process: usize,
    /// Its fields that `with_fields` names.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "BTreeMap::is_empty"))]
    pub fields: BTreeMap<String, String>,
    /// The sum of its operations' durations.
    pub gpu_ns: u64,
    /// The time that threads spent in it, waiting included.
    pub cpu_ns: u64,
    /// The three names that took the most of its GPU time, heaviest first.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub kernels: Vec<TopKernel>,
}

/// The kernels, copies or fills of one name in one occurrence.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct TopKernel {
    /// The demangled name.
    pub name: String,
    /// How many ran.
    pub count: u64,
    /// The sum of their durations.
    pub gpu_ns: u64,
}

impl Occurrences {
    /// The length of `slowest`.
    pub(crate) const SLOWEST: usize = 5;

    /// Works out the percentiles, and chooses `slowest` from the candidates that are in it.
    pub(super) fn arrange(&mut self) {
        let percentiles = |histogram: &mut Durations, max_ns: u64| {
            histogram.sort();
            // The last bucket's middle can lie on either side of the maximum.
            let near_max_ns = max_ns - max_ns / 256;
            let found = [50, 99].map(|percent| histogram.percentile(percent));
            found.map(|ns| if ns >= near_max_ns { max_ns } else { ns })
        };
        [self.p50_ns, self.p99_ns] = percentiles(&mut self.histogram, self.max_ns);
        [self.cpu_p50_ns, self.cpu_p99_ns] = percentiles(&mut self.cpu_histogram, self.cpu_max_ns);

        let by_gpu_time = |it: &Occurrence| (Reverse((it.gpu_ns, it.cpu_ns)), it.process, it.index);
        self.slowest.sort_by_key(by_gpu_time);
        if let Some(others) = self.slowest.get_mut(1..) {
            others.sort_by_key(|it| {
                let on_gpu_ns = it.gpu_ns.saturating_sub(self.p50_ns);
                Reverse(on_gpu_ns.max(it.cpu_ns.saturating_sub(self.cpu_p50_ns)))
            });
        }
        self.slowest.truncate(Self::SLOWEST);
        self.slowest.sort_by_key(by_gpu_time);
    }
}
