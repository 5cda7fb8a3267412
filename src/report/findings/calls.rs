//! The findings about calls to HIP: `allocation_in_loop`, `pageable_copy` and `blocking_call`.

use super::loops::{Loops, short};
use super::steps::occurrences;
use super::sums::sum;
use super::thresholds::{COST_SHARE, LARGE_COPY_BYTES, MAX_IDLE_PER_WAIT, SMALL_COST_SHARE};
use crate::base::columns::{bytes, count, duration};
use crate::record::OperationKind;
use crate::report::model::{Call, CallClass, FindingKind};

/// One span's calls to one function.
struct Site<'a> {
    place: usize,
    call: &'a Call,
    /// The gaps that began in them, and ended in the same step.
    idle_after_ns: u64,
    cost_ns: u64,
}

/// The calls of a loop that `is_wanted`.
fn sites<'a>(loops: &Loops<'a>, step: usize, is_wanted: impl Fn(&Call) -> bool) -> Vec<Site<'a>> {
    let stalled_ns = sum(loops.within(step).map(|place| loops.stalls[place].ns()));
    let mut sites = Vec::new();
    for place in loops.within(step) {
        for call in loops.span(place).calls.iter().filter(|call| is_wanted(call)) {
            // After the wait that ends a step, the thread leaves the step before it launches.
            let gaps = || call.idle_after_by_depth.iter().skip(loops.span(step).path.len());
            let idle_ns = sum(gaps().map(|&(_, ns)| ns)).min(stalled_ns);
            let waited_ns = call.host_ns.saturating_mul(loops.gpus);
            let is_cause = loops.is_often(place, sum(gaps().map(|&(count, _)| count)))
                && idle_ns / MAX_IDLE_PER_WAIT <= waited_ns;
            let idle_after_ns = if is_cause { idle_ns } else { 0 };
            sites.push(Site { place, call, idle_after_ns, cost_ns: idle_after_ns.min(waited_ns) });
        }
    }
    sites
}

/// Counts the calls' own time too, as far as the GPU must have idled during it.
fn add_time_in_calls(loops: &Loops<'_>, sites: &mut [Site<'_>]) {
    for of_span in sites.chunk_by_mut(|a, b| a.place == b.place) {
        let stalls = loops.stalls[of_span[0].place];
        let counted_ns = sum(of_span.iter().map(|site| site.cost_ns));
        let mut left_ns = stalls.ns().saturating_sub(stalls.max_own_ns).saturating_sub(counted_ns);
        for site in of_span {
            let more_ns = left_ns.min(site.call.host_ns.saturating_sub(site.cost_ns));
            (site.cost_ns, left_ns) = (site.cost_ns + more_ns, left_ns - more_ns);
        }
    }
}

fn total(sites: &[Site<'_>], figure: impl Fn(&Site<'_>) -> u64) -> u64 {
    sum(sites.iter().map(figure))
}

/// Keeps the sites in the innermost span that has most of the weight, and returns that span. All of
/// the sites' gaps are then explained.
fn blame(
    loops: &mut Loops<'_>,
    step: usize,
    sites: &mut Vec<Site<'_>>,
    weight: fn(&Site<'_>) -> u64,
) -> usize {
    sites.iter().for_each(|site| loops.explain(step, site.place, site.idle_after_ns));
    let place = loops.innermost(step, sites.iter().map(|site| (site.place, weight(site))));
    sites.retain(|site| loops.tree.within(place).contains(&site.place));
    sites.sort_by_key(|site| std::cmp::Reverse((site.cost_ns, site.call.host_ns)));
    place
}

/// Such as `80 calls of hipFree in 20 steps`. The first site has the name.
fn calls_in_steps(loops: &Loops<'_>, step: usize, place: usize, sites: &[&Site<'_>]) -> String {
    let Some(first) = sites.first() else { return String::new() };
    let same = sites.iter().filter(|site| site.call.name == first.call.name);
    format!(
        "{} calls of {}{} in {} steps",
        count(sum(same.map(|site| site.call.count))),
        short(&first.call.name),
        loops.mostly_in(place, first.place),
        count(occurrences(loops.span(step))),
    )
}

