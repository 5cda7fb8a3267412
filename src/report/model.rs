//! The report as a typed value.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::durations::Durations;
use super::process::Process;
use super::stats::Stats;
use crate::record::{GpuOp, OperationKind};

/// The name of the row that takes the span paths, or the operation names, beyond the limits.
pub(crate) const OTHER: &str = "(other)";

/// What the tables and the flame graph call [`Report::unattributed`].
pub(crate) const UNATTRIBUTED: &str = "(unattributed)";

/// Where the GPU time went, in one process or in several.
///
/// `Display` gives a table of at most 100 columns with the top kernels, and `{:#}` lists every
/// kernel. The table's wording may change; the fields and the JSON form are stable.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Report {
    /// The processes that it covers: one, unless it was merged.
    pub processes: Vec<Process>,
    /// The GPUs that did work.
    pub devices: Vec<Device>,
    /// All the work: that of the outermost spans, and the unattributed.
    pub total: Totals,
    /// The span paths with GPU work. Each is followed by those inside it, heaviest first.
    pub spans: Vec<Span>,
    /// Work launched outside all spans, or by no known call. Its path is empty.
    pub unattributed: Span,
    /// What became of every launch and record. Unanswered and lost work is in no total.
    pub stats: Stats,
    /// Operations whose records came too late to be placed among the others. Unless this is 0,
    /// busy times may be too low and idle times too high.
    pub late_operations: u64,
    /// Operations that came when the histograms were full, and count as the nearest known duration.
    /// Unless this is 0, percentiles may be off by more than 1%.
    pub rounded_operations: u64,
    /// Span entries that launched work and were dropped by a full queue. Unless this is 0, entries
    /// and CPU times are too low.
    #[cfg_attr(feature = "json", serde(default))]
    pub missed_entries: u64,
    /// Why no GPU work could be collected, if none could. The figures are then 0, and mean nothing.
    /// A merged report has the reason of its first such process, and the others' figures, which
    /// are all marked as incomplete.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub not_measured: Option<String>,
}

/// Sums over some GPU work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Totals {
    /// The sum of the operations' durations.
    pub gpu_ns: u64,
    /// The time that any of them ran: overlap counts once for each device and process.
    pub busy_ns: u64,
    /// The time that a device ran nothing of this process before one of them started.
    pub idle_ns: u64,
    /// Kernels run.
    pub kernels: u64,
    /// Copies made.
    pub copies: u64,
    /// Memory fills made.
    pub fills: u64,
    /// The bytes of the copies whose size is known.
    pub bytes: u64,
    /// The copies whose size is not known.
    pub unsized_copies: u64,
    /// The operations whose time of launch is known.
    pub waits: u64,
    /// The sum of their times from launch to start.
    pub wait_ns: u64,
    /// The longest of those times.
    pub max_wait_ns: u64,
    /// The operations whose start or end the tracer did not give exactly.
    #[cfg_attr(feature = "json", serde(default))]
    pub estimates: u64,
    /// Work is, or may be, missing from these sums: a launch is unanswered, an operation had
    /// impossible times, or collection was off during a part of the span.
    #[cfg_attr(feature = "json", serde(default))]
    pub incomplete: bool,
}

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
}

/// The process in which a span took the most GPU time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Slowest {
    /// Its place in [`Report::processes`].
    pub process: usize,
    /// The span's `total.gpu_ns` in that process.
    pub gpu_ns: u64,
}

/// The kernels, copies or fills of one name and one code in one span path.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Operation {
    /// What they are.
    pub kind: OperationKind,
    /// The demangled name, or `(other)` for all the names that came after the limit.
    pub name: String,
    /// Tells apart different kernels of one name. It is the same across runs and ranks.
    /// The JSON has it as 16 hexadecimal digits.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    #[cfg_attr(feature = "json", serde(with = "super::code_id"))]
    pub code_id: Option<u64>,
    /// How many ran.
    pub count: u64,
    /// The sum of their durations.
    pub gpu_ns: u64,
    /// The shortest duration.
    pub min_ns: u64,
    /// The median duration, to within 1%.
    pub p50_ns: u64,
    /// The 99th percentile of the durations, to within 1%.
    pub p99_ns: u64,
    /// The longest duration.
    pub max_ns: u64,
    /// How many of the durations are not exact.
    #[cfg_attr(feature = "json", serde(default))]
    pub estimates: u64,
    pub(crate) histogram: Durations,
}

