//! The tables that have the spans as a tree.

use std::cmp::Reverse;

use super::cells::{ALL, copied, estimated_duration, marked_percent, unless_zero};
use super::rows::{Row, Table};
use crate::base::columns::{count, duration};
use crate::export::notes::{self, mark, marked_duration};
use crate::report::findings::tree::SpanTree;
use crate::report::model::share;
use crate::report::{Report, Span, Totals};

/// In place of the entries of a span that was entered while a graph was captured.
const IN_GRAPH: &str = "(graph)";

/// All spans, and below each the work that it replayed. Past `limit`, the lightest are left out.
pub(super) fn tree<'a>(report: &Report, tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let headings =
        ["entries", "CPU", "GPU", "own", "busy", "share", "kernels", "copied", "stalled"];
    let mut table = Table::new("Span", &headings);
    let mut lines = lines(report, tree);
    let left_out = keep_heaviest(&mut lines, limit);
    for &Line { span, captured, .. } in &lines {
        match captured.map(|place| &span.captured[place]) {
            None => {
                let mut cells = span_cells(report, span);
                cells.push(stalled(report, span.stalled_ns.unwrap_or(0)));
                table.row(depth(span), span.name(), cells);
            }
            Some(inner) => {
                let first = [IN_GRAPH.into(), String::new()];
                let cells = [first.into(), work_cells(report, &inner.total, None)].concat();
                let name = inner.path.last().map_or("", String::as_str);
                table.row(depth(span) + inner.path.len(), name, cells);
            }
        }
    }
    table.more(left_out, []);

    let only_stalled = |ns| [vec![String::new(); headings.len() - 1], vec![stalled(report, ns)]];
    let outside_ns = report.unattributed.stalled_ns;
    let unknown_ns = outside_ns.map(|_| report.unknown_stalled_ns);
    for (name, ns) in [("(outside spans)", outside_ns), ("(cause unknown)", unknown_ns)] {
        if let Some(ns @ 1..) = ns {
            table.row(0, name, only_stalled(ns).concat());
        }
    }
    let total = &report.total;
    let idle = outside_ns.map(|_| stalled(report, total.idle_ns));
    let work = work_cells(report, total, Some(total.gpu_ns));
    table.row(0, "(total)", [vec![String::new(); 2], work, Vec::from_iter(idle)].concat());

    table.remove_if_empty(&["stalled"]);
    if limit != ALL {
        table.remove_if_empty(&["copied"]);
        if total.busy_ns == total.gpu_ns {
            table.remove_column("busy");
        }
    }
    table.rows.extend(missing_work(report).map(|line| Row::new(0, line, [])));
    if lines.iter().any(|line| line.captured.is_some()) {
        let meaning =
            "was entered while a graph was captured. Its work is part of the replaying span's own.";
        table.footnotes.push(format!("{IN_GRAPH} {meaning}"));
    }
    table.footnotes.extend(notes::legend(report));
    table
}

/// A row of the tree.
struct Line<'a> {
    span: &'a Span,
    /// The row is for this one of the span's `captured`.
    captured: Option<usize>,
    /// Whether it leads to a finding, and its GPU and stalled time. Never above its parent's.
    weight: (bool, u64),
}

fn lines<'a: 'b, 'b>(report: &'a Report, tree: &'b SpanTree<'_>) -> Vec<Line<'b>> {
    let stalled_ns = tree.sums(|place| tree.spans[place].stalled_ns.unwrap_or(0));
    let findings = tree.sums(|place| {
        let path = tree.spans[place].full_name();
        report.findings.iter().any(|finding| finding.span == path).into()
    });
    let weights = tree.places().map(|place| {
        (findings[place] > 0, tree.spans[place].total.gpu_ns.saturating_add(stalled_ns[place]))
    });
    let unattributed = report.rows().skip(report.spans.len());
    let unattributed = unattributed.map(|span| (span, (false, span.total.gpu_ns)));
    let mut lines = Vec::new();
    for (span, weight) in tree.spans.iter().copied().zip(weights).chain(unattributed) {
        lines.push(Line { span, captured: None, weight });
        lines.extend(span.captured.iter().enumerate().map(|(place, inner)| Line {
            span,
            captured: Some(place),
            weight: (false, inner.total.gpu_ns),
        }));
    }
    lines
}

