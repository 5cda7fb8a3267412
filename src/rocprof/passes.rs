//! Joins the passes in which rocprofv3 collects counters.
//!
//! A GPU counts only a few things at once, so the program is run once for each set of counters. Times
//! must come from one of those runs. The others only add their counters.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::summary::Summary;
use crate::report::{Counter, Operation, Report};

/// Splits the runs into passes. The first gives the times: one without counters if there is one.
pub(super) fn split(runs: Vec<Summary<'_>>) -> Vec<Vec<Summary<'_>>> {
    let mut passes = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        // The ranks of one pass share its folder, or else its counters.
        let number = run.path().iter().rev().find_map(|name| {
            let name = name.to_str()?;
            name.strip_prefix("pmc_").or_else(|| name.strip_prefix("pass_"))?.parse::<u32>().ok()
        });
        let counters = if number.is_some() { BTreeSet::new() } else { run.counters.clone() };
        passes.entry((number, counters)).or_default().push(run);
    }
    let mut passes = Vec::from_iter(passes.into_values());
    passes.sort_by_key(|runs| {
        let lacks_times = runs.iter().all(|run| run.report.not_measured.is_some());
        (lacks_times, runs.iter().any(|run| !run.counters.is_empty()))
    });
    passes
}

/// Adds the counters of another pass that `report` does not have yet.
pub(super) fn add_counters(report: &mut Report, pass: &[Summary<'_>]) {
    let known = BTreeSet::from_iter(
        report.operations().iter().flat_map(|(_, it)| &it.counters).map(|it| it.name.clone()),
    );
    let places = HashMap::<_, _>::from_iter(report.spans.iter().map(|it| it.path.clone()).zip(0..));
    for (span, operation) in pass.iter().flat_map(|run| run.report.operations()) {
        let counters = || operation.counters.iter().filter(|it| !known.contains(&it.name));
        if counters().next().is_none() {
            continue;
        }
        let place = places.get(&span.path).copied();
        let own = place.map_or(&mut report.unattributed, |place: usize| &mut report.spans[place]);
        let same = own.operations.iter().position(|it| it.identity() == operation.identity());
        // A kernel that the timed run did not have there keeps its counters, with no count or time.
        let same = same.unwrap_or_else(|| {
            let (new, resources) =
                (Operation::new(operation.kind, &operation.name), operation.resources);
            own.operations.push(Operation { min_ns: 0, resources, ..new });
            own.operations.len() - 1
        });
        counters().for_each(|counter| add(&mut own.operations[same].counters, counter));
        counters().for_each(|counter| add(&mut own.counters, counter));
        let depth = if place.is_some() { span.path.len() } else { 0 };
        for &outer in (1..depth).filter_map(|depth| places.get(&span.path[..depth])) {
            counters().for_each(|counter| add(&mut report.spans[outer].counters, counter));
        }
    }
}

/// Keeps `sums` in the order of their names.
fn add(sums: &mut Vec<Counter>, more: &Counter) {
    match sums.binary_search_by(|sum| sum.name.cmp(&more.name)) {
        Ok(place) => {
            sums[place].sum += more.sum;
            sums[place].dispatches += more.dispatches;
        }
        Err(place) => sums.insert(place, more.clone()),
    }
}
