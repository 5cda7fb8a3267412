//! A summary as text.

use std::fmt::{self, Display, Formatter};

use super::{Cost, Kernel, Occupancy, Summary};
use crate::base::text::printable;

impl Summary {
    /// The summary as text, with at most `hotspots` instructions per kernel.
    pub fn table(&self, hotspots: usize) -> impl Display {
        Table { summary: self, hotspots }
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.table(10).fmt(f)
    }
}

struct Table<'a> {
    summary: &'a Summary,
    hotspots: usize,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Summary { kernels, traces, unknown_records, problems, notes } = self.summary;
        for kernel in kernels {
            write_heading(f, kernel)?;
            kernel.occupancy.iter().try_for_each(|it| write_occupancy(f, it))?;
            write_states(f, kernel)?;
            write_categories(f, kernel)?;
            write_hotspots(f, kernel, self.hotspots)?;
            writeln!(f)?;
        }
        write!(f, "{} in {}", counted(kernels.len(), "kernel"), counted(*traces, "trace"))?;
        if kernels.is_empty() && *traces > 0 && problems.is_empty() {
            write!(f, ": no wave ran in a traced shader engine (see --att-shader-engine-mask)")?;
        }
        if *unknown_records > 0 {
            write!(f, "\nnote: records of unknown kinds were skipped: {unknown_records}")?;
        }
        notes.iter().try_for_each(|note| write!(f, "\nnote: {}", printable(note)))?;
        problems.iter().try_for_each(|problem| write!(f, "\nINCOMPLETE: {}", printable(problem)))
    }
}

fn write_heading(f: &mut Formatter<'_>, kernel: &Kernel) -> fmt::Result {
    let mark = if kernel.is_complete { "" } else { "  [INCOMPLETE]" };
    writeln!(f, "{}{mark}", printable(&kernel.label()))?;
    if let Some(span) = &kernel.span {
        writeln!(f, "  span       {}", printable(span))?;
    }
    if let (Some(dispatch), Some(process)) = (kernel.dispatch, &kernel.process) {
        writeln!(f, "  launch     dispatch {dispatch} of {}", printable(process))?;
    }
    if let Some(generation) = kernel.generation {
        writeln!(f, "  GPU        gfx{generation}")?;
    }
    let Kernel { waves, traced_waves, sampled_waves, addressed_instructions, .. } = *kernel;
    writeln!(
        f,
        "  sampled    instructions of {sampled_waves} ({}) and states of {traced_waves} of the {} \
         in {}",
        share(sampled_waves, waves),
        counted(waves, "wave"),
        counted(kernel.occupancy.len(), "shader engine"),
    )?;
    let executed = kernel.instructions.hits;
    let hint = if executed == 0 {
        "; none ran on a traced SIMD (see --att-target-cu and --att-simd-select)"
    } else if addressed_instructions < executed {
        "; the others need the kernel's stats_*.csv, code.json or code object"
    } else {
        ""
    };
    writeln!(
        f,
        "  addresses  {addressed_instructions} of {}{hint}",
        counted(executed, "instruction")
    )
}

fn write_occupancy(f: &mut Formatter<'_>, occupancy: &Occupancy) -> fmt::Result {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let Occupancy { shader_engine, cycles, peak, mean, ref over_time, .. } = *occupancy;
    let bar = |waves: &f64| BARS[((waves * 8.0 / peak as f64).ceil() as usize).min(8)];
    let bars: String = over_time.iter().map(bar).collect();
    let engine = shader_engine.map(|it| format!(" in engine {it}")).unwrap_or_default();
    writeln!(f, "  occupancy  |{bars}| peak {peak}, mean {mean:.1} over {cycles} cycles{engine}")
}

fn write_states(f: &mut Formatter<'_>, kernel: &Kernel) -> fmt::Result {
    let total = kernel.states.values().fold(0, |sum: u64, &cycles| sum.saturating_add(cycles));
    let mut states: Vec<_> = kernel.states.iter().map(|(it, &n)| (it.to_string(), n)).collect();
    if states.is_empty() {
        return Ok(());
    }
    states.sort_by_key(|&(_, cycles)| std::cmp::Reverse(cycles));
    states.push(("total".into(), total));
    let rows = states.into_iter().map(|(name, n)| vec![name, n.to_string(), share(n, total)]);
    write_grid(f, &["state", "cycles", "share"], rows)
}

fn write_categories(f: &mut Formatter<'_>, kernel: &Kernel) -> fmt::Result {
    let mut costs: Vec<_> = kernel.categories.iter().map(|(it, &n)| (it.to_string(), n)).collect();
    if costs.is_empty() {
        return Ok(());
    }
    costs.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.latency));
    costs.push(("total".into(), kernel.instructions));
    let rows = costs.into_iter().map(|(name, cost)| cost_row(name, cost, kernel));
    write_grid(f, &["category", "hits", "latency", "stall", "share"], rows)
}

fn write_hotspots(f: &mut Formatter<'_>, kernel: &Kernel, most: usize) -> fmt::Result {
    if kernel.hotspots.is_empty() || most == 0 {
        return Ok(());
    }
    let rows = kernel.hotspots.iter().take(most).map(|hotspot| {
        let mut row = cost_row(hotspot.address.to_string(), hotspot.cost, kernel);
        let source = hotspot.source.as_ref().map(|it| format!("  ; {it}")).unwrap_or_default();
        let text = hotspot.text.clone().unwrap_or_default() + &source;
        row.push(printable(&text).into_owned());
        row
    });
    write_grid(f, &["address", "hits", "latency", "stall", "share", "instruction"], rows)?;
    match kernel.hotspots.len().saturating_sub(most) {
        0 => Ok(()),
        rest => writeln!(f, "  and {rest} more"),
    }
}

fn cost_row(name: String, cost: Cost, kernel: &Kernel) -> Vec<String> {
    let share = share(cost.latency, kernel.instructions.latency);
    vec![name, cost.hits.to_string(), cost.latency.to_string(), cost.stall.to_string(), share]
}

/// Names stand to the left, numbers to the right, and an instruction's text as it comes.
fn write_grid(
    f: &mut Formatter<'_>,
    titles: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> fmt::Result {
    let header = titles.iter().map(|&title| title.to_owned()).collect();
    let rows: Vec<Vec<String>> = [header].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..titles.len()).map(width).collect();
    writeln!(f)?;
    for row in &rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            match (column, titles[column]) {
                (0, _) => write!(f, "  {cell:<width$}")?,
                (_, "instruction") => write!(f, "  {cell}")?,
                _ => write!(f, "  {cell:>width$}")?,
            }
        }
        writeln!(f)?;
    }
    Ok(())
}

fn share(part: u64, whole: u64) -> String {
    if whole == 0 {
        return "-".into();
    }
    format!("{:.1}%", part as f64 * 100.0 / whole as f64)
}

fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
