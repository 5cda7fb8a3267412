//! A summary as text.

use std::cmp::Reverse;
use std::fmt::{self, Display};
use std::iter::once;

use super::model::{Cost, Kernel, Summary};
use super::occupancy::Occupancy;
use crate::base::columns::{Columns, percent};
use crate::base::text::printable;

const COST_HEADINGS: [&str; 4] = ["hits", "latency", "stall", "share"];

impl Summary {
    /// The summary as text, with at most `hotspots` instructions per kernel.
    pub fn table(&self, hotspots: usize) -> impl Display {
        let Self { kernels, traces, unknown_records, problems, notes } = self;
        let mut lines = Vec::new();
        for kernel in kernels {
            lines.extend(heading(kernel));
            lines.extend(kernel.occupancy.iter().map(occupancy_line));
            lines.extend(state_table(kernel).into_iter().chain(category_table(kernel)));
            lines.extend(hotspot_table(kernel, hotspots).chain([String::new()]));
        }
        let mut end = [counted(kernels.len(), "kernel"), counted(traces, "trace")].join(" in ");
        if kernels.is_empty() && *traces > 0 && problems.is_empty() {
            end += ": no wave ran in a traced shader engine (see --att-shader-engine-mask)";
        }
        lines.push(end);
        if *unknown_records > 0 {
            lines.push(format!("note: records of unknown kinds were skipped: {unknown_records}"));
        }
        lines.extend(notes.iter().map(|note| format!("note: {note}")));
        lines.extend(problems.iter().map(|problem| format!("INCOMPLETE: {problem}")));
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.table(10))
    }
}

fn heading(kernel: &Kernel) -> Vec<String> {
    let mut lines = vec![kernel.label() + if kernel.is_complete { "" } else { "  [INCOMPLETE]" }];
    lines.extend(kernel.span.iter().map(|span| format!("  span       {span}")));
    if let (Some(dispatch), Some(process)) = (kernel.dispatch, &kernel.process) {
        lines.push(format!("  launch     dispatch {dispatch} of {process}"));
    }
    lines.extend(kernel.generation.map(|generation| format!("  GPU        gfx{generation}")));
    let Kernel { waves, traced_waves, sampled_waves, addressed_instructions, .. } = *kernel;
    lines.push(format!(
        "  sampled    instructions of {sampled_waves} ({}) and states of {traced_waves} of the {} \
         in {}",
        share(sampled_waves, waves),
        counted(waves, "wave"),
        counted(kernel.occupancy.len(), "shader engine"),
    ));
    let hint = match kernel.instructions.hits {
        0 => "; none ran on a traced SIMD (see --att-target-cu and --att-simd-select)",
        executed if executed <= addressed_instructions => "",
        _ => "; the others need the kernel's stats_*.csv, code.json or code object",
    };
    let executed = counted(kernel.instructions.hits, "instruction");
    lines.push(format!("  addresses  {addressed_instructions} of {executed}{hint}"));
    lines
}

fn occupancy_line(occupancy: &Occupancy) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let Occupancy { shader_engine, cycles, peak, mean, ref over_time, .. } = *occupancy;
    let bar = |waves: &f64| BARS[((waves * 8.0 / peak as f64).ceil() as usize).min(8)];
    let bars: String = over_time.iter().map(bar).collect();
    let engine = shader_engine.map(|it| format!(" in engine {it}")).unwrap_or_default();
    format!("  occupancy  |{bars}| peak {peak}, mean {mean:.1} over {cycles} cycles{engine}")
}

fn state_table(kernel: &Kernel) -> Vec<String> {
    let total = kernel.states.values().copied().reduce(u64::saturating_add);
    let mut states: Vec<_> = kernel.states.iter().map(|(it, &n)| (it.to_string(), n)).collect();
    states.sort_by_key(|&(_, cycles)| Reverse(cycles));
    states.extend(total.map(|total| ("total".into(), total)));
    let cells = |cycles: u64| [cycles.to_string(), share(cycles, total.unwrap_or(0))];
    aligned("state", ["cycles", "share"], states.into_iter().map(|(name, n)| (name, cells(n))))
}

fn category_table(kernel: &Kernel) -> Vec<String> {
    let mut costs: Vec<_> = kernel.categories.iter().map(|(it, &n)| (it.to_string(), n)).collect();
    costs.sort_by_key(|(_, cost)| Reverse(cost.latency));
    costs.extend((!costs.is_empty()).then(|| ("total".into(), kernel.instructions)));
    let rows = costs.into_iter().map(|(name, cost)| (name, cost_cells(cost, kernel)));
    aligned("category", COST_HEADINGS, rows)
}

fn hotspot_table(kernel: &Kernel, limit: usize) -> impl Iterator<Item = String> {
    let (shown, rest) = kernel.hotspots.split_at(limit.min(kernel.hotspots.len()));
    let rows = shown.iter().map(|it| (it.address.to_string(), cost_cells(it.cost, kernel)));
    let mut lines = aligned("address", COST_HEADINGS, rows);
    // The instruction follows the aligned columns, so that it is never shortened.
    let texts = shown.iter().map(|hotspot| {
        let source = hotspot.source.as_ref().map(|it| format!("  ; {it}")).unwrap_or_default();
        hotspot.text.clone().unwrap_or_default() + &source
    });
    for (line, text) in lines.iter_mut().skip(1).zip(once("instruction".into()).chain(texts)) {
        *line += &format!("  {text}");
    }
    let more = (limit > 0 && !rest.is_empty()).then(|| format!("  and {} more", rest.len()));
    lines.into_iter().chain(more)
}

fn cost_cells(Cost { hits, latency, stall }: Cost, kernel: &Kernel) -> [String; 4] {
    let share = share(latency, kernel.instructions.latency);
    [hits.to_string(), latency.to_string(), stall.to_string(), share]
}

/// An empty line, the headings and the rows. With no rows, nothing.
fn aligned<const N: usize>(
    title: &str,
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = (String, [String; N])>,
) -> Vec<String> {
    if rows.len() == 0 {
        return Vec::new();
    }
    let mut columns = Columns::new(&format!("  {title}"), headings);
    rows.for_each(|(name, cells)| columns.row(1, &name, cells));
    columns.to_string().lines().map(String::from).collect()
}

fn share(part: u64, whole: u64) -> String {
    percent((whole > 0).then(|| part as f64 / whole as f64))
}

fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
