//! The tables of blocking calls and of device memory.

use std::cmp::Reverse;

use super::cells::{ALL, if_known};
use super::rows::{Row, Table};
use crate::base::columns::{bytes, count, duration};
use crate::report::FindingKind::{self, AllocationInLoop, BlockingCall, Leak, PageableCopy};
use crate::report::model::CallClass;
use crate::report::{Report, Span};

fn all_spans(report: &Report) -> impl Iterator<Item = &Span> {
    report.spans.iter().chain(&report.host_spans).chain([&report.unattributed])
}

fn has_finding(report: &Report, kinds: &[FindingKind]) -> bool {
    report.findings.iter().any(|finding| kinds.contains(&finding.kind))
}

/// The short report has them if a finding is about calls, or if there are no spans to judge them by.
pub(super) fn calls<'a>(report: &Report, limit: usize) -> Table<'a> {
    let mut table = Table::new("Host calls", &["count", "time", "mean", "bytes"]);
    let mut all = Vec::new();
    for span in all_spans(report) {
        all.extend(span.calls.iter().map(|call| (span, call)));
    }
    let is_wanted = has_finding(report, &[BlockingCall, AllocationInLoop, PageableCopy]);
    all.retain(|(_, call)| {
        limit == ALL || call.count > 1 && (is_wanted || report.spans.is_empty())
    });
    all.sort_by_key(|(_, call)| Reverse(call.host_ns));
    let rest = table.by_span(limit, &all, |table, _, call| {
        let mean = if_known(call.host_ns.checked_div(call.count), duration);
        let size = if_known(call.bytes.filter(|_| call.kind != CallClass::Wait), bytes);
        table.row(1, &*call.name, [count(call.count), duration(call.host_ns), mean, size]);
    });
    table.more(rest.len(), []);
    table.remove_if_empty(&["bytes"]);
    table
}

/// The spans that allocate, each with those inside it. The short report needs a finding about memory.
pub(super) fn memory<'a>(report: &Report, limit: usize) -> Table<'a> {
    let mut table =
        Table::new("Device memory", &["allocations", "allocated", "time", "still held"]);
    let allocates = |span: &&Span| span.calls.iter().any(|call| call.kind == CallClass::Allocate);
    let mut spans = Vec::from_iter(all_spans(report).filter(allocates));
    if limit != ALL && !has_finding(report, &[Leak, AllocationInLoop]) {
        return table;
    }
    spans.sort_by_key(|span| Reverse((span.total.live_bytes, span.total.allocated_bytes)));
    let row = |span: &Span| {
        let total = &span.total;
        let cells = [
            if_known(total.allocations, count),
            if_known(total.allocated_bytes, bytes),
            if_known(total.allocation_ns, duration),
            if_known(total.live_bytes, bytes),
        ];
        Row::new(0, span.full_name(), cells)
    };
    table.first(limit, spans.into_iter().map(row));
    table.remove_if_empty(&["allocated", "still held"]);
    table
}
