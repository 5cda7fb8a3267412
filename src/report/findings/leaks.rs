//! The `leak` finding.

use super::loops::Loops;
use super::steps::{self, occurrences};
use super::sums::{part, sum};
use super::thresholds::{LEAK_EDGE_SHARE, POOL_GROWTHS};
use crate::base::columns::{bytes, count};
use crate::report::model::{CallClass, FindingKind, Holding};

pub(super) fn leak(loops: &mut Loops<'_>) {
    let all_loops = loops.active_ns();
    for step in loops.steps() {
        // A span that launches no kernel may be entered only while a pool grows.
        let computes = loops.span(step).total.kernels > 0;
        let active = if computes { steps::active_ns(&loops.tree, step) } else { all_loops };
        let leaks = Vec::from_iter(loops.within(step).filter_map(|place| {
            let holding = loops.span(place).holding?;
            keeps_growing(loops, step, place, &holding, active?).then_some((place, holding))
        }));
        let place =
            loops.innermost(step, leaks.iter().map(|(place, holding)| (*place, holding.bytes)));
        let inside = || leaks.iter().filter(|(inner, _)| loops.tree.within(place).contains(inner));
        let Some(&(largest, holding)) = inside().max_by_key(|(_, holding)| holding.bytes) else {
            continue;
        };
        let held_bytes = sum(inside().map(|(_, holding)| holding.bytes));
        let calls = inside().flat_map(|&(inner, _)| &loops.span(inner).calls);
        let allocating_ns =
            sum(calls.filter(|call| call.kind == CallClass::Allocate).map(|call| call.host_ns));
        let message = format!(
            "It still holds {} of device memory{}, and grows by {} a step: {} occurrences kept what \
             they allocated. Free or reuse those buffers, and look for a collection that only grows.",
            bytes(held_bytes),
            loops.mostly_in(place, largest),
            bytes(held_bytes / occurrences(loops.span(step)).max(1)),
            count(holding.occurrences),
        );
        let kept_share = holding.occurrences as f64 / holding.allocating_occurrences.max(1) as f64;
        loops.raise(
            FindingKind::Leak,
            loops.span(place),
            part(allocating_ns, kept_share.min(1.)),
            message,
        );
    }
}

fn keeps_growing(
    loops: &Loops<'_>,
    step: usize,
    place: usize,
    holding: &Holding,
    (first_ns, last_ns): (u64, u64),
) -> bool {
    let processes = steps::processes(loops.report, loops.span(place));
    let (growths, steps) =
        (holding.occurrences / processes, occurrences(loops.span(step)) / processes);
    if !loops.is_often(place, holding.occurrences)
        || growths <= steps / 2 && growths <= POOL_GROWTHS
    {
        return false;
    }
    // A slow warm-up would make the rest of the loop look like its last part.
    let (cpu, whole_ns) = (loops.cpu[step], last_ns.saturating_sub(first_ns));
    let usual_ns = cpu.ns.saturating_sub(cpu.one_off_ns) / processes;
    let length_ns = whole_ns.saturating_sub(cpu.one_off_ns / processes).max(usual_ns).min(whole_ns);
    let edge_ns = part(length_ns, LEAK_EDGE_SHARE);
    let began_early = last_ns.saturating_sub(holding.first_ns) >= length_ns - edge_ns
        || holding.occurrences >= part(holding.allocating_occurrences, 1. - LEAK_EDGE_SHARE);
    // The host can run ahead of the GPU, so the step's own count comes before the clock.
    let is_in_each_step = loops.span(step).total.kernels > 0
        && holding.occurrences >= occurrences(loops.span(place)).max(steps);
    is_in_each_step || began_early && last_ns.saturating_sub(holding.last_ns) <= edge_ns
}
