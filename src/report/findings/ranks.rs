//! The findings about several ranks: `straggler` and `exposed_communication`.

use super::loops::{Loops, short};
use super::sums::{part, sum};
use super::thresholds::{COST_SHARE, INNER_SHARE, LOCKSTEP_SHARE, STRAGGLER_RATIO};
use crate::base::columns::{count, duration};
use crate::record::{Name, OperationKind};
use crate::report::model::{FindingKind, Operation, ProcessTime, Span};

/// One process's time in a span, beside the median of the others'.
#[derive(Clone, Copy)]
struct Lag {
    process: usize,
    ns: u64,
    median_ns: u64,
}

impl Lag {
    /// Of `process`, or else of the slowest.
    fn of(span: &Span, process: Option<usize>, time: fn(&ProcessTime) -> u64) -> Option<Self> {
        let all = &span.gpu_ns_by_process;
        let most = all.iter().map(|it| it.occurrences).max()?;
        if span.total.incomplete || all.iter().any(|it| it.occurrences < part(most, LOCKSTEP_SHARE))
        {
            return None;
        }
        let candidates =
            all.iter().filter(|it| process.is_none_or(|process| it.process == process));
        let slowest = candidates.max_by_key(|it| time(it))?;
        let mut others =
            Vec::from_iter(all.iter().filter(|it| it.process != slowest.process).map(time));
        others.sort_unstable();
        Some(Self {
            process: slowest.process,
            ns: time(slowest),
            median_ns: *others.get(others.len() / 2)?,
        })
    }

    fn excess_ns(self) -> u64 {
        self.ns.saturating_sub(self.median_ns)
    }
}

/// The quicker ranks wait for the slower ones in collectives, so those do not count.
fn computing_ns(time: &ProcessTime) -> u64 {
    time.gpu_ns.saturating_sub(time.communication_ns)
}

/// Returns each span's cost as a straggler.
pub(super) fn straggler(loops: &mut Loops<'_>) -> Vec<u64> {
    let mut costs = vec![0; loops.tree.spans.len()];
    let steps = loops.steps();
    // Without steps to count, only ranks can be taken to have the same work.
    let are_ranks = loops.report.processes.iter().all(|process| process.rank.is_some());
    for mut place in if are_ranks { loops.steps_and_phases() } else { steps.clone() } {
        let Some(whole) = Lag::of(loops.span(place), None, computing_ns) else { continue };
        let mut lag = whole;
        let inner =
            |child| Some((child, Lag::of(loops.span(child), Some(whole.process), computing_ns)?));
        let has_most =
            |(_, it): &(usize, Lag)| it.excess_ns() > part(whole.excess_ns(), INNER_SHARE);
        while let Some(found) = loops.tree.children(place).filter_map(inner).find(has_most) {
            (place, lag) = found;
        }
        // A rank that is slower in one span and quicker in the next holds up nobody.
        let excess_ns = lag.excess_ns().min(whole.excess_ns());
        costs[place] = raise_straggler(loops, loops.span(place), lag, excess_ns, true);
    }
    if let Some(lag) = Lag::of(&loops.report.unattributed, None, computing_ns)
        .filter(|_| are_ranks && steps.is_empty())
    {
        raise_straggler(loops, &loops.report.unattributed, lag, lag.excess_ns(), true);
    }
    for place in Vec::from_iter(steps.into_iter().flat_map(|step| loops.within(step))) {
        let span = loops.span(place);
        let lag = Lag::of(span, None, |time| time.stalled_ns);
        let Some(lag) = lag.filter(|_| !loops.waits_for_requests[place]) else { continue };
        // Its slowest occurrences may be its warm-up, or hiccups.
        let slowest = span.occurrences.iter().flat_map(|all| &all.slowest);
        let slowest_ns = sum(slowest.filter(|it| it.process == lag.process).map(|it| it.cpu_ns));
        let excess_ns = lag.excess_ns().saturating_sub(slowest_ns.saturating_mul(loops.gpus));
        let excess_ns = excess_ns.min(span.long_stalled_ns).min(loops.stalls[place].max_own_ns);
        if let cost_ns @ 1.. = raise_straggler(loops, span, lag, excess_ns, false) {
            costs[place] = cost_ns.max(costs[place]);
            loops.stalls[place].remove(lag.excess_ns());
        }
    }
    costs
}

