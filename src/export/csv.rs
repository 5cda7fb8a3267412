//! A report as one table of comma-separated values, whose first column says what each row is.

use std::fmt::Display;

use super::caveats::{caveats, has_no_figures};
use crate::base::text::printable;
use crate::report::{Counter, Device, Group, Operation, Report, Span, Totals};

/// Scripts may count columns, so new ones go at the end.
const COLUMNS: [&str; 36] = [
    "type",
    "span",
    "name",
    "count",
    "gpu_ns",
    "incomplete",
    "estimates",
    "own_gpu_ns",
    "busy_ns",
    "idle_ns",
    "stalled_ns",
    "cpu_ns",
    "occurrences",
    "p50_ns",
    "p99_ns",
    "max_ns",
    "kernels",
    "copies",
    "fills",
    "bytes",
    "unsized_copies",
    "blocked_ns",
    "blocking_calls",
    "allocations",
    "allocated_bytes",
    "live_bytes",
    "communication_ns",
    "exposed_communication_ns",
    "vgprs",
    "accum_vgprs",
    "sgprs",
    "lds_bytes",
    "scratch_bytes",
    "code_id",
    "value",
    "text",
];

/// A row's cells. One that is not set stays empty.
struct Row([String; COLUMNS.len()]);

impl Row {
    fn new(kind: &str) -> Self {
        Self(std::array::from_fn(|_| String::new())).set("type", kind)
    }

    fn of_span(kind: &str, span: &Span) -> Self {
        Self::new(kind).text("span", &span.full_name())
    }

    /// For a number, or a word of ours.
    fn set(mut self, column: &str, value: impl Display) -> Self {
        let place = COLUMNS.iter().position(|name| *name == column);
        debug_assert!(place.is_some(), "{column}");
        if let Some(place) = place {
            self.0[place] = value.to_string();
        }
        self
    }

    fn known(self, column: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |row, value| row.set(column, value))
    }

    fn text(self, column: &str, text: &str) -> Self {
        // Some locales' spreadsheets start a new cell at a semicolon, even inside these quotes.
        let text = printable(text);
        let parts = Vec::from_iter(text.split(';').map(|part| {
            let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
            let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
            format!("{}{part}", if is_formula { "'" } else { "" })
        }));
        self.set(column, format_args!("\"{}\"", parts.join(";").replace('"', "\"\"")))
    }

    fn marks(self, incomplete: bool, estimates: u64) -> Self {
        self.set("incomplete", incomplete).set("estimates", estimates)
    }

    fn totals(self, total: &Totals) -> Self {
        self.marks(total.incomplete, total.estimates)
            .set("gpu_ns", total.gpu_ns)
            .set("busy_ns", total.busy_ns)
            .set("idle_ns", total.idle_ns)
            .set("kernels", total.kernels)
            .set("copies", total.copies)
            .set("fills", total.fills)
            .set("bytes", total.bytes)
            .set("unsized_copies", total.unsized_copies)
            .known("blocked_ns", total.blocked_ns)
            .known("blocking_calls", total.blocking_calls)
            .known("allocations", total.allocations)
            .known("allocated_bytes", total.allocated_bytes)
            .known("live_bytes", total.live_bytes)
            .known("communication_ns", total.communication_ns)
            .known("exposed_communication_ns", total.exposed_communication_ns)
    }

    fn percentiles(self, [p50_ns, p99_ns, max_ns]: [u64; 3]) -> Self {
        self.set("p50_ns", p50_ns).set("p99_ns", p99_ns).set("max_ns", max_ns)
    }

    fn counter(self, counter: &Counter) -> Self {
        self.text("name", &counter.name).set("count", counter.dispatches).set("value", counter.sum)
    }
}

