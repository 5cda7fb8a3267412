//! The whole report.

use std::cmp::Reverse;
use std::collections::HashSet;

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
    /// Durations that came when the histograms were full, and count as the nearest known duration.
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

    /// `spans`, `host_spans` and `unattributed`.
    pub(crate) fn all_spans(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().chain(&self.host_spans).chain([&self.unattributed])
    }

    pub(crate) fn all_spans_mut(&mut self) -> impl Iterator<Item = &mut Span> {
        self.spans.iter_mut().chain(&mut self.host_spans).chain([&mut self.unattributed])
    }

    /// Adds to `notes`, unless it is there already. Past the limit, the last note says so.
    pub(crate) fn add_note(&mut self, note: impl Into<String>) {
        const MAX_NOTES: usize = 64;
        let note = note.into();
        if !self.notes.contains(&note) && self.notes.len() <= MAX_NOTES {
            let has_room = self.notes.len() < MAX_NOTES;
            self.notes.push(if has_room { note } else { "Further notes are left out.".into() });
        }
    }

    /// Marks every row, for work that is missing from an unknown span.
    pub(crate) fn mark_all_incomplete(&mut self) {
        self.total.incomplete = true;
        for span in self.spans.iter_mut().chain(&mut self.host_spans) {
            span.total.incomplete = true;
            span.captured.iter_mut().for_each(|captured| captured.total.incomplete = true);
        }
        self.unattributed.total.incomplete |= !self.unattributed.operations.is_empty();
        self.groups.iter_mut().for_each(|group| group.total.incomplete = true);
    }

    /// Keeps only the host spans that have stalls or calls, or have such a span inside them.
    pub(crate) fn drop_quiet_host_spans(&mut self) {
        let has_figures = |span: &&Span| span.stalled_ns > Some(0) || !span.calls.is_empty();
        let paths = self.host_spans.iter().filter(has_figures).map(|span| &span.path);
        let needed: HashSet<_> =
            paths.flat_map(|path| (1..=path.len()).map(|depth| &path[..depth])).collect();
        let keep: Vec<_> = self.host_spans.iter().map(|it| needed.contains(&it.path[..])).collect();
        let mut keep = keep.into_iter();
        self.host_spans.retain(|_| keep.next() == Some(true));
    }

    /// The devices' idle time, and the part of it that the spans' stalls account for.
    pub(crate) fn idle_and_stalled_ns(&self) -> (u64, u64) {
        let idle = self.devices.iter().map(|device| device.idle_ns);
        let stalled = self.all_spans().filter_map(|span| span.stalled_ns);
        (idle.fold(0, u64::saturating_add), stalled.fold(0, u64::saturating_add))
    }
}
