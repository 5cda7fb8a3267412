//! The report as text.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use super::names;
use crate::base::columns::{Columns, WIDTH, bytes, count, cut_middle, duration, percent};
use crate::record::OperationKind;
use crate::report::model::share;
use crate::report::{Device, Operation, Report, Span, Totals};

/// How many operations `{}` lists.
const TOP_OPERATIONS: usize = 12;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_empty = self.rows().next().is_none();
        let time = if is_empty { "none".into() } else { duration(self.total.gpu_ns) };
        f.write_str(&cut_middle(format!("GPU time: {time} {}", scope(self)).trim_end(), WIDTH))?;
        if is_empty {
            f.write_str(
                "\nNo GPU work was recorded. If some ran, tracing_roctx::status() says why.",
            )?;
            return missing_work(self).try_for_each(|line| write!(f, "\n{line}"));
        }
        let listed = if f.alternate() { usize::MAX } else { TOP_OPERATIONS };
        write!(f, "\n{}\n{}\n{}", tree(self), operations(self, listed), waits(self))?;
        if self.processes.len() > 1 {
            write!(f, "\n{}", slowest(self))?;
        }
        write!(f, "\n{}", devices(self))?;
        let notes = notes(self);
        if !notes.is_empty() {
            write!(f, "\n\n{}", notes.join("\n"))?;
        }
        Ok(())
    }
}

/// Such as `in 2.10 s, rank 3 on node7`.
pub(super) fn scope(report: &Report) -> String {
    let longest_ns = report.processes.iter().map(|process| process.elapsed_ns).max();
    let elapsed = duration(longest_ns.unwrap_or(0));
    match &report.processes[..] {
        [] => String::new(),
        [only] => format!("in {elapsed}, {only}"),
        several => format!("in {elapsed}, summed over {} processes", several.len()),
    }
}

fn indent(span: &Span) -> usize {
    span.path.len().saturating_sub(1)
}

fn unless_zero(number: u64, text: fn(u64) -> String) -> String {
    if number == 0 { "-".into() } else { text(number) }
}

fn tree(report: &Report) -> Columns<8> {
    let headings = ["entries", "CPU", "GPU", "own", "busy", "share", "kernels", "copied"];
    let mut table = Columns::new("Span", headings);
    let cells = |entries: String, cpu: String, own_ns, total: &Totals| {
        let copied = match (total.bytes, total.unsized_copies) {
            (known, 0) => unless_zero(known, bytes),
            (0, _) => "?".into(),
            (known, _) => format!("≥{}", bytes(known)),
        };
        [
            entries,
            cpu,
            duration(total.gpu_ns),
            unless_zero(own_ns, duration),
            duration(total.busy_ns),
            percent(share(total.gpu_ns, report.total.gpu_ns)),
            count(total.kernels),
            copied,
        ]
    };
    for span in report.rows() {
        let (entries, cpu) = (unless_zero(span.entries, count), unless_zero(span.cpu_ns, duration));
        table.row(indent(span), span.name(), cells(entries, cpu, span.own_gpu_ns, &span.total));
    }
    let total = &report.total;
    table.row(0, "(total)", cells(String::new(), String::new(), total.gpu_ns, total));
    missing_work(report).for_each(|line| table.line(&line));
    table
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
        for (_, operation) in of_span {
            let &&Operation { gpu_ns, p50_ns, p99_ns, max_ns, .. } = operation;
            let [gpu, mean, p50, p99, max] =
                [gpu_ns, operation.mean_ns(), p50_ns, p99_ns, max_ns].map(duration);
            table.row_shortened_by(
                names::shorten,
                &operation.name,
                [count(operation.count), gpu, mean, p50, p99, max],
            );
        }
    }
    if !rest.is_empty() {
        let sum = |field: fn(&Operation) -> u64| {
            rest.iter().map(|(_, operation)| field(operation)).fold(0, u64::saturating_add)
        };
        let mut cells: [String; 6] = Default::default();
        cells[0] = count(sum(|operation| operation.count));
        cells[1] = duration(sum(|operation| operation.gpu_ns));
        table.row(0, &format!("({} more)", rest.len()), cells);
    }
    table
}

