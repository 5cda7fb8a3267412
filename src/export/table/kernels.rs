//! The tables of kernels: their times, their resources and their counters.

use std::cmp::Reverse;

use super::cells::{ALL, estimated_duration, if_known};
use super::rows::{Row, Table};
use crate::base::columns::{bytes, count, duration, number};
use crate::export::notes::mark;
use crate::report::{Counter, Operation, Report, Span};

const TIMES: [&str; 6] = ["count", "GPU", "mean", "p50", "p99", "max"];

pub(super) fn top(report: &Report, limit: usize) -> Table<'_> {
    let (mut table, all) = (Table::new("Top kernels", &TIMES), report.operations());
    let rest = table.by_span(limit, &all, |table, span, &operation| {
        table.row(1, operation, times(span, operation));
    });
    table.more(rest.len(), sums(rest));
    table
}

pub(super) fn captured(report: &Report, limit: usize) -> Table<'_> {
    let mut table = Table::new("Kernels in graphs", &TIMES);
    for span in report.rows().filter(|_| limit == ALL) {
        for inner in span.captured.iter().filter(|inner| !inner.operations.is_empty()) {
            let path = format!("{}/{}", span.full_name(), inner.path.join("/"));
            table.rows.push(Row::new(0, path, []));
            inner.operations.iter().for_each(|it| table.row(1, it, times(span, it)));
        }
    }
    table
}

fn times(span: &Span, operation: &Operation) -> Vec<String> {
    let &Operation { p50_ns, p99_ns, max_ns, estimates, .. } = operation;
    let each = [operation.mean_ns(), p50_ns, p99_ns, max_ns];
    [&sums(&[(span, operation)])[..], &each.map(|ns| estimated_duration(estimates, ns))].concat()
}

/// The count and the GPU time of some operations, with their marks.
fn sums(operations: &[(&Span, &Operation)]) -> [String; 2] {
    let sum = |field: fn(&Operation) -> u64| {
        operations.iter().map(|(_, operation)| field(operation)).fold(0, u64::saturating_add)
    };
    let incomplete = operations.iter().any(|(span, _)| span.total.incomplete);
    [
        mark(incomplete, 0).to_owned() + &count(sum(|it| it.count)),
        mark(incomplete, sum(|it| it.estimates)).to_owned() + &duration(sum(|it| it.gpu_ns)),
    ]
}

pub(super) fn resources(report: &Report, limit: usize) -> Table<'_> {
    let headings = ["VGPRs", "accum. VGPRs", "SGPRs", "LDS", "scratch"];
    let mut table = Table::new("Kernel resources", &headings);
    if limit != ALL {
        return table;
    }
    let known = report.operations().into_iter();
    let known = Vec::from_iter(known.filter_map(|(span, it)| Some((span, (it, it.resources?)))));
    table.by_span(limit, &known, |table, _, &(operation, used)| {
        let registers = [used.vgprs, used.accum_vgprs, used.sgprs];
        let registers = registers.map(|it| if_known(it.map(u64::from), count));
        let memory = [used.lds_bytes, used.scratch_bytes];
        let memory = memory.map(|it| if_known(it.map(u64::from), bytes));
        table.row(1, operation, [&registers[..], &memory].concat());
    });
    table
}

/// Each span's counters, and in the full report also each kernel's.
pub(super) fn counters(report: &Report, limit: usize) -> Table<'_> {
    let mut table = Table::new("Counters", &["sum", "dispatches", "mean"]);
    let cells = |&Counter { sum, dispatches, .. }: &Counter| {
        let mean = (dispatches > 0).then(|| sum / dispatches as f64);
        [number(sum), count(dispatches), if_known(mean, number)]
    };
    let mut all = Vec::new();
    for span in report.spans.iter().chain(&report.host_spans).chain([&report.unattributed]) {
        all.extend(span.counters.iter().map(|counter| (span, counter)));
    }
    all.sort_by_key(|(span, _)| Reverse(span.own_gpu_ns));
    let rest = table.by_span(limit, &all, |table, span, &counter| {
        table.row(1, &*counter.name, cells(counter));
        for operation in span.operations.iter().filter(|_| limit == ALL) {
            let same = operation.counters.iter().filter(|it| it.name == counter.name);
            same.for_each(|counter| table.row(2, operation, cells(counter)));
        }
    });
    table.more(rest.len(), []);
    table
}

pub(super) fn fused<'a>(report: &Report, limit: usize) -> Table<'a> {
    let mut table = Table::new("Fused kernels", &["fused", "of kernels"]);
    let row = |span: &Span| {
        let cells = [span.total.fused_kernels, span.total.kernels];
        Row::new(
            0,
            span.full_name(),
            cells.map(|it| mark(span.total.incomplete, 0).to_owned() + &count(it)),
        )
    };
    table.first(limit, report.rows().filter(|span| span.total.fused_kernels > 0).map(row));
    table.footnotes.push(
        "A fused kernel also does work of other spans than the one that has its time.".into(),
    );
    table
}
