//! Occurrences, quantities and groups.

use super::super::groups::{MAX_VALUE_BYTES, MAX_VALUES};
use super::*;
use crate::report::Occurrences;

fn of_step(feed: &Feed) -> Occurrences {
    feed.report(0).span("step").unwrap().occurrences.clone().unwrap()
}

fn indices(occurrences: &Occurrences) -> Vec<u64> {
    occurrences.slowest.iter().map(|it| it.index).collect()
}

#[test]
fn percentiles_and_the_slowest_are_those_of_a_sorted_list() {
    for (seed, count) in [(1, 1), (2, 4), (3, 3000)] {
        let (mut random, mut feed) = (fastrand::Rng::with_seed(seed), Feed::new());
        let mut all: Vec<_> = (0..count).map(|index| (random.u64(..1 << 30), index)).collect();
        all.iter().for_each(|&(ns, index)| feed.occurrence("step", index, Some(ns), ns / 2));
        feed.occurrence("step", count, None, u64::MAX);
        feed.launch("step", 1, &kernel("k", 2, 3));
        all.sort_unstable();

        let found = of_step(&feed);
        let sum = all.iter().map(|it| it.0).sum();
        assert_eq!((found.count, found.gpu_ns, found.extent_ns), (count, sum, sum));
        let exact = |percent: usize| all[(all.len() * percent).div_ceil(100) - 1].0;
        assert_eq!((found.max_ns, found.cpu_max_ns), (exact(100), exact(100) / 2));
        for (ns, exact) in [
            (found.p50_ns, exact(50)),
            (found.p99_ns, exact(99)),
            (found.cpu_p50_ns, exact(50) / 2),
            (found.cpu_p99_ns, exact(99) / 2),
        ] {
            assert!(ns.abs_diff(exact) <= exact / 100, "{ns} for {exact}");
        }
        assert_eq!(indices(&found), all.iter().rev().take(5).map(|it| it.1).collect::<Vec<_>>());
    }
}

#[test]
fn one_that_was_slow_only_on_the_cpu_is_among_the_slowest() {
    let mut feed = Feed::new();
    feed.launch("step", 1, &kernel("k", 2, 3));
    for index in 0..100 {
        let cpu_ns = if index == 7 { 90_000 } else { 500 };
        feed.occurrence("step", index, Some(1_000_000 + index), cpu_ns);
    }
    assert_eq!(indices(&of_step(&feed)), [99, 98, 97, 96, 7]);
}

#[test]
fn a_slow_occurrence_has_its_fields_and_its_three_heaviest_names() {
    let mut feed = Feed::new();
    feed.launch("step", 1, &kernel("k", 2, 3));
    let by_name = &[("a", 1), ("b", 9), ("c", 5), ("d", 7)].map(|(name, gpu_ns)| NamedWork {
        kind: OperationKind::Kernel,
        name: Name::new(name),
        count: 2,
        gpu_ns,
    });
    feed.consumer.add(&Record::Occurrence(Occurrence {
        path: &path("step").unwrap(),
        index: 3,
        fields: &[("id".into(), "x\n".into())],
        quantities: &[("tokens".into(), 0.1), ("bad".into(), f64::NAN)],
        cpu_ns: 4,
        work: Some(OccurrenceWork { gpu_ns: 22, extent_ns: 30, by_name }),
    }));
    feed.quantity("step", "tokens", 0.2);
    feed.quantity("step", "tokens", f64::INFINITY);
    let found = of_step(&feed);
    let kernels: Vec<_> =
        found.slowest[0].kernels.iter().map(|it| (&*it.name, it.gpu_ns)).collect();
    assert_eq!(kernels, [("b", 9), ("d", 7), ("c", 5)]);
    assert_eq!((&*found.slowest[0].fields["id"], found.extent_ns, found.p50_ns), ("x\n", 30, 22));
    assert_eq!(feed.report(0).spans[0].quantities, [("tokens".into(), 0.3)].into());
}

#[test]
fn a_host_span_has_its_entries_from_its_occurrences() {
    let mut feed = Feed::covered();
    for span in ["load", "quiet"] {
        feed.occurrence(span, 0, None, 30);
        feed.occurrence(span, 1, None, 70);
    }
    feed.call("load", 0, &sync(1..2));
    let report = feed.report(0);
    let ([load], []) = (&report.host_spans[..], &report.spans[..]) else { panic!("{report:?}") };
    let found = load.occurrences.as_ref().unwrap();
    assert_eq!((load.entries, load.cpu_ns, found.max_ns, indices(found)), (2, 100, 0, vec![1, 0]));
    feed.consumer.lists_quiet_spans = true;
    assert_eq!(feed.report(0).host_spans.len(), 2);
}

#[test]
fn each_field_has_a_bounded_number_of_values() {
    let mut feed = Feed::new();
    feed.group("user", &"x".repeat(MAX_VALUE_BYTES + 1), 100);
    feed.group("user", "(other)", 100);
    for value in (0..MAX_VALUES + 3).chain([9]) {
        feed.group("user", &value.to_string(), 1);
    }
    feed.group("model", "small", 5);
    let report = feed.report(0);
    let rows = report.groups.iter().map(|it| (&*it.field, &*it.value, it.total.gpu_ns));
    let first = [("model", "small", 5), ("user", "(other)", 203), ("user", "9", 2)];
    assert_eq!(
        (rows.take(3).collect::<Vec<_>>(), report.groups.len()),
        (first.into(), MAX_VALUES + 2)
    );
}

#[test]
fn a_group_is_incomplete_until_its_missing_work_comes() {
    let mut feed = Feed::new();
    feed.group("tenant", "a", 5);
    for (missing, expected) in [(1, true), (-1, false)] {
        let work = GroupWork { missing, ..GroupWork::default() };
        feed.consumer.add(&Record::Group(&("tenant".into(), "a".into()), work));
        assert_eq!(feed.report(0).group("tenant", "a").unwrap().total.incomplete, expected);
    }
}
