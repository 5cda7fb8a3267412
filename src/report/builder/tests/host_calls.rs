//! Blocking calls, allocations, and the memory that is held.

use super::super::memory::MAX_HELD;
use super::super::tree::MAX_PATHS;
use super::*;
use crate::report::Budget;

/// A feed that has a device, as only those that did work are reported.
fn working() -> Feed {
    let mut feed = Feed::covered();
    feed.launch("step", 1, &kernel("k", 2, 3));
    feed
}

fn live_and_peak(feed: &Feed) -> (Option<u64>, Option<u64>) {
    let report = feed.report(0);
    (report.total.live_bytes, report.devices[0].peak_bytes)
}

fn calls(feed: &mut Feed) {
    let copy = |bytes, is_pageable, time| RawCall {
        name: "hipMemcpy",
        kind: CallKind::Copy { bytes, is_pageable },
        time,
    };
    feed.call("step", 0, &sync(10..15));
    feed.call("step/load", 1, &copy(Some(7), Some(true), 20..40));
    feed.call("step/load", 1, &copy(Some(2), None, 40..50));
    feed.call("step/load", 1, &malloc(0x10, 100, 50..52));
    feed.call("step/load", 1, &malloc(0x20, 30, 52..53));
    feed.call("step/load", 1, &RawCall { kind: CallKind::Allocate(None), ..malloc(0, 0, 53..54) });
    feed.call("", 0, &free(0x10, 60..68));
    feed.call("step/load", 2, &malloc(0x10, 5, 70..71));
    feed.call("step/load", 3, &malloc(0x30, 9, 72..73));
    let kind = CallKind::Free { address: Some(0x30), is_blocking: false };
    feed.call("step", 0, &RawCall { name: "hipFreeAsync", kind, time: 80..81 });
}

#[test]
fn calls_count_in_their_span_and_in_those_around_it() {
    let mut feed = working();
    calls(&mut feed);
    let report = feed.report(0);
    let figures = |it: &crate::report::Totals| {
        [
            it.blocking_calls,
            it.blocked_ns,
            it.allocations,
            it.allocated_bytes,
            it.allocation_ns,
            it.live_bytes,
        ]
        .map(Option::unwrap)
    };
    let load = report.host_span("step/load").unwrap();
    assert_eq!(figures(&load.total), [2, 30, 4, 144, 6, 35]);
    assert_eq!(figures(&report.spans[0].total), [3, 35, 4, 144, 6, 35]);
    assert_eq!(figures(&report.total), [4, 43, 4, 144, 6, 35]);
    assert_eq!(report.devices[0].peak_bytes, Some(130));

    let calls = report.all_spans().flat_map(|span| &span.calls);
    let calls: Vec<_> = calls.map(|it| (&*it.name, it.count, it.host_ns, it.bytes)).collect();
    let expected = [
        ("hipStreamSynchronize", 1, 5, None),
        ("hipFreeAsync", 1, 1, Some(9)),
        ("hipMemcpy", 2, 30, Some(9)),
        ("hipMalloc", 5, 6, Some(144)),
        ("hipFree", 1, 8, Some(100)),
    ];
    assert_eq!(calls, expected);
    assert_eq!((load.calls[0].pageable, load.calls[0].pageable_ns), (1, 20));
    let held = load.holding.unwrap();
    assert_eq!((held.occurrences, held.allocating_occurrences), (2, 3));
    assert_eq!((held.first_ns, held.last_ns), (53, 71));
}

#[test]
fn figures_that_the_source_does_not_cover_are_absent() {
    let mut feed = working();
    calls(&mut feed);
    let mut known = |host_calls, sizes, all_memory| {
        let coverage = Coverage { host_calls, sizes, all_memory, positions: true };
        feed.consumer.add(&Record::Coverage(coverage));
        let Report { total, devices, host_spans, .. } = feed.report(0);
        let figures =
            [total.blocked_ns, total.allocated_bytes, total.live_bytes, devices[0].peak_bytes];
        (figures.iter().flatten().count(), host_spans.len())
    };
    assert_eq!(known(false, false, false), (0, 0));
    assert_eq!(known(true, false, true), (1, 1));
    assert_eq!(known(true, true, false), (3, 1));
}

#[test]
fn a_budget_limits_blocking_calls_and_allocations() {
    let mut feed = working();
    calls(&mut feed);
    let report = feed.report(0);
    let limits = |span, calls, allocations| {
        Budget::new(span).with_max_blocking_calls(calls).with_max_allocations(allocations)
    };
    let error = |report: &Report, budget| report.check(&budget).unwrap_err().to_string();
    report.check(&limits("step", 3, 4)).unwrap();
    report.check(&limits("step/load", 2, 4)).unwrap();
    let over = "3 blocking calls, over the limit of 2; it made 4 allocations, over the limit of 3";
    assert!(error(&report, limits("step", 2, 3)).ends_with(over));
    assert!(error(&report, limits("step/load", 2, 4).with_max_kernels(1)).contains("no GPU work"));
    feed.consumer.add(&Record::Coverage(Coverage::default()));
    assert!(error(&feed.report(0), limits("step", 9, 9)).contains("calls were not recorded"));
}

