//! The tables that count GPU time in other ways: as communication, by a field's value, and per unit.

use std::cmp::Reverse;

use super::cells::{ALL, copied, if_known, marked_percent};
use super::rows::{Row, Table};
use crate::base::columns::{count, duration, fine_duration, number};
use crate::export::notes::{mark, marked_duration, ratio_mark};
use crate::report::findings::tree::SpanTree;
use crate::report::model::share;
use crate::report::{Group, GroupTotals, Report, Span, Totals};

/// The short report leaves out a span whose collectives are all of spans inside it.
pub(super) fn communication<'a>(report: &Report, tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let mut table = Table::new("Communication", &["collectives", "exposed", "exposed share"]);
    let time_ns = |span: &Span| span.total.communication_ns.unwrap_or(0);
    let has_own =
        |&place: &usize| limit == ALL || tree.own(place, |it| time_ns(tree.spans[it])) > 0;
    let spans = tree.places().filter(has_own).map(|place| tree.spans[place]);
    let mut spans = Vec::from_iter(spans.chain([&report.unattributed]));
    spans.retain(|span| time_ns(span) > 0);
    spans.sort_by_key(|span| Reverse(span.total.exposed_communication_ns));
    let row = |span: &Span| {
        let (total, exposed_ns) = (&span.total, span.total.exposed_communication_ns);
        let cells = [
            marked_duration(total, time_ns(span)),
            // Missing work may have hidden it, so this is no lower bound.
            if_known(exposed_ns, |ns| ratio_mark(&report.total).to_owned() + &duration(ns)),
            marked_percent(&report.total, exposed_ns.and_then(|ns| share(ns, time_ns(span)))),
        ];
        Row::new(0, span.full_name(), cells)
    };
    table.first(limit, spans.into_iter().map(row));
    table
}

/// The fields share the limit.
pub(super) fn groups<'a>(report: &Report, limit: usize) -> Table<'a> {
    let mut table = Table::new("Group", &["GPU", "share", "kernels", "copied"]);
    let fields = Vec::from_iter(report.groups.chunk_by(|a, b| a.field == b.field));
    let row = |group: &Group| {
        let GroupTotals { gpu_ns, kernels, bytes, estimates, incomplete, .. } = group.total;
        let total = Totals { bytes, estimates, incomplete, ..Totals::default() };
        let cells = [
            marked_duration(&total, gpu_ns),
            marked_percent(&total, share(gpu_ns, report.total.gpu_ns)),
            mark(incomplete, 0).to_owned() + &count(kernels),
            copied(&total),
        ];
        Row::new(0, format!("{}={}", group.field, group.value), cells)
    };
    for values in &fields {
        table.first(limit.div_ceil(fields.len()), values.iter().map(row));
    }
    table.remove_if_empty(&["copied"]);
    table
}

pub(super) fn quantities<'a>(tree: &SpanTree<'_>, limit: usize) -> Table<'a> {
    let mut table = Table::new("Quantity", &["sum", "GPU per unit", "per GPU second"]);
    let mut all = Vec::new();
    for &span in &tree.spans {
        all.extend(span.quantities.iter().map(|quantity| (span, quantity)));
    }
    let rest = table.by_span(limit, &all, |table, span, &(name, &sum)| {
        // The sums are of the occurrences that have ended, so the time must be too.
        let gpu_ns = span.occurrences.as_ref().map_or(span.total.gpu_ns, |all| all.gpu_ns) as f64;
        let unit_ns = (gpu_ns > 0. && sum > 0.).then(|| gpu_ns / sum);
        let mark = ratio_mark(&span.total).to_owned();
        let cells = [
            number(sum),
            if_known(unit_ns, |ns| mark.clone() + &fine_duration(ns)),
            if_known(unit_ns, |ns| mark.clone() + &number(1e9 / ns)),
        ];
        table.row(1, &**name, cells);
    });
    table.more(rest.len(), []);
    table
}
