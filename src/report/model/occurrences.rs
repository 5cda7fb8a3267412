//! How a span path's occurrences vary, and the slowest of them.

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
    /// The five slowest, by the longer of their GPU and CPU times, slowest first. The one with the
    /// most GPU time and the one with the most CPU time are always among them.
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