/// One GPU, and the work that it did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Device {
    /// The machine that it is in.
    pub host: String,
    /// Its address there, such as `0000:01:00.0`.
    pub pci_address: Option<String>,
    /// The driver's node number, which names the device where the address is not known.
    pub node: Option<u32>,
    /// HIP's ordinal, if it is the same in every process that used the device.
    pub ordinal: Option<u32>,
    /// The product's name.
    pub product: Option<String>,
    /// How many processes used it. Overlap between processes is not seen.
    pub processes: u64,
    /// Kernels, copies and fills.
    pub operations: u64,
    /// The sum of their durations.
    pub gpu_ns: u64,
    /// The time that any of them ran.
    pub busy_ns: u64,
    /// The time between the first one's start and the last one's end in which it ran nothing.
    pub idle_ns: u64,
    /// The rest of that time, in which it ran, or may have run, work that was not collected.
    #[cfg_attr(feature = "json", serde(default))]
    pub uncollected_ns: u64,
}

impl Report {
    /// The span whose names, joined by `/`, are `path`: the `gpu.span_path` of the events.
    pub fn span(&self, path: &str) -> Option<&Span> {
        self.spans.iter().find(|span| span.path.join("/") == path)
    }

    /// Every operation with its span, heaviest first.
    pub fn operations(&self) -> Vec<(&Span, &Operation)> {
        let mut all: Vec<_> = self
            .rows()
            .flat_map(|span| span.operations.iter().map(move |operation| (span, operation)))
            .collect();
        all.sort_by_key(|(_, operation)| Reverse(operation.gpu_ns));
        all
    }

    /// The spans, and then the unattributed work if there is or may be any.
    pub(crate) fn rows(&self) -> impl Iterator<Item = &Span> {
        let is_shown = |span: &&Span| !span.operations.is_empty() || span.total.incomplete;
        self.spans.iter().chain(Some(&self.unattributed).filter(is_shown))
    }

    /// Marks every row, for work that is missing from an unknown span.
    pub(crate) fn mark_all_incomplete(&mut self) {
        self.total.incomplete = true;
        self.spans.iter_mut().for_each(|span| span.total.incomplete = true);
        self.unattributed.total.incomplete |= !self.unattributed.operations.is_empty();
    }

    /// Works out the percentiles, and puts every list in its documented order.
    pub(crate) fn arrange(&mut self) {
        for span in self.spans.iter_mut().chain([&mut self.unattributed]) {
            for operation in &mut span.operations {
                operation.histogram.sort();
                [operation.p50_ns, operation.p99_ns] = [50, 99]
                    .map(|percent| operation.histogram.percentile(percent))
                    .map(|ns| ns.max(operation.min_ns).min(operation.max_ns));
            }
            span.operations.sort_by(|a, b| (b.gpu_ns, a.identity()).cmp(&(a.gpu_ns, b.identity())));
        }
        self.devices.sort_by(|a, b| a.identity().cmp(&b.identity()));
        self.sort_spans();
    }

    /// Puts each span before those inside it, and the heavier of two siblings first.
    fn sort_spans(&mut self) {
        let mut spans = std::mem::take(&mut self.spans);
        spans.sort_by(|a, b| (b.total.gpu_ns, a.name()).cmp(&(a.total.gpu_ns, b.name())));
        let places: HashMap<_, _> = spans.iter().map(|span| &span.path[..]).zip(0..).collect();
        // Both lists are taken from their ends, so the lightest spans go in first.
        let (mut children, mut to_visit) = (vec![Vec::new(); spans.len()], Vec::new());
        for (place, span) in spans.iter().enumerate().rev() {
            let parent: Option<&usize> = span.path.split_last().and_then(|it| places.get(it.1));
            parent.map_or(&mut to_visit, |&parent| &mut children[parent]).push(place);
        }
        while let Some(place) = to_visit.pop() {
            self.spans.push(std::mem::take(&mut spans[place]));
            to_visit.append(&mut children[place]);
        }
    }
}