/// Returns how many it removed. Of equals the first stays, so a row's parent always does.
fn keep_heaviest(lines: &mut Vec<Line<'_>>, limit: usize) -> usize {
    let mut order = Vec::from_iter(0..lines.len());
    order.sort_by_key(|&place| Reverse(lines[place].weight));
    let mut is_kept = vec![false; lines.len()];
    order.iter().take(limit).for_each(|&place| is_kept[place] = true);
    let mut is_kept = is_kept.into_iter();
    lines.retain(|_| is_kept.next() == Some(true));
    order.len() - lines.len()
}

/// What is known of the spans where nothing was measured on the GPU.
pub(super) fn on_cpu<'a>(tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let mut table = Table::new("Span", &["entries", "CPU"]);
    let row = |span: &&Span| {
        let cells = [unless_zero(span.entries, count), unless_zero(span.cpu_ns, duration)];
        Row::new(depth(span), span.name(), cells)
    };
    table.first(limit, tree.spans.iter().map(row));
    table
}

/// The spans with GPU work, each with `cells`. Past `limit`, the lightest are left out.
pub(super) fn fill(
    table: &mut Table<'_>,
    report: &Report,
    limit: usize,
    cells: impl Fn(&Span) -> Vec<String>,
) {
    let line = |span| Line { span, captured: None, weight: (false, span.total.gpu_ns) };
    let mut lines = Vec::from_iter(report.rows().map(line));
    let left_out = keep_heaviest(&mut lines, limit);
    lines.iter().for_each(|line| table.row(depth(line.span), line.span.name(), cells(line.span)));
    table.more(left_out, []);
}

fn depth(span: &Span) -> usize {
    span.path.len().saturating_sub(1)
}

fn stalled(report: &Report, ns: u64) -> String {
    unless_zero(ns, |ns| estimated_duration(report.total.estimates, ns))
}

fn span_cells(report: &Report, span: &Span) -> Vec<String> {
    let work = match span.total.operations() {
        0 if !span.total.incomplete => vec!["-".into(); 6],
        _ => work_cells(report, &span.total, Some(span.own_gpu_ns)),
    };
    [vec![unless_zero(span.entries, count), unless_zero(span.cpu_ns, duration)], work].concat()
}

fn work_cells(report: &Report, total: &Totals, own_ns: Option<u64>) -> Vec<String> {
    vec![
        marked_duration(total, total.gpu_ns),
        own_ns.map_or(String::new(), |ns| unless_zero(ns, |ns| marked_duration(total, ns))),
        marked_duration(total, total.busy_ns),
        marked_percent(total, share(total.gpu_ns, report.total.gpu_ns)),
        format!("{}{}", mark(total.incomplete, 0), count(total.kernels)),
        copied(total),
    ]
}

/// The rows for work whose time is not known.
pub(super) fn missing_work(report: &Report) -> impl Iterator<Item = String> + use<> {
    let stats = report.stats;
    let (launches, pending) = (count(stats.launches), count(stats.pending));
    [
        (
            "(unanswered)",
            stats.unanswered,
            format!("of {launches} launches, {pending} still pending"),
        ),
        ("(lost)", stats.lost, "dropped by the tracer or a full queue".into()),
        ("(bad times)", stats.bad_times, "with an impossible start or end".into()),
    ]
    .into_iter()
    .filter(|(_, number, _)| *number > 0)
    .map(|(name, number, what)| format!("{name:<12}  {} {what}: in no total", count(number)))
}

/// The time from launch to start, and the idle time by the span that ended it.
pub(super) fn waits<'a>(report: &Report, limit: usize) -> Table<'a> {
    let headings = ["launch to start", "longest", "GPU idle before", "idle share"];
    let mut table = Table::new("When work started", &headings);
    let has_causes = report.unattributed.stalled_ns.is_some();
    if has_causes && limit != ALL {
        return table;
    }
    fill(&mut table, report, limit, |Span { total, .. }| {
        let time = |ns| estimated_duration(total.estimates, ns);
        let [mean, longest] = match total.mean_wait_ns() {
            Some(mean_ns) => [mean_ns, total.max_wait_ns].map(time),
            None => ["-", "-"].map(String::from),
        };
        vec![mean, longest, time(total.idle_ns), marked_percent(total, total.idle_share())]
    });
    let is_idle = |total: &Totals| !total.incomplete && total.idle_ns > total.busy_ns;
    if !has_causes && report.rows().any(|span| is_idle(&span.total)) {
        let causes = "it is launch-bound, or follows a wait or CPU work";
        table.footnotes.push(format!("Where a span's idle share is high, {causes}."));
    }
    table
}
