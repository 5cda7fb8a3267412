//! Makes a report of a run that may still be going on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::collector::Collector;
use super::shared::Pipeline;
use super::totals::RunningTotals;
use super::{notes, shares};
use crate::activity::attribution::scope;
use crate::base::os;
use crate::base::sync::lock;
use crate::record::{Consumer, Coverage, Gap, GroupWork, Record};
use crate::report::Report;

/// The totals are copied, so that joining goes on while the report is worked out.
pub(crate) fn report(pipeline: &Pipeline, collector: &Collector) -> Report {
    report_with(pipeline, collector, |_| true)
}

/// Without the work whose group may yet change, as a counter cannot give anything back.
#[cfg(feature = "metrics")]
pub(super) fn settled_report(pipeline: &Pipeline, collector: &Collector) -> Report {
    report_with(pipeline, collector, |record| !matches!(record, Record::Group(..)))
}

/// `is_wanted` chooses among the records of what is not settled.
fn report_with(
    pipeline: &Pipeline,
    collector: &Collector,
    is_wanted: fn(&&Record<'_>) -> bool,
) -> Report {
    let layer = &collector.layer;
    let mut coverage = Coverage::default();
    if layer.options.has_host_calls && layer.missed_calls.load(Relaxed) == 0 {
        coverage = pipeline.sources.coverage();
        coverage.all_memory &= collector.has_seen_all_calls.load(Relaxed);
    }
    let (mut builder, stats, end_ns, mut notes) =
        with_unsettled(pipeline, collector, |totals, unsettled| {
            // The marks go on the copy alone, as the work may yet come.
            let mut builder = totals.builder.clone();
            unsettled.iter().filter(is_wanted).for_each(|record| builder.add(record));
            (builder, totals.stats, totals.end_ns, notes::of_totals(layer, totals, coverage))
        });
    builder.add(&Record::Coverage(Coverage { positions: true, ..coverage }));
    notes.extend(notes::of_layer(layer).into_iter().filter(|_| stats.delivered > 0));
    let interruption = pipeline.interruption.get();
    if interruption.is_some() && stats.delivered > 0 {
        builder.add(&Record::Missing(None, 1));
    }
    let refusal = layer.refusal.get().map(|why| (*why).to_owned());
    let why_none = refusal.or(interruption.cloned()).or_else(|| pipeline.why_no_tracer());
    let mut report =
        builder.finish(collector.with_dropped_events(stats), end_ns.unwrap_or_else(os::now_ns));
    notes.into_iter().for_each(|note| report.add_note(note));
    Report { not_measured: why_none.filter(|_| stats.delivered == 0), ..report }
}

/// Makes the totals final, after the layer's last round of joining.
pub(super) fn end(pipeline: &Pipeline, collector: &Collector) {
    with_unsettled(pipeline, collector, |totals, unsettled| {
        unsettled.iter().for_each(|record| totals.add(record));
        totals.end_ns = Some(os::now_ns());
    });
}

/// Gives `body` the locked totals, and records of what they lack now: the pending launches, and the
/// spans that are open across a pause.
fn with_unsettled<R>(
    pipeline: &Pipeline,
    collector: &Collector,
    body: impl FnOnce(&mut RunningTotals, &[Record<'_>]) -> R,
) -> R {
    let partial = scope::partial_paths(&collector.layer);
    let joiner = lock(&pipeline.joiner);
    let mut totals = lock(&collector.totals);
    if totals.end_ns.is_some() {
        return body(&mut totals, &[]);
    }
    let (mut records, mut pending) = (Vec::new(), Vec::new());
    for launch in joiner.pending.held.values().filter(|it| it.progress.is_unanswered()) {
        records.push(Record::Gap(Gap::launched_at(launch.at_ns)));
        let is_ours = launch.owner.layer().is_some_and(|it| it.key == collector.layer.key);
        if is_ours && launch.at_ns >= totals.reset_ns {
            records.push(Record::Missing(launch.owner.path(), 1));
            pending.extend(
                launch
                    .owner
                    .scope()
                    .filter(|it| it.layer.has_shares())
                    .map(|it| (it, launch.at_ns)),
            );
        }
    }
    let mut groups = totals.unrecorded.as_it_stands();
    pending.sort_unstable_by_key(|(scope, _)| Arc::as_ptr(scope));
    pending.dedup_by_key(|(scope, _)| Arc::as_ptr(scope));
    let lacking = GroupWork { missing: 1, ..GroupWork::default() };
    let values = pending.into_iter().flat_map(|(scope, ns)| shares::values_of(scope, ns));
    groups.extend(values.map(|field| (field, lacking)));
    records.extend(groups.iter().map(|(field, work)| Record::Group(field, *work)));
    records.extend(partial.iter().map(Record::Partial));
    body(&mut totals, &records)
}