pub(super) fn of_report(report: &Report) -> String {
    let mut text = COLUMNS.join(",") + "\n";
    let mut add = |row: Row| text.extend([&row.0.join(","), "\n"]);
    if !has_no_figures(report) {
        add(Row::new("total").totals(&report.total));
        let outside = &report.unattributed;
        let has_only_host_work = outside.operations.is_empty()
            && !outside.total.incomplete
            && (outside.stalled_ns > Some(0) || !outside.calls.is_empty());
        let spans = report.rows().chain(&report.host_spans);
        for span in spans.chain(has_only_host_work.then_some(outside)) {
            add_span(&mut add, span);
        }
        report.groups.iter().for_each(|group| add(of_group(group)));
        report.devices.iter().for_each(|device| add(of_device(device, &report.total)));
    }
    for finding in &report.findings {
        let row =
            Row::new("finding").text("span", &finding.span).set("name", finding.kind.as_str());
        add(row.set("value", finding.cost_ns).text("text", &finding.message));
    }
    caveats(report).iter().for_each(|note| add(Row::new("note").text("text", note)));
    text
}

fn add_span(add: &mut impl FnMut(Row), span: &Span) {
    let is_incomplete = span.total.incomplete;
    let mut row = Row::of_span("span", span).text("name", span.name()).totals(&span.total);
    row = row.set("own_gpu_ns", span.own_gpu_ns).known("stalled_ns", span.stalled_ns);
    if span.entries > 0 {
        row = row.set("count", span.entries).set("cpu_ns", span.cpu_ns);
    }
    if let Some(it) = span.occurrences.as_ref().filter(|it| it.count > 0) {
        row = row.set("occurrences", it.count).percentiles([it.p50_ns, it.p99_ns, it.max_ns]);
    }
    add(row);

    for operation in &span.operations {
        add(of_operation(span, operation));
        for counter in &operation.counters {
            let row = Row::of_span("kernel_counter", span).set("incomplete", is_incomplete);
            add(row
                .counter(counter)
                .text("text", &operation.name)
                .known("code_id", code(operation)));
        }
    }
    for captured in &span.captured {
        let row = Row::of_span("captured", span).text("name", &captured.path.join("/"));
        add(row.totals(&captured.total));
    }
    for call in &span.calls {
        let row = Row::of_span("call", span).text("name", &call.name).set("count", call.count);
        add(row.set("cpu_ns", call.host_ns).known("bytes", call.bytes));
    }
    for counter in &span.counters {
        add(Row::of_span("span_counter", span).set("incomplete", is_incomplete).counter(counter));
    }
    for (name, sum) in &span.quantities {
        add(Row::of_span("quantity", span).text("name", name).set("value", sum));
    }
}

fn of_operation(span: &Span, operation: &Operation) -> Row {
    let resources = operation.resources.unwrap_or_default();
    Row::of_span(operation.kind.as_str(), span)
        .text("name", &operation.name)
        .set("count", operation.count)
        .set("gpu_ns", operation.gpu_ns)
        .marks(span.total.incomplete, operation.estimates)
        .percentiles([operation.p50_ns, operation.p99_ns, operation.max_ns])
        .known("vgprs", resources.vgprs)
        .known("accum_vgprs", resources.accum_vgprs)
        .known("sgprs", resources.sgprs)
        .known("lds_bytes", resources.lds_bytes)
        .known("scratch_bytes", resources.scratch_bytes)
        .known("code_id", code(operation))
}

/// With `0x`, so that a spreadsheet does not take it for a number and round it.
fn code(operation: &Operation) -> Option<String> {
    operation.code_id.map(|id| format!("{id:#018x}"))
}

fn of_group(Group { field, value, total, .. }: &Group) -> Row {
    Row::new("group")
        .text("name", field)
        .text("text", value)
        .set("gpu_ns", total.gpu_ns)
        .marks(total.incomplete, total.estimates)
        .set("kernels", total.kernels)
        .set("copies", total.copies)
        .set("fills", total.fills)
        .set("bytes", total.bytes)
}

/// It is not known on which device missing or estimated work ran, so all get the total's marks.
fn of_device(device: &Device, total: &Totals) -> Row {
    let node = device.node.map(|node| format!("node {node}"));
    let words = [Some(device.host.clone()), device.pci_address.clone(), node];
    Row::new("device")
        .text("name", &Vec::from_iter(words.into_iter().flatten()).join(" "))
        .text("text", device.product.as_deref().unwrap_or_default())
        .set("count", device.operations)
        .set("gpu_ns", device.gpu_ns)
        .marks(total.incomplete, total.estimates)
        .set("busy_ns", device.busy_ns)
        .set("idle_ns", device.idle_ns)
        .known("value", device.peak_bytes)
}
