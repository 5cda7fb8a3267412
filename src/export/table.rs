//! The report as text.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use super::labels::{Subject, labels};
use super::notes::{self, mark, marked_duration, ratio_mark};
use crate::base::columns::{Columns, WIDTH, bytes, count, cut_middle, duration, percent};
use crate::report::model::share;
use crate::report::{Device, Operation, Report, Span, Totals};

/// How many operations `{}` lists.
const TOP_OPERATIONS: usize = 12;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(lines) = notes::instead_of_figures(self) {
            return f.write_str(&lines.join("\n"));
        }
        let is_empty = self.rows().next().is_none();
        let time =
            if is_empty { "none".into() } else { marked_duration(&self.total, self.total.gpu_ns) };
        let heading = format!("GPU time: {time} {}", notes::scope(self));
        f.write_str(&cut_middle(heading.trim_end(), WIDTH))?;
        if is_empty {
            f.write_str(
                "\nNo GPU work was recorded. If some ran, tracing_roctx::status() says why.",
            )?;
            return missing_work(self).try_for_each(|line| write!(f, "\n{line}"));
        }
        write!(f, "\n{}", tree(self))?;
        if self.total.operations() == 0 {
            return Ok(());
        }
        let listed = if f.alternate() { usize::MAX } else { TOP_OPERATIONS };
        write!(f, "\n{}\n{}", operations(self, listed), waits(self))?;
        if self.processes.len() > 1 {
            write!(f, "\n{}", slowest(self))?;
        }
        write!(f, "\n{}", devices(self))?;
        let notes = notes::notes(self);
        if !notes.is_empty() {
            write!(f, "\n\n{}", notes.join("\n"))?;
        }
        Ok(())
    }
}

/// Names the table's first rows, each given as its indent and its subject. The room for a label
/// is known only once all cells are there.
fn labelled<'a, const N: usize>(
    mut table: Columns<N>,
    rows: impl Iterator<Item = (usize, Subject<'a>)>,
) -> Columns<N> {
    let (rows, mut by_indent) = (Vec::from_iter(rows), BTreeMap::<_, Vec<_>>::new());
    rows.iter().for_each(|&(indent, subject)| by_indent.entry(indent).or_default().push(subject));
    let trim = |label: &str| label.trim().to_owned();
    let labels: BTreeMap<_, _> = (by_indent.into_iter())
        .map(|(indent, subjects)| (indent, labels(subjects, table.room(indent), trim)))
        .collect();
    for (name, (indent, subject)) in table.names_mut().zip(rows) {
        name.clone_from(&labels[&indent][&subject]);
    }
    table
}

fn spans(report: &Report) -> impl Iterator<Item = (usize, Subject<'_>)> {
    report.rows().map(|span| (indent(span), Subject::named(span.name())))
}

fn indent(span: &Span) -> usize {
    span.path.len().saturating_sub(1)
}

fn unless_zero(number: u64, text: impl Fn(u64) -> String) -> String {
    if number == 0 { "-".into() } else { text(number) }
}

fn tree(report: &Report) -> Columns<8> {
    let headings = ["entries", "CPU", "GPU", "own", "busy", "share", "kernels", "copied"];
    let mut table = Columns::new("Span", headings);
    let cells = |entries: String, cpu: String, own_ns, total: &Totals| {
        let at_least = mark(total.incomplete, 0);
        let copied = match (total.bytes, total.unsized_copies) {
            (0, 0) => "-".into(),
            (0, _) => "?".into(),
            (known, 0) => format!("{at_least}{}", bytes(known)),
            (known, _) => format!("≥{}", bytes(known)),
        };
        [
            entries,
            cpu,
            marked_duration(total, total.gpu_ns),
            unless_zero(own_ns, |ns| marked_duration(total, ns)),
            marked_duration(total, total.busy_ns),
            marked_percent(total, share(total.gpu_ns, report.total.gpu_ns)),
            format!("{at_least}{}", count(total.kernels)),
            copied,
        ]
    };
    for span in report.rows() {
        let (entries, cpu) = (unless_zero(span.entries, count), unless_zero(span.cpu_ns, duration));
        table.row(indent(span), "", cells(entries, cpu, span.own_gpu_ns, &span.total));
    }
    let total = &report.total;
    table.row(0, "(total)", cells(String::new(), String::new(), total.gpu_ns, total));
    missing_work(report).chain(notes::legend(report)).for_each(|line| table.line(&line));
    labelled(table, spans(report))
}

