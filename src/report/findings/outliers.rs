//! The `outlier` finding.

use super::loops::{Loops, short};
use super::steps::occurrences;
use super::sums::{part, sum};
use super::thresholds::{
    MAX_OUTLIER_SHARE, OUTLIER_RATIO, REPEATED_DELAY_NS, SAME_SIZE_RATIO, SINGLE_DELAY_NS,
    SMALL_COST_SHARE, WARM_UP_STEPS,
};
use crate::base::columns::{count, duration};
use crate::report::durations::Durations;
use crate::report::model::{FindingKind, Occurrence, Occurrences};

/// The occurrences that are far slower than the median, by one clock.
struct Outliers<'a> {
    count: u64,
    excess_ns: u64,
    median_ns: u64,
    slowest: &'a Occurrence,
    slowest_ns: u64,
}

/// The occurrences of one span, in a loop of `steps`.
#[derive(Clone, Copy)]
struct Sample<'a> {
    all: &'a Occurrences,
    steps: u64,
}

impl<'a> Sample<'a> {
    fn outliers(
        self,
        histogram: &Durations,
        time: fn(&Occurrence) -> u64,
        min_excess_ns: u64,
    ) -> Option<Outliers<'a>> {
        let median_ns = histogram.percentile(50);
        let from_ns =
            median_ns.saturating_mul(OUTLIER_RATIO).max(median_ns.saturating_add(min_excess_ns));
        let warm_up = WARM_UP_STEPS.saturating_mul(self.all.count.div_ceil(self.steps.max(1)));
        let known = self.all.slowest.iter().filter(|it| time(it) >= from_ns);
        let (early, late): (Vec<&Occurrence>, Vec<_>) = known.partition(|it| it.index < warm_up);
        let slowest = late.into_iter().max_by_key(|it| time(it))?;

        let between = |from_ns: u64, to_ns: u64| {
            histogram.buckets().iter().filter(move |it| (from_ns..to_ns).contains(&it.0))
        };
        let count =
            sum(between(from_ns, u64::MAX).map(|it| it.1)).saturating_sub(early.len() as u64);
        let all_ns =
            sum(between(from_ns, u64::MAX)
                .map(|&(ns, count)| (ns - median_ns).saturating_mul(count)));
        let excess_ns = all_ns.saturating_sub(sum(early.iter().map(|it| time(it) - median_ns)));
        // The tail of a wide distribution has more just below the limit than above it.
        let is_apart = sum(between(from_ns / 2, from_ns).map(|it| it.1)) <= count;
        let is_few = (1..=part(self.steps, MAX_OUTLIER_SHARE)).contains(&count);
        let slowest_ns = time(slowest);
        (is_apart && is_few).then_some(Outliers {
            count,
            excess_ns,
            median_ns,
            slowest,
            slowest_ns,
        })
    }

    fn on_gpu(self) -> Option<Outliers<'a>> {
        let histogram = &self.all.histogram;
        let is_same_size =
            histogram.percentile(80) <= part(histogram.percentile(10), SAME_SIZE_RATIO);
        self.outliers(histogram, |it| it.gpu_ns, 1).filter(|_| is_same_size)
    }

    fn on_cpu(self) -> Option<Outliers<'a>> {
        let found = self.outliers(&self.all.cpu_histogram, |it| it.cpu_ns, REPEATED_DELAY_NS)?;
        (found.count > 1 || found.excess_ns >= SINGLE_DELAY_NS).then_some(found)
    }
}

/// `explained_ns` has each span's cost as a straggler, whose occurrences are outliers among all ranks'.
pub(super) fn outlier(loops: &mut Loops<'_>, mut explained_ns: Vec<u64>) {
    let one_off_ns = loops.tree.sums(|place| loops.one_off_stalled_ns[place]);
    for step in loops.steps() {
        for place in Vec::from_iter(loops.within(step)).into_iter().rev() {
            let span = loops.span(place);
            let Some(all) = &span.occurrences else { continue };
            let sample = Sample { all, steps: occurrences(loops.span(step)).min(all.count) };
            let on_gpu = sample.on_gpu().filter(|_| span.total.estimates == 0).map(|it| (it, true));
            // A slow thread does no harm while the GPU has work.
            let stalled = |it: &Outliers<'_>| one_off_ns[place] >= it.excess_ns / 2;
            let on_cpu =
                || sample.on_cpu().filter(stalled).filter(|_| !loops.waits_for_requests[place]);
            let Some((found, is_gpu)) = on_gpu.or_else(|| on_cpu().map(|it| (it, false))) else {
                continue;
            };

            let inner_ns = sum(explained_ns[loops.tree.within(place)].iter().copied());
            if loops.is_costly(found.excess_ns, SMALL_COST_SHARE) && inner_ns < found.excess_ns / 2
            {
                explained_ns[place] = found.excess_ns;
                let message = message(loops, place, all, &found, is_gpu);
                loops.raise(FindingKind::Outlier, span, found.excess_ns, message);
            }
        }
    }
}

fn message(
    loops: &Loops<'_>,
    place: usize,
    all: &Occurrences,
    found: &Outliers<'_>,
    is_gpu: bool,
) -> String {
    let slowest = found.slowest;
    let mut name = format!("#{}", slowest.index);
    if let Some((field, value)) = slowest.fields.first_key_value() {
        name += &format!(" ({})", short(&format!("{field}={value}")));
    }
    if let [_, _, ..] = loops.report.processes[..]
        && let Some(process) = loops.report.processes.get(slowest.process)
    {
        name += &format!(" of {}", short(&process.to_string()));
    }
    let (clock, cause, remedy) = if is_gpu {
        let top = slowest.kernels.first();
        let cause =
            top.map(|top| format!(", {} of it in {}", duration(top.gpu_ns), short(&top.name)));
        ("GPU", cause.unwrap_or_default(), "Look for a larger input or a slower kernel there")
    } else {
        let heaviest = loops.within(place).max_by_key(|&it| loops.one_off_stalled_ns[it]);
        let cause =
            format!(", while the GPU idled{}", loops.mostly_in(place, heaviest.unwrap_or(place)));
        ("CPU", cause, "Look for compiling, I/O or a lock there")
    };
    format!(
        "{} of {} occurrences took far more {clock} time than the median of {}: {name} took {}{cause}. {remedy}.",
        count(found.count),
        count(all.count),
        duration(found.median_ns),
        duration(found.slowest_ns),
    )
}
