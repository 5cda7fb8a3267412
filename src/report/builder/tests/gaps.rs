//! Work that was not collected, or is missing.

use super::*;
use crate::record::Gap;

/// Busy, idle and uncollected time.
fn times(feed: &Feed) -> [u64; 3] {
    let device = &feed.report(0).devices[0];
    [device.busy_ns, device.idle_ns, device.uncollected_ns]
}

#[test]
fn work_launched_during_a_gap_may_run_until_later_work_starts() {
    let mut feed = Feed::new();
    feed.launch("a", 1, &kernel("k", 10, 20));
    feed.launch("a", 2, &kernel("k", 23, 30));
    feed.consumer.add(&Record::Gap(Gap::Launched(25..40)));
    // The CPU is far ahead: this is launched as the gap ends, and runs after the gap's work.
    feed.launch("a", 40, &kernel("k", 500, 510));
    feed.launch("a", 41, &kernel("k", 515, 520));
    assert_eq!(times(&feed), [32, 3 + 5, 470]);
    assert_eq!(feed.report(0).span("a").unwrap().total.idle_ns, 8);
}

#[test]
fn each_device_leaves_a_gap_by_its_own_work() {
    let mut feed = Feed::new();
    feed.launch("a", 1, &kernel("k", 10, 20));
    feed.consumer.add(&Record::Gap(Gap::Launched(25..40)));
    feed.launch("a", 40, &RawOp { device: DEVICES[1], ..kernel("k", 50, 60) });
    feed.launch("a", 41, &kernel("k", 100, 110));
    assert_eq!(times(&feed), [20, 0, 80]);
}

#[test]
fn only_the_time_after_uncollected_work_is_idle() {
    let mut feed = Feed::new();
    feed.launch("a", 1, &kernel("k", 10, 20));
    feed.launch("a", 2, &kernel("k", 100, 110));
    feed.consumer.add(&Record::Gap(Gap::Ran(DEVICES[0], 22..93)));
    feed.consumer.add(&Record::Gap(Gap::Ran(DEVICES[1], 22..99)));
    assert_eq!(times(&feed), [20, 7, 73]);
    assert_eq!(feed.report(0).devices.len(), 1);
}

#[test]
fn missing_work_marks_its_span_and_those_around_it_until_it_comes() {
    let mut feed = Feed::new();
    for span in ["a/b", "a/c", "d"] {
        feed.launch(span, 1, &kernel("k", 10, 20));
    }
    let marked = |feed: &Feed| -> Vec<String> {
        let spans = feed.report(0).spans.into_iter().filter(|span| span.total.incomplete);
        spans.map(|span| span.path.join("/")).collect()
    };
    feed.consumer.add(&Record::Missing(path("a/b").as_ref(), 1));
    assert!(marked(&feed) == ["a", "a/b"] && feed.report(0).total.incomplete);
    feed.consumer.add(&Record::Missing(path("a/b").as_ref(), -1));
    assert!(marked(&feed).is_empty() && !feed.report(0).total.incomplete);
    for span in ["d", "d/no work"] {
        feed.consumer.add(&Record::Partial(&path(span).unwrap()));
    }
    assert_eq!(marked(&feed), ["d"]);
}
