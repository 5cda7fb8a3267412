//! One span path's row.

use std::collections::BTreeMap;

use super::host::{Call, Holding};
use super::occurrences::Occurrences;
use super::operation::{Counter, Operation};
use super::totals::Totals;

/// What the tables and the flame graph call the work outside all spans.
pub(crate) const UNATTRIBUTED: &str = "(unattributed)";

/// The GPU work of all spans with one path.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Span {
    /// The spans' names, outermost first. A last name of `(other)` stands for all the paths that
    /// came after the limit of 4,096.
    pub path: Vec<String>,
    /// The ended entries during which GPU work was launched, in the span or inside it.
    /// Each poll of a future is an entry.
    pub entries: u64,
    /// The time that threads spent in those entries, waiting included.
    pub cpu_ns: u64,
    /// The part of `total.gpu_ns` that was launched in no span inside this one.
    pub own_gpu_ns: u64,
    /// The work launched in the span or inside it.
    pub total: Totals,
    /// In a merged report, the process in which the span took the most GPU time.
    pub slowest: Option<Slowest>,
    /// The span's own work by name, heaviest first.
    pub operations: Vec<Operation>,
    /// GPU idle time during which the thread that launched next was in this span, and in none
    /// inside it. The time from that launch to its start counts for the span that launched.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub stalled_ns: Option<u64>,
    /// The idle gaps in which it had a part.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) stalls: u64,
    /// The gaps in which its part before the launch was at least [`Span::LONG_STALL_NS`].
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) long_stalls: u64,
    /// The sum of those parts.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) long_stalled_ns: u64,
    /// When the first of its own operations, host calls and idle gaps began, and the last ended,
    /// since the report's start. Both are 0 if it has none.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) first_ns: u64,
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) last_ns: u64,
    /// Its own blocking calls, allocations and frees by name, longest first.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub calls: Vec<Call>,
    /// The device memory that it allocated itself and that is still held, if there is any.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) holding: Option<Holding>,
    /// Its own replayed graphs' work, by the spans that were entered inside the capture. Each is
    /// followed by those inside it, heaviest first.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub captured: Vec<Captured>,
    /// Its ended occurrences. In a path with GPU work, those that launched nothing do not count.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub occurrences: Option<Occurrences>,
    /// The sums of its fields that `with_quantities` names.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "BTreeMap::is_empty"))]
    pub quantities: BTreeMap<String, f64>,
    /// Hardware counters, over its own kernels and those inside it, by name.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub counters: Vec<Counter>,
    /// In a merged report, its time in each process that has it, in the processes' order. Of more
    /// than [`ProcessTime::MAX`], those with the most computation or stalls are kept, and the first.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(crate) gpu_ns_by_process: Vec<ProcessTime>,
}

/// The process in which a span took the most GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Slowest {
    /// Its place in [`Report::processes`](crate::activity::Report::processes).
    pub process: usize,
    /// The span's `total.gpu_ns` in that process.
    pub gpu_ns: u64,
}

/// A span's time in one process of a merged report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ProcessTime {
    /// Its place in the report's `processes`.
    pub(crate) process: usize,
    pub(crate) gpu_ns: u64,
    /// The part of `gpu_ns` in collectives, where the quicker ranks wait for the slower.
    pub(crate) communication_ns: u64,
    /// The span's own.
    pub(crate) stalled_ns: u64,
    /// 0 if they are not known.
    pub(crate) occurrences: u64,
}

impl ProcessTime {
    pub(crate) const MAX: usize = 32;
}

/// The replayed work that was captured into a graph inside one span path.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Captured {
    /// The names of the spans that were entered inside the capture, outermost first.
    pub path: Vec<String>,
    /// The work captured in the span or inside it.
    pub total: Totals,
    /// Its own work by name, heaviest first. The replaying span's `operations` have it too.
    pub operations: Vec<Operation>,
}

impl Span {
    /// Far more than a launch takes, so a stall of this length is the thread's own work or wait.
    pub(crate) const LONG_STALL_NS: u64 = 1_000_000;

    /// The last name of the path, or `(unattributed)`.
    pub fn name(&self) -> &str {
        self.path.last().map_or(UNATTRIBUTED, String::as_str)
    }

    /// Makes `first_ns` and `last_ns` cover a time. One that ends at 0 is none.
    pub(crate) fn cover(&mut self, first_ns: u64, last_ns: u64) {
        if last_ns > 0 {
            self.first_ns = if self.last_ns == 0 { first_ns } else { self.first_ns.min(first_ns) };
            self.last_ns = self.last_ns.max(last_ns);
        }
    }

    /// The names of the path joined by `/`, or `(unattributed)`.
    pub(crate) fn full_name(&self) -> String {
        if self.path.is_empty() { UNATTRIBUTED.into() } else { self.path.join("/") }
    }
}
