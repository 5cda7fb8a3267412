//! Turns each row's own figures into the report's spans, which include the spans inside them.

use std::mem::take;

use super::overlap::DeviceTime;
use super::tree::{ROOT, RowKind, Tree, UNATTRIBUTED};
use crate::report::combine::{Part, append, combine};
use crate::report::model::{Captured, Report, Span, add};

/// A span for each row, with what the tree itself knows.
pub(super) fn empty_spans(tree: &Tree) -> Vec<Span> {
    let spans = tree.rows.iter().enumerate().map(|(index, row)| {
        let mut span = Span {
            path: tree.names(index),
            entries: row.entries,
            cpu_ns: row.cpu_ns,
            ..Span::default()
        };
        // Which part of a graph lacks work is not known.
        let replaying = &tree.rows[row.span_row];
        span.total.incomplete = replaying.is_partial || replaying.missing > 0;
        span.total.communication_ns = Some(0);
        span
    });
    spans.collect()
}

/// A report of `spans`, which has each row's own figures.
pub(super) fn report_of(mut spans: Vec<Span>, tree: &Tree, devices: &[DeviceTime]) -> Report {
    let shown = tree.shown_rows();
    for (row, &shown_in) in shown.iter().enumerate() {
        if shown_in != row {
            let folded = take(&mut spans[row]);
            spans[shown_in].add_host_figures(folded);
        }
    }
    for (row, span) in spans.iter_mut().enumerate() {
        // The occurrences of different paths, some inside others, cannot be compared or added.
        if tree.rows[row].is_overflow {
            (span.occurrences, span.quantities) = Default::default();
            if tree.rows[row].kind != RowKind::Gpu {
                (span.entries, span.cpu_ns) = (0, 0);
            }
        }
        span.combine_lists();
    }
    add_to_parents(&mut spans, tree);

    // These overlap among rows, so they are no sums of the children's.
    for (row, Span { total, .. }) in spans.iter_mut().enumerate() {
        for device in devices {
            add(&mut total.busy_ns, device.row(row).busy_ns);
            add(&mut total.idle_ns, device.row(row).idle_ns);
        }
        let exposed = devices.iter().map(|device| device.communication.exposed_ns(row));
        total.exposed_communication_ns = Some(exposed.fold(0, u64::saturating_add));
    }

    let mut report = Report { total: spans[ROOT].total, ..Report::default() };
    // Backwards, so that a span has its captured rows before it is moved.
    for row in (UNATTRIBUTED + 1..spans.len()).rev().filter(|&row| shown[row] == row) {
        let span = take(&mut spans[row]);
        match tree.rows[row].kind {
            RowKind::Gpu => report.spans.push(span),
            RowKind::Host | RowKind::Folded => report.host_spans.push(span),
            RowKind::Captured if span.path.is_empty() => {}
            RowKind::Captured => {
                let Span { path, total, operations, .. } = span;
                let captured = Captured { path, total: total.without_host_figures(), operations };
                spans[tree.rows[row].span_row].captured.push(captured);
            }
        }
    }
    report.unattributed = take(&mut spans[UNATTRIBUTED]);
    report
}

fn add_to_parents(spans: &mut [Span], tree: &Tree) {
    let is_captured = |row: usize| tree.rows[row].kind == RowKind::Captured;
    for (row, &parent) in tree.parents.iter().enumerate().skip(ROOT + 1).rev() {
        combine(&mut spans[row].counters);
        // The replaying span has the captured work as its own already.
        if is_captured(row) == is_captured(parent) {
            let (total, counters) = (spans[row].total, spans[row].counters.clone());
            spans[parent].total.add(&total);
            append(&mut spans[parent].counters, counters);
        }
    }
}