/// The rows for work whose time is not known.
fn missing_work(report: &Report) -> impl Iterator<Item = String> {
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

fn operations(report: &Report, listed: usize) -> Columns<6> {
    let mut table = Columns::new("Top kernels", ["count", "GPU", "mean", "p50", "p99", "max"]);
    let all = report.operations();
    let (top, rest) = all.split_at(listed.min(all.len()));
    // Each span once, in the order of its heaviest operation.
    let mut first_places = HashMap::new();
    for (place, &(span, _)) in top.iter().enumerate() {
        first_places.entry(std::ptr::from_ref(span)).or_insert(place);
    }
    let mut top = top.to_vec();
    top.sort_by_key(|&(span, _)| first_places[&std::ptr::from_ref(span)]);
    for of_span in top.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        table.line(&of_span[0].0.full_name());
        for &(span, operation) in of_span {
            let &Operation { p50_ns, p99_ns, max_ns, estimates, .. } = operation;
            let [count, gpu] = sums(&[(span, operation)]);
            let [mean, p50, p99, max] = [operation.mean_ns(), p50_ns, p99_ns, max_ns]
                .map(|ns| mark(false, estimates).to_owned() + &duration(ns));
            table.row(1, "", [count, gpu, mean, p50, p99, max]);
        }
    }
    if !rest.is_empty() {
        let mut cells: [String; 6] = Default::default();
        [cells[0], cells[1]] = sums(rest);
        table.row(0, &format!("({} more)", rest.len()), cells);
    }
    labelled(table, top.iter().map(|(_, operation)| (1, Subject::operation(operation))))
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

fn marked_percent(total: &Totals, share: Option<f64>) -> String {
    share.map_or("", |_| ratio_mark(total)).to_owned() + &percent(share)
}

fn waits(report: &Report) -> Columns<4> {
    let headings = ["launch to start", "longest", "GPU idle before", "idle share"];
    let mut table = Columns::new("Why the GPU waited", headings);
    for span in report.rows() {
        let total = &span.total;
        let time = |ns| mark(false, total.estimates).to_owned() + &duration(ns);
        let [mean, longest] = match total.mean_wait_ns() {
            Some(mean_ns) => [mean_ns, total.max_wait_ns].map(time),
            None => ["-", "-"].map(String::from),
        };
        let share = marked_percent(total, total.idle_share());
        table.row(indent(span), "", [mean, longest, time(total.idle_ns), share]);
    }
    let uncollected_ns = notes::uncollected_ns(report);
    let is_whole = uncollected_ns == 0 && !report.total.incomplete;
    let is_idle = |total: &Totals| !total.incomplete && total.idle_ns > total.busy_ns;
    if is_whole || report.rows().any(|span| is_idle(&span.total)) {
        table.line(
            "A high idle share is launch-bound: the GPU waits for the CPU. A low one is compute-bound.",
        );
    }
    if uncollected_ns > 0 {
        let time = duration(uncollected_ns);
        table.line(&format!("{time} was not collected, and counts as neither busy nor idle."));
    }
    labelled(table, spans(report))
}

fn slowest(report: &Report) -> Columns<4> {
    let mut table = Columns::new("Slowest process", ["process", "GPU", "mean of all", "above it"]);
    for span in report.rows() {
        let mut cells = ["-"; 4].map(String::from);
        if let Some(slowest) = span.slowest
            && let Some(process) = report.processes.get(slowest.process)
        {
            let mean_ns = span.total.gpu_ns / report.processes.len() as u64;
            let excess = share(slowest.gpu_ns.saturating_sub(mean_ns), mean_ns).unwrap_or(0.);
            cells = [
                cut_middle(&process.to_string(), 32),
                marked_duration(&span.total, slowest.gpu_ns),
                marked_duration(&span.total, mean_ns),
                format!("{}+{:.0}%", ratio_mark(&span.total), excess.min(1e6) * 100.),
            ];
        }
        table.row(indent(span), "", cells);
    }
    labelled(table, spans(report))
}

/// It is not known on which device missing or estimated work ran, so all get the total's marks.
fn devices(report: &Report) -> Columns<6> {
    let total = &report.total;
    let is_shown = notes::uncollected_ns(report) > 0;
    let if_shown = |cell: String| if is_shown { cell } else { String::new() };
    let last = if_shown("not collected".into());
    let mut table =
        Columns::new("Device", ["operations", "GPU", "busy", "idle", "idle share", &last]);
    for device in &report.devices {
        let &Device { gpu_ns, busy_ns, idle_ns, .. } = device;
        let cells = [
            mark(total.incomplete, 0).to_owned() + &count(device.operations),
            marked_duration(total, gpu_ns),
            marked_duration(total, busy_ns),
            mark(false, total.estimates).to_owned() + &duration(idle_ns),
            marked_percent(total, share(idle_ns, idle_ns.saturating_add(busy_ns))),
            if_shown(unless_zero(device.uncollected_ns, duration)),
        ];
        table.row(0, "", cells);
    }
    let names = device_names(report);
    labelled(table, names.iter().map(|name| (0, Subject::named(name))))
}

/// Such as `GPU 0: node7 0000:01:00.0 AMD Instinct MI300X`.
fn device_names(report: &Report) -> Vec<String> {
    let by_address =
        report.devices.chunk_by(|a, b| (&a.host, &a.pci_address) == (&b.host, &b.pci_address));
    let name = |device: &Device, is_partition: bool| {
        let ordinal = device.ordinal.filter(|_| report.processes.len() == 1);
        let node = device.node.filter(|_| is_partition || device.pci_address.is_none());
        let is_unknown = device.node.is_none() && device.pci_address.is_none();
        let words = [
            ordinal.map(|ordinal| format!("GPU {ordinal}:")),
            Some(device.host.clone()),
            device.pci_address.clone(),
            node.map(|node| format!("node {node}")),
            is_unknown.then(|| "unknown device".into()),
            device.product.clone(),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    by_address.flat_map(|same| same.iter().map(|device| name(device, same.len() > 1))).collect()
}
