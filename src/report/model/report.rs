//! The whole report.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{device::Device, finding::Finding, group::Group, operation::Operation};
use super::{span::Span, totals::Totals};
use crate::report::process::Process;
use crate::report::stats::Stats;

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
    /// The span paths with no GPU work, but with stalls, blocking calls or allocations in them or
    /// inside them, such as a data loader. A path's parent is here or in `spans`.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub host_spans: Vec<Span>,
    /// Idle time whose cause was not kept. With every `stalled_ns`, that of `unattributed` too, it
    /// adds up to the devices' `idle_ns`.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub unknown_stalled_ns: u64,
    /// The work under each value of the fields named in `with_group_by`: by field, heaviest first.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub groups: Vec<Group>,
    /// What the source lacked, and what to do about it.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub notes: Vec<String>,
    /// What to fix, costliest first. Loading a report works them out again from its figures.
    #[cfg_attr(feature = "json", serde(skip_deserializing, skip_serializing_if = "Vec::is_empty"))]
    pub findings: Vec<Finding>,
}

impl Report {
    /// The span whose names, joined by `/`, are `path`: the `gpu.span_path` of the events.
    pub fn span(&self, path: &str) -> Option<&Span> {
        self.spans.iter().find(|span| span.path.join("/") == path)
    }

    /// Like [`Report::span`], for `host_spans`.
    pub fn host_span(&self, path: &str) -> Option<&Span> {
        self.host_spans.iter().find(|span| span.path.join("/") == path)
    }

    /// The work under one value of a field.
    pub fn group(&self, field: &str, value: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.field == field && group.value == value)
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
