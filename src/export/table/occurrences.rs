//! The tables of how a span's occurrences vary, and of the slowest ones.

use std::cmp::Reverse;

use super::cells::{ALL, estimated_duration, unless_zero};
use super::rows::{Row, Table};
use crate::base::columns::{count, duration};
use crate::export::notes::mark;
use crate::report::findings::tree::SpanTree;
use crate::report::{FindingKind, Occurrence, Report, Span};

fn has_outliers(report: &Report, span: &Span) -> bool {
    let mut outliers = report.findings.iter().filter(|it| it.kind == FindingKind::Outlier);
    outliers.any(|finding| finding.span == span.full_name())
}

/// The short report has the spans with outliers, and the outermost ones that repeat and run kernels.
pub(super) fn spread<'a>(report: &Report, tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let headings = ["count", "GPU p50", "p99", "max", "extent", "CPU p50", "CPU p99", "CPU max"];
    let mut table = Table::new("Occurrences", &headings);
    let repeats =
        |place: usize| tree.spans[place].occurrences.as_ref().is_some_and(|it| it.count > 1);
    let is_shown = |&place: &usize| {
        let span = tree.spans[place];
        let is_outermost = tree.outwards(place).filter(|&it| repeats(it)).eq([place]);
        limit == ALL || is_outermost && span.total.kernels > 0 || has_outliers(report, span)
    };
    let row = |span: &Span| {
        let all = span.occurrences.as_ref().filter(|all| all.count > 0)?;
        let gpu = [all.p50_ns, all.p99_ns, all.max_ns, all.extent_ns / all.count];
        let gpu = gpu.map(|ns| unless_zero(ns, |ns| estimated_duration(span.total.estimates, ns)));
        let cpu = [all.cpu_p50_ns, all.cpu_p99_ns, all.cpu_max_ns].map(duration);
        let number = mark(span.total.incomplete, 0).to_owned() + &count(all.count);
        Some(Row::new(0, span.full_name(), [&[number][..], &gpu, &cpu].concat()))
    };
    table.first(limit, tree.places().filter(is_shown).filter_map(|place| row(tree.spans[place])));
    if limit != ALL {
        table.remove_column("CPU p99");
    }
    table
}

/// The short report has those of the spans with outliers, or with fields that name them.
pub(super) fn slowest<'a>(report: &Report, tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let mut table = Table::new("Slowest occurrences", &["CPU", "GPU", "count"]);
    let mut spans = tree.spans.clone();
    spans.sort_by_cached_key(|span| Reverse(has_outliers(report, span)));
    let mut all = Vec::new();
    for span in spans {
        let Some(occurrences) = span.occurrences.as_ref().filter(|it| it.count > 1) else {
            continue;
        };
        let mut slowest = Vec::from_iter(&occurrences.slowest);
        // One that was slow only on the CPU must not be the first to be left out.
        slowest.sort_by_key(|it| {
            let gpu_ns = it.gpu_ns.saturating_sub(occurrences.p50_ns);
            Reverse(gpu_ns.max(it.cpu_ns.saturating_sub(occurrences.cpu_p50_ns)))
        });
        let is_named = slowest.iter().any(|it| !it.fields.is_empty());
        if limit == ALL || is_named || has_outliers(report, span) {
            all.extend(slowest.into_iter().map(|occurrence| (span, occurrence)));
        }
    }
    let (limit, kernels) = if limit == ALL { (ALL, ALL) } else { (limit.min(3), 1) };
    table.by_span(limit, &all, |table, span, occurrence| {
        let gpu = |ns| unless_zero(ns, |ns| estimated_duration(span.total.estimates, ns));
        table.row(
            1,
            name(report, occurrence),
            [duration(occurrence.cpu_ns), gpu(occurrence.gpu_ns)],
        );
        for kernel in occurrence.kernels.iter().take(kernels) {
            table.row(2, &*kernel.name, [String::new(), gpu(kernel.gpu_ns), count(kernel.count)]);
        }
    });
    table
}

/// Such as `#13 step=113, rank 2 on node7`.
fn name(report: &Report, occurrence: &Occurrence) -> String {
    let mut name = format!("#{}", occurrence.index);
    occurrence.fields.iter().for_each(|(field, value)| name += &format!(" {field}={value}"));
    match report.processes.get(occurrence.process) {
        Some(process) if report.processes.len() > 1 => format!("{name}, {process}"),
        _ => name,
    }
}
