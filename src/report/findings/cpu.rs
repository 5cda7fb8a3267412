//! The findings about a CPU that is too slow for the GPU: `launch_bound` and `host_bound`.

use super::loops::Loops;
use super::stalls::Stalls;
use super::steps::occurrences;
use super::sums::sum;
use super::thresholds::{COST_SHARE, MANY_KERNELS, PREEMPTION_RATIO, REPEATS, SHORT_KERNEL_RATIO};
use crate::base::columns::{count, duration};
use crate::record::OperationKind;
use crate::report::model::{FindingKind, Operation, Span};

fn own_kernels(span: &Span) -> impl Iterator<Item = &Operation> {
    span.operations.iter().filter(|operation| operation.kind == OperationKind::Kernel)
}

/// The part of the stalls that launching takes.
fn launching_ns(stalls: Stalls) -> u64 {
    let is_preempted = stalls.long_ns / PREEMPTION_RATIO <= stalls.short_ns;
    if is_preempted { stalls.ns() } else { stalls.short_ns }.min(stalls.max_own_ns)
}

pub(super) fn launch_bound(loops: &mut Loops<'_>) {
    for step in loops.steps_and_phases() {
        // A span around the launching ones has the time between them.
        let launching = loops.within(step).filter(|&place| loops.span(place).total.kernels > 0);
        let costs = Vec::from_iter(launching.map(|it| (it, launching_ns(loops.stalls[it]))));
        let place = loops.innermost(step, costs.iter().copied());
        let cost_ns = sum(costs.iter().map(|&(_, ns)| ns));
        let inside =
            Vec::from_iter(costs.iter().filter(|it| loops.tree.within(place).contains(&it.0)));

        let kernels = || inside.iter().flat_map(|it| own_kernels(loops.span(it.0)));
        let short_gaps_ns = sum(inside.iter().map(|it| loops.stalls[it.0].short_ns.min(it.1)));
        let gap_ns = short_gaps_ns / sum(kernels().map(|it| it.count)).max(1);
        let short = || kernels().filter(|it| it.p50_ns / SHORT_KERNEL_RATIO < gap_ns);
        let launches = sum(short().map(|it| it.count));
        let steps = occurrences(loops.span(step)).max(REPEATS);
        if !loops.is_costly(cost_ns, COST_SHARE) || launches / steps < MANY_KERNELS {
            continue;
        }
        let message = format!(
            "It launches {} kernels of {} on average, and each launch leaves the GPU idle for {}: \
             in all {}. Fuse the kernels, give each more work, or replay them as a graph.",
            count(launches),
            duration(sum(short().map(|it| it.gpu_ns)) / launches),
            duration(sum(inside.iter().map(|it| it.1)) / sum(kernels().map(|it| it.count))),
            loops.time_and_share(cost_ns),
        );
        for (place, ns) in costs {
            let stalls = &mut loops.stalls[place];
            stalls.remove(ns.saturating_sub(stalls.short_ns));
        }
        loops.raise(FindingKind::LaunchBound, loops.span(place), cost_ns, message);
    }
}

pub(super) fn host_bound(loops: &mut Loops<'_>) {
    for step in loops.steps() {
        // What is too small in each of several spans can be much in the span around them.
        let mut costs = vec![0; loops.tree.within(step).len()];
        for place in loops.tree.within(step).rev() {
            let (span, stalls) = (loops.span(place), loops.stalls[place]);
            let inner_ns = sum(loops.tree.children(place).map(|child| costs[child - step]));
            let own_ns = stalls.long_ns.min(stalls.max_own_ns);
            // Stalls all over a step that launches are noise, with no one span to fix.
            let is_summed = span.total.operations() == 0;
            let cost_ns = if is_summed { own_ns.saturating_add(inner_ns) } else { own_ns };
            if !loops.is_costly(cost_ns, COST_SHARE) {
                costs[place - step] = cost_ns;
                continue;
            }
            // Only a source that has the calls' arguments knows which copies block.
            let may_copy_pageable = span.total.copies > 0 && span.total.allocated_bytes.is_none();
            let doubt = match loops.span(step).total.operations() {
                0 => " If it only waits for requests, say so in its name.",
                _ if may_copy_pageable => {
                    " It also copies, which blocks if the memory is pageable."
                }
                _ => "",
            };
            let message = format!(
                "The GPU idles for {}, while it computes or waits on the CPU: {} in each of {} \
                 occurrences. Do that ahead on another thread, or after launching the GPU's next work.{doubt}",
                loops.time_and_share(cost_ns),
                duration(cost_ns / loops.gpus / occurrences(span).max(1)),
                count(occurrences(span)),
            );
            loops.raise(FindingKind::HostBound, span, cost_ns, message);
        }
    }
}