fn waits(report: &Report) -> Columns<4> {
    let headings = ["launch to start", "longest", "GPU idle before", "idle share"];
    let mut table = Columns::new("Why the GPU waited", headings);
    for span in report.rows() {
        let total = &span.total;
        let [mean, longest] = match total.mean_wait_ns() {
            Some(mean_ns) => [mean_ns, total.max_wait_ns].map(duration),
            None => ["-", "-"].map(String::from),
        };
        let cells = [mean, longest, duration(total.idle_ns), percent(total.idle_share())];
        table.row(indent(span), span.name(), cells);
    }
    table.line(
        "A high idle share is launch-bound: the GPU waits for the CPU. A low one is compute-bound.",
    );
    table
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
                duration(slowest.gpu_ns),
                duration(mean_ns),
                format!("+{:.0}%", excess.min(1e6) * 100.),
            ];
        }
        table.row(indent(span), span.name(), cells);
    }
    table
}

fn devices(report: &Report) -> Columns<5> {
    let mut table = Columns::new("Device", ["operations", "GPU", "busy", "idle", "idle share"]);
    for device in &report.devices {
        let &Device { gpu_ns, busy_ns, idle_ns, .. } = device;
        let [gpu, busy, idle] = [gpu_ns, busy_ns, idle_ns].map(duration);
        let idle_share = percent(share(idle_ns, idle_ns.saturating_add(busy_ns)));
        let cells = [count(device.operations), gpu, busy, idle, idle_share];
        table.row(0, &device_name(device, report.processes.len() == 1), cells);
    }
    table
}

fn device_name(device: &Device, with_ordinal: bool) -> String {
    let place = match (&device.pci_address, device.node) {
        (Some(address), _) => address.clone(),
        (None, Some(node)) => format!("node {node}"),
        (None, None) => "unknown device".into(),
    };
    let ordinal = device.ordinal.filter(|_| with_ordinal).map(|ordinal| format!("GPU {ordinal}:"));
    let words = [ordinal, Some(device.host.clone()), Some(place), device.product.clone()];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What a reader must know before trusting the numbers.
fn notes(report: &Report) -> Vec<String> {
    let shared = report.devices.iter().filter(|device| device.processes > 1).count() as u64;
    let mut notes: Vec<_> = [
        (report.late_operations, "Busy and idle times are approximate. Records that came too late"),
        (
            report.rounded_operations,
            "Percentiles are approximate. Durations rounded by a full histogram",
        ),
        (
            report.missed_entries,
            "Entries and CPU times are too low. Entries dropped by a full queue",
        ),
        (report.total.unsized_copies, "More was copied than is shown. Copies of unknown size"),
        (shared, "Busy and idle times are each process's own, summed. Devices that were shared"),
    ]
    .into_iter()
    .filter(|(number, _)| *number > 0)
    .map(|(number, text)| format!("{text}: {}.", count(number)))
    .collect();

    if copies_look_padded(report) {
        let text = "Copies took longer than their sizes explain: their times may include waiting.";
        notes.push(text.into());
    }
    let ranks: BTreeSet<_> = report.processes.iter().filter_map(|process| process.rank).collect();
    let in_job = report.processes.iter().filter_map(|process| process.ranks).max().unwrap_or(0);
    if report.processes.len() > 1 && ranks.len() < in_job as usize {
        notes.push(format!("Only {} of the job's {in_job} ranks are here.", ranks.len()));
    }
    notes
}

/// roctracer counts a copy's hand-over to the copy engine, which a busy CPU can make very long.
fn copies_look_padded(report: &Report) -> bool {
    // Any link to a GPU is quicker than this for each copy and 1 ns for each byte.
    const SET_UP_NS: u64 = 50_000;
    let Totals { gpu_ns, copies, bytes, unsized_copies, .. } = report.total;
    let operations = report.rows().flat_map(|span| &span.operations);
    let copy_ns = operations.filter(|it| it.kind == OperationKind::Copy).map(|it| it.gpu_ns);
    let explained_ns = copies.saturating_mul(SET_UP_NS).saturating_add(bytes);
    let excess_ns = copy_ns.fold(0, u64::saturating_add).saturating_sub(explained_ns);
    unsized_copies == 0 && excess_ns > gpu_ns / 20
}
