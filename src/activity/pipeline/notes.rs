//! What a live report says that it lacks, and what to do about it.

use std::sync::atomic::Ordering::Relaxed;

use super::totals::RunningTotals;
use crate::activity::attribution::LayerState;
use crate::record::Coverage;

/// The start of the name of each thread on which cubecl calls HIP, and of burn's fusion threads.
const CUBECL_THREAD: &str = "DSD-";
const FUSION_THREAD: &str = "DSU-";

/// What to do about it, if most GPU time was launched outside all spans.
pub(super) fn advice(totals: &RunningTotals) -> Option<String> {
    let threads = totals.unattributed_threads();
    let name = threads.first()?;
    Some(if let Some(remedy) = burn_remedy(&threads).filter(|_| name.starts_with(CUBECL_THREAD)) {
        format!("most GPU work is unattributed, as cubecl's thread {name} launches it: {remedy}")
    } else {
        format!(
            "most GPU work is unattributed: the thread {name} launches it outside all spans. \
             Enter a span there, carry an activity::Context to it, or, for a framework's own \
             thread, hold activity::adopt({name:?}, flush) inside your spans"
        )
    })
}

pub(super) fn of_totals(
    layer: &LayerState,
    totals: &RunningTotals,
    coverage: Coverage,
) -> Vec<String> {
    let mut notes = Vec::new();
    let is_from_cubecl =
        totals.unattributed_threads().first().is_some_and(|it| it.starts_with(CUBECL_THREAD));
    notes.extend(advice(totals).filter(|_| is_from_cubecl));
    if layer.missed_calls.load(Relaxed) > 0 {
        notes
            .push("host calls are left out, as they came faster than they could be counted".into());
    } else if layer.options.has_host_calls && totals.stats.delivered > 0 && !coverage.host_calls {
        notes.push("blocking calls and allocations are left out, as this tracer does not report HIP's calls".into());
    }
    if totals.missed_occurrences > 0 {
        let count = totals.missed_occurrences;
        notes.push(format!(
            "{count} occurrences are left out, as they ended faster than they could be counted"
        ));
    }
    if let Some(weight) =
        layer.options.fields.weight.as_ref().filter(|_| totals.has_unweighted_batch)
    {
        notes.push(format!(
            "some batches were shared equally, as a request had no number in `{weight}`, or all had 0"
        ));
    }
    notes
}

/// These read the process's threads, so no lock may be held.
pub(super) fn of_layer(layer: &LayerState) -> Vec<String> {
    let mut notes = Vec::new();
    let remedy = burn_remedy(&layer.adopted_threads.lock());
    if let Some(remedy) = remedy.filter(|_| has_fusion_thread()) {
        notes.push(format!(
            "kernels may be under the wrong spans, as burn's fusion runs operations later than \
             activity::adopt can follow: remove adopt, {remedy}"
        ));
    }
    let fields = layer.options.fields.names().filter(|name| !layer.has_seen_field(name));
    notes.extend(fields.map(|name| format!("no span has had the field `{name}`")));
    let slow = layer.options.slow_spans.as_ref().filter(|slow| !layer.has_seen_span(slow.name()));
    notes.extend(slow.map(|slow| {
        format!("no operation's event was sent, as no span has had the name `{}`", slow.name())
    }));
    notes.dedup();
    notes
}

/// `None` if none of the threads is cubecl's. Their names end with their GPUs' numbers.
fn burn_remedy(threads: &[impl AsRef<str>]) -> Option<String> {
    let number =
        |name: &str| name.strip_prefix(CUBECL_THREAD)?.rsplit('-').next()?.parse::<u32>().ok();
    let mut gpus: Vec<_> = threads.iter().filter_map(|name| number(name.as_ref())).collect();
    gpus.sort_unstable();
    gpus.first()?;
    Some(format!(
        "add the crate tracing-roctx-burn, and `.with(tracing_roctx_burn::layer({gpus:?}))` after the other layers"
    ))
}

fn has_fusion_thread() -> bool {
    let mut threads = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    threads.any(|thread| {
        std::fs::read(thread.path().join("comm"))
            .is_ok_and(|it| it.starts_with(FUSION_THREAD.as_bytes()))
    })
}
