//! What happens at each limit on memory.

use super::super::operations::{MAX_NAME_BYTES, MAX_OPERATIONS};
use super::super::overlap::MAX_BACKLOG;
use super::super::tree::MAX_PATHS;
use super::*;
use crate::report::durations::{Durations, HistogramPool};

#[test]
fn paths_beyond_the_limit_fold_under_their_ancestor() {
    let mut feed = Feed::new();
    for index in 0..MAX_PATHS as u64 + 9 {
        let path = &format!("serve/{index}");
        feed.launch(path, 1, &kernel("k", 10 + 10 * index, 15 + 10 * index));
    }
    feed.launch("serve/late/inner", 1, &kernel("k", 100_000, 100_007));
    feed.entry("serve/late/inner", 2, 4, true);
    feed.entry("serve/late", 1, 5, true);
    feed.launch("new_root", 1, &kernel("k", 200_000, 200_003));

    let report = feed.report(0);
    assert_eq!(report.spans.len(), MAX_PATHS + 2);
    let other = report.span("serve/(other)").unwrap();
    assert_eq!((other.total.kernels, other.total.gpu_ns), (11, 57));
    assert_eq!((other.entries, other.cpu_ns), (1, 4));
    assert_eq!(report.span("serve").unwrap().total.kernels, MAX_PATHS as u64 + 10);
    assert_eq!(report.span("(other)").unwrap().total.gpu_ns, 3);
}

#[test]
fn names_beyond_the_limits_fold_into_other() {
    for (length, fitting) in [(8, MAX_OPERATIONS), (4096, MAX_NAME_BYTES / 4096)] {
        let mut feed = Feed::new();
        for index in (0..fitting + 100).chain([0]) {
            feed.launch("a", 1, &kernel(&format!("{index:0length$}"), 10, 12));
        }
        let report = feed.report(0);
        let operations = &report.spans[0].operations;
        assert_eq!(operations.len(), fitting + 1);
        assert_eq!((&*operations[0].name, operations[0].count), ("(other)", 100));
        assert_eq!(operations[1].count, 2, "a known name still counts as itself");
        assert_eq!(report.total.gpu_ns, 2 * (fitting as u64 + 101));
    }
}

#[test]
fn full_histograms_round_to_the_nearest_duration_and_count_it() {
    let (mut recorder, mut durations) = (HistogramPool::new(2), Durations::default());
    for ns in [10, 100, 100, 1, 20, 30, 90] {
        recorder.record(&mut durations, ns);
    }
    assert_eq!(recorder.rounded, 4);
    assert_eq!([57, 58].map(|percent| durations.percentile(percent)), [10, 100]);
}

#[test]
fn guessing_a_bucket_gives_the_histogram_that_searching_does() {
    let (mut random, mut pool) = (fastrand::Rng::with_seed(1), HistogramPool::new(usize::MAX));
    for range in [0..=600, 130_000..=133_000, 0..=1 << 20, u64::MAX - (1 << 58)..=u64::MAX] {
        let (mut searched, mut guessed) = Default::default();
        for ns in (0..3000).map(|_| random.u64(range.clone())) {
            pool.record_by_search(&mut searched, ns);
            pool.record(&mut guessed, ns);
        }
        assert_eq!(guessed, searched);
    }
}

#[test]
fn a_record_that_outlasts_the_backlog_makes_busy_time_approximate() {
    let mut feed = Feed::new();
    let mut record = kernel("k", 0, 0);
    let count = MAX_BACKLOG as u64 + 10;
    for index in 1..=count {
        (record.start_ns, record.end_ns) = (10 * index, 10 * index + 5);
        feed.op(&record);
    }
    feed.op(&kernel("in time", 10 * count - 4, 10 * count - 2));
    let report = feed.report(0);
    assert_eq!((report.late_operations, report.total.busy_ns), (0, 5 * count + 2));
    assert!(!report.to_string().contains("approximate"));

    feed.op(&kernel("too late", 16, 18));
    let report = feed.report(0);
    assert_eq!((report.late_operations, report.total.gpu_ns), (1, 5 * count + 4));
    assert!(report.to_string().contains("Busy and idle times are approximate"));
}