#[test]
fn a_free_that_ends_after_its_address_was_given_out_again_frees_the_old_allocation() {
    let mut feed = working();
    feed.call("a", 0, &malloc(0x10, 100, 1..2));
    feed.call("b", 1, &malloc(0x10, 7, 15..20));
    feed.call("c", 2, &free(0x10, 10..30));
    assert_eq!(live_and_peak(&feed), (Some(7), Some(100)));
    assert_eq!(feed.report(0).host_span("c").unwrap().calls[0].bytes, Some(100));
    feed.call("c", 2, &free(0x99, 31..32));
    assert_eq!(live_and_peak(&feed), (Some(7), Some(100)));
    feed.call("c", 2, &free(0x10, 33..34));
    assert_eq!(live_and_peak(&feed), (Some(0), Some(100)));
}

#[test]
fn memory_from_before_a_restart_or_from_a_pause_counts_only_in_the_peak() {
    let mut feed = working();
    feed.call("a", 0, &malloc(0x10, 1000, 1..2));
    feed.call("a", 0, &malloc(0x20, 100, 2..3));
    feed.call("a", 0, &free(0x10, 3..4));
    feed.consumer.restart(process(0), 10);
    feed.launch("step", 11, &kernel("k", 12, 13));
    feed.call("a", 0, &malloc(0x30, 20, 8..9));
    let raw = &malloc(0x40, 3, 14..15);
    let call = HostCall { raw, path: None, for_thread: 1, occurrence: 0, is_collected: false };
    feed.consumer.add(&Record::Host(call));
    assert_eq!(live_and_peak(&feed), (Some(0), Some(123)));
    assert_eq!(feed.report(0).total.allocations, Some(0));

    feed.call("a", 0, &free(0x20, 5..16));
    feed.call("a", 0, &malloc(0x20, 101, 17..18));
    assert_eq!(live_and_peak(&feed), (Some(101), Some(124)));
    assert_eq!(feed.report(0).total.blocked_ns, Some(6));
}

#[test]
fn past_the_limit_on_allocations_held_memory_is_absent() {
    let mut feed = working();
    for address in 1..=MAX_HELD as u64 + 1 {
        feed.call("", 0, &malloc(address, 1, 5..6));
    }
    let report = feed.report(0);
    assert_eq!((report.total.live_bytes, report.devices[0].peak_bytes), (None, None));
    assert_eq!(report.total.allocated_bytes, Some(MAX_HELD as u64 + 1));
    assert!(report.notes[0].contains("more than 262144 allocations"));
}

#[test]
fn paths_without_gpu_work_leave_the_spans_as_they_are() {
    let [plain, crowded] = [0, MAX_PATHS + 5].map(|idle_paths| {
        let mut feed = Feed::covered();
        (0..idle_paths).for_each(|index| feed.call(&format!("idle {index}"), 0, &sync(1..2)));
        for index in 0..MAX_PATHS as u64 + 5 {
            let span = &format!("busy {index}");
            feed.call(&format!("{span}/wait"), 0, &sync(1..2));
            feed.launch(span, 1, &kernel("k", 10 + index, 11 + index));
        }
        feed.report(0)
    });
    let rows = |it: &Report| {
        it.spans.iter().map(|it| (it.full_name(), it.total.gpu_ns)).collect::<Vec<_>>()
    };
    assert_eq!(rows(&plain), rows(&crowded));
    assert_eq!((plain.spans.len(), plain.spans[0].name()), (MAX_PATHS + 1, "(other)"));
    assert_eq!(crowded.total.blocking_calls, Some(2 * (MAX_PATHS as u64 + 5)));
    #[cfg(feature = "json")]
    assert_eq!([&plain, &crowded].map(Report::check_sums), [Ok(()), Ok(())]);
}

#[test]
fn a_path_whose_gpu_work_is_past_the_limit_is_not_called_a_host_span() {
    let mut feed = Feed::covered();
    (0..MAX_PATHS).for_each(|index| feed.launch(&index.to_string(), 1, &kernel("k", 2, 3)));
    feed.call("before/inner", 0, &sync(1..2));
    feed.launch("before", 1, &kernel("k", 2, 3));
    feed.launch("after", 1, &kernel("k", 2, 3));
    feed.call("after", 0, &sync(1..2));
    feed.call("loader", 0, &sync(1..2));
    let report = feed.report(0);
    assert_eq!(report.host_spans.iter().map(|it| it.name()).collect::<Vec<_>>(), ["loader"]);
    let other = report.span("(other)").unwrap();
    assert_eq!((other.total.blocking_calls, other.calls[0].count), (Some(2), 2));
}