/// Every rank's step takes `excess_ns` longer. Returns the cost, or 0 if it is no finding.
fn raise_straggler(
    loops: &mut Loops<'_>,
    span: &Span,
    lag: Lag,
    excess_ns: u64,
    is_gpu: bool,
) -> u64 {
    let processes = &loops.report.processes;
    let cost_ns = excess_ns.saturating_mul(processes.len() as u64);
    let is_slow =
        lag.ns >= part(lag.median_ns, STRAGGLER_RATIO) && loops.is_costly(cost_ns, COST_SHARE);
    let Some(process) = processes.get(lag.process).filter(|_| is_slow) else { return 0 };
    let (what, remedy) = match is_gpu {
        true => {
            ("computes", "Give the ranks equal work, and check that GPU's clocks and other users")
        }
        false => ("keeps the GPU idle", "Check that rank's data, disk and CPU cores"),
    };
    let message = format!(
        "In {} it {what} for {}, against a median of {} in the others, which must wait for it. {remedy}.",
        short(&process.to_string()),
        duration(lag.ns),
        duration(lag.median_ns),
    );
    loops.raise(FindingKind::Straggler, span, cost_ns, message);
    cost_ns
}

fn collectives(span: &Span) -> impl Iterator<Item = &Operation> {
    let operations = span.operations.iter().filter(|_| span.total.communication_ns > Some(0));
    operations.filter(|it| it.kind == OperationKind::Kernel && Name::new(&it.name).is_collective())
}

pub(super) fn exposed_communication(loops: &mut Loops<'_>) {
    let report = loops.report;
    let processes = report.processes.len().max(1) as u64;
    let stragglers = loops.findings.iter().filter(|it| it.kind == FindingKind::Straggler);
    let waiting_ns = sum(stragglers.map(|it| it.cost_ns - it.cost_ns / processes));
    let exposed_ns = |span: &Span| span.total.exposed_communication_ns.unwrap_or(0);
    // The first collective also waits for the other ranks to start.
    let usual_ns = |span: &Span, own_ns: u64| {
        let first_ns = collectives(span)
            .map(|it| it.max_ns.saturating_sub(it.p99_ns.min(it.p50_ns.saturating_mul(2))))
            .max();
        own_ns.saturating_sub(first_ns.unwrap_or(0).saturating_mul(processes))
    };

    let outside = &report.unattributed;
    let mut found = vec![(
        outside,
        usual_ns(outside, exposed_ns(outside)),
        sum(collectives(outside).map(|it| it.count)),
    )];
    for step in loops.steps_and_phases() {
        let own_ns = |place| {
            usual_ns(loops.span(place), loops.tree.own(place, |it| exposed_ns(loops.span(it))))
        };
        let costs = Vec::from_iter(loops.within(step).map(|place| (place, own_ns(place))));
        let place = loops.innermost(step, costs.iter().copied());
        let runs =
            sum(loops.within(place).flat_map(|it| collectives(loops.span(it))).map(|it| it.count));
        found.push((loops.span(place), sum(costs.iter().map(|it| it.1)), runs));
    }
    for (span, ns, runs) in found {
        let cost_ns = ns.saturating_sub(waiting_ns);
        if super::steps::is_often(report, span, runs) && loops.is_costly(cost_ns, COST_SHARE) {
            let message = format!(
                "Its {} collectives take {}, and no other kernel runs beside them for {}. Launch them \
                 on a stream of their own as soon as their data is ready, and compute meanwhile.",
                count(runs),
                duration(span.total.communication_ns.unwrap_or(0)),
                loops.time_and_share(exposed_ns(span)),
            );
            loops.raise(FindingKind::ExposedCommunication, span, cost_ns, message);
        }
    }
}
