//! The tables of processes and devices.

use super::cells::{estimated_duration, if_known, marked_percent, unless_zero};
use super::rows::{Row, Table};
use super::spans;
use crate::base::columns::{bytes, count, cut_middle, duration};
use crate::export::notes::{self, mark, marked_duration, ratio_mark};
use crate::report::model::share;
use crate::report::{Device, Report};

pub(super) fn slowest<'a>(report: &Report, limit: usize) -> Table<'a> {
    let mut table = Table::new("Slowest process", &["process", "GPU", "mean of all", "above it"]);
    if report.processes.len() < 2 {
        return table;
    }
    spans::fill(&mut table, report, limit, |span| {
        let slowest =
            span.slowest.and_then(|it| Some((report.processes.get(it.process)?, it.gpu_ns)));
        let Some((process, gpu_ns)) = slowest else { return vec!["-".into(); 4] };
        let mean_ns = span.total.gpu_ns / report.processes.len() as u64;
        let excess = share(gpu_ns.saturating_sub(mean_ns), mean_ns).unwrap_or(0.);
        vec![
            cut_middle(&process.to_string(), 32),
            marked_duration(&span.total, gpu_ns),
            marked_duration(&span.total, mean_ns),
            format!("{}+{:.0}%", ratio_mark(&span.total), excess.min(1e6) * 100.),
        ]
    });
    table
}

/// It is not known on which device missing or estimated work ran, so all get the total's marks.
pub(super) fn devices<'a>(report: &Report, limit: usize) -> Table<'a> {
    let total = &report.total;
    let headings = ["operations", "GPU", "busy", "idle", "idle share", "not collected", "peak"];
    let mut table = Table::new("Device", &headings);
    let row = |(device, name): (&Device, String)| {
        let &Device { gpu_ns, busy_ns, idle_ns, .. } = device;
        let cells = [
            mark(total.incomplete, 0).to_owned() + &count(device.operations),
            marked_duration(total, gpu_ns),
            marked_duration(total, busy_ns),
            estimated_duration(total.estimates, idle_ns),
            marked_percent(total, share(idle_ns, idle_ns.saturating_add(busy_ns))),
            unless_zero(device.uncollected_ns, duration),
            if_known(device.peak_bytes, bytes),
        ];
        Row::new(0, name, cells)
    };
    table.first(limit, report.devices.iter().zip(device_names(report)).map(row));
    table.remove_if_empty(&["not collected", "peak"]);
    if let uncollected_ns @ 1.. = notes::uncollected_ns(report) {
        let time = duration(uncollected_ns);
        table
            .footnotes
            .push(format!("{time} was not collected, and counts as neither busy nor idle."));
    }
    table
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