pub(super) fn allocation_in_loop(loops: &mut Loops<'_>) {
    let steps = loops.steps();
    let calls =
        steps.iter().flat_map(|&step| loops.within(step)).flat_map(|it| &loops.span(it).calls);
    let allocations = sum(calls.filter(|call| call.kind == CallClass::Allocate).map(|it| it.count));
    for step in steps {
        let mut sites =
            sites(loops, step, |call| !matches!(call.kind, CallClass::Wait | CallClass::Copy));
        add_time_in_calls(loops, &mut sites);
        let of_kind =
            |kind| total(&sites, |site| if site.call.kind == kind { site.call.count } else { 0 });
        let blocking = of_kind(CallClass::Free);
        let frees = blocking.saturating_add(of_kind(CallClass::AsyncFree));
        // Frees of what was allocated before the loop are the end of the program.
        let is_cycle = loops.is_often(step, frees) && allocations >= frees / 2;
        // A pool is the remedy, so it is at fault only if it is slow.
        let blocks_in_most_steps = blocking > occurrences(loops.span(step)) / 2;
        let cost_ns = total(&sites, |site| site.cost_ns);
        if !is_cycle || !blocks_in_most_steps && !loops.is_costly(cost_ns, COST_SHARE) {
            continue;
        }
        let place = blame(loops, step, &mut sites, |site| site.call.count);
        let frees =
            Vec::from_iter(sites.iter().filter(|site| site.call.kind != CallClass::Allocate));
        let frees = if frees.is_empty() { Vec::from_iter(&sites) } else { frees };
        let (why, remedy) = match blocking {
            0 => ("", "raise the pool's release threshold"),
            _ => (", as a free waits for the whole GPU", "use hipMallocAsync and hipFreeAsync"),
        };
        let message = format!(
            "It allocates and frees device memory again and again: {}, and {} spent on both{why}. \
             Allocate once and reuse the buffers, or {remedy}.",
            calls_in_steps(loops, step, place, &frees),
            duration(total(&sites, |site| site.call.host_ns)),
        );
        loops.raise(FindingKind::AllocationInLoop, loops.span(place), cost_ns, message);
    }
}

fn is_large_pageable_copy(call: &Call) -> bool {
    let mean_bytes = call.bytes.and_then(|bytes| bytes.checked_div(call.count));
    call.pageable > call.count / 2 && mean_bytes.is_some_and(|bytes| bytes >= LARGE_COPY_BYTES)
}

pub(super) fn pageable_copy(loops: &mut Loops<'_>) {
    let total_time = &loops.report.total;
    let overlap_ns = total_time.gpu_ns.saturating_sub(total_time.busy_ns);
    for step in loops.steps() {
        let mut sites = sites(loops, step, is_large_pageable_copy);
        sites.retain(|site| loops.is_often(site.place, site.call.pageable));
        add_time_in_calls(loops, &mut sites);
        for site in &mut sites {
            // Pinned memory would let kernels run beside the copies, unless they do already.
            let copies = loops.span(site.place).operations.iter();
            let copy_ns =
                sum(copies.filter(|it| it.kind == OperationKind::Copy).map(|it| it.gpu_ns));
            let cost_ns = site.cost_ns.saturating_add(copy_ns.saturating_sub(overlap_ns));
            site.cost_ns = cost_ns.min(site.call.pageable_ns);
        }
        // A loader on its own thread may block as it likes, until the GPU really waits for it.
        let share = if loops.span(step).total.kernels > 0 { SMALL_COST_SHARE } else { COST_SHARE };
        let cost_ns = total(&sites, |site| site.cost_ns);
        if !loops.is_costly(cost_ns, share) {
            continue;
        }
        let place = blame(loops, step, &mut sites, |site| site.cost_ns);
        let message = format!(
            "{} copy {} from or to pageable memory, and each blocks its thread: no kernel ran for {}. \
             Copy through a pinned buffer (hipHostMalloc), on a stream of its own.",
            calls_in_steps(loops, step, place, &Vec::from_iter(&sites)),
            bytes(total(&sites, |site| site.call.bytes.unwrap_or(0))),
            loops.time_and_share(cost_ns),
        );
        loops.raise(FindingKind::PageableCopy, loops.span(place), cost_ns, message);
    }
}

pub(super) fn blocking_call(loops: &mut Loops<'_>) {
    let is_wait = |call: &Call| {
        call.kind == CallClass::Wait
            || call.kind == CallClass::Copy && !is_large_pageable_copy(call)
    };
    for step in loops.steps() {
        let mut sites = sites(loops, step, is_wait);
        sites.retain(|site| site.cost_ns > 0);
        let cost_ns = total(&sites, |site| site.cost_ns);
        if !loops.is_costly(cost_ns, COST_SHARE) {
            continue;
        }
        let place = blame(loops, step, &mut sites, |site| site.cost_ns);
        let remedy = match sites.first().map(|site| site.call.kind) {
            Some(CallClass::Copy) => "Keep values on the GPU, and read them once at the step's end",
            _ => "Wait once at the step's end, and order streams with hipStreamWaitEvent",
        };
        let message = format!(
            "It waits for the GPU in the middle of a step: {}. The GPU then has nothing queued, \
             and idles for {}. {remedy}.",
            calls_in_steps(loops, step, place, &Vec::from_iter(&sites)),
            loops.time_and_share(total(&sites, |site| site.idle_after_ns)),
        );
        loops.raise(FindingKind::BlockingCall, loops.span(place), cost_ns, message);
    }
}