impl Totals {
    /// Kernels, copies and fills together.
    pub fn operations(&self) -> u64 {
        self.kernels.saturating_add(self.copies).saturating_add(self.fills)
    }

    /// The mean time from launch to start, if any is known.
    pub fn mean_wait_ns(&self) -> Option<u64> {
        self.wait_ns.checked_div(self.waits)
    }

    /// `idle / (idle + busy)`: near 1 for launch-bound work, and near 0 for compute-bound work.
    pub fn idle_share(&self) -> Option<f64> {
        share(self.idle_ns, self.idle_ns.saturating_add(self.busy_ns))
    }

    /// Adds all but busy and idle time, which depend on the other operations.
    #[inline]
    pub(crate) fn add_op(&mut self, &GpuOp { raw, origin }: &GpuOp<'_>) {
        add(&mut self.gpu_ns, raw.duration_ns());
        self.estimates += u64::from(raw.is_estimate);
        match raw.kind {
            OperationKind::Kernel => self.kernels += 1,
            OperationKind::Fill => self.fills += 1,
            OperationKind::Copy => {
                self.copies += 1;
                add(&mut self.bytes, raw.bytes.unwrap_or(0));
                self.unsized_copies += u64::from(raw.bytes.is_none());
            }
        }
        if let Some(origin) = origin {
            let wait_ns = raw.start_ns.saturating_sub(origin.launch_ns);
            self.waits += 1;
            add(&mut self.wait_ns, wait_ns);
            self.max_wait_ns = self.max_wait_ns.max(wait_ns);
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        add(&mut self.gpu_ns, other.gpu_ns);
        add(&mut self.busy_ns, other.busy_ns);
        add(&mut self.idle_ns, other.idle_ns);
        add(&mut self.kernels, other.kernels);
        add(&mut self.copies, other.copies);
        add(&mut self.fills, other.fills);
        add(&mut self.bytes, other.bytes);
        add(&mut self.unsized_copies, other.unsized_copies);
        add(&mut self.waits, other.waits);
        add(&mut self.wait_ns, other.wait_ns);
        self.max_wait_ns = self.max_wait_ns.max(other.max_wait_ns);
        add(&mut self.estimates, other.estimates);
        self.incomplete |= other.incomplete;
    }
}

impl Span {
    /// The last name of the path, or `(unattributed)`.
    pub fn name(&self) -> &str {
        self.path.last().map_or(UNATTRIBUTED, String::as_str)
    }

    /// The names of the path joined by `/`, or `(unattributed)`.
    pub(crate) fn full_name(&self) -> String {
        if self.path.is_empty() { UNATTRIBUTED.into() } else { self.path.join("/") }
    }
}

impl Operation {
    /// The mean duration.
    pub fn mean_ns(&self) -> u64 {
        self.gpu_ns.checked_div(self.count).unwrap_or(0)
    }

    /// What tells it from the other operations of its span.
    pub(crate) fn identity(&self) -> (OperationKind, &str, Option<u64>) {
        (self.kind, &self.name, self.code_id)
    }

    pub(crate) fn new(kind: OperationKind, name: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            code_id: None,
            count: 0,
            gpu_ns: 0,
            min_ns: u64::MAX,
            p50_ns: 0,
            p99_ns: 0,
            max_ns: 0,
            estimates: 0,
            histogram: Durations::default(),
        }
    }
}

impl Device {
    /// Identifies the device across processes, which number their GPUs differently. The partitions
    /// of one GPU can share an address, and differ by node.
    pub(crate) fn identity(&self) -> (&str, Option<&str>, Option<u32>) {
        (&self.host, self.pci_address.as_deref(), self.node)
    }
}

#[inline]
pub(crate) fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

pub(crate) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}
