//! Figures that are incomplete, estimated, not collected or not measured say so.

use super::*;
use crate::record::{Consumer, Gap, Record};

/// `step/open` lacks a launch, `step/rough` has an estimate, and `whole` is exact.
fn marked(rank: u32) -> Report {
    let mut feed = Feed::new();
    feed.launch("step/open", 1, &kernel("in_open", 1000, 3000));
    feed.consumer.add(&Record::Missing(path("step/open").as_ref(), 1));
    feed.launch("step/rough", 2, &RawOp { is_estimate: true, ..kernel("in_rough", 3000, 4000) });
    feed.launch("whole", 3, &kernel("in_whole", 4000, 5000));
    feed.report(rank)
}

fn unmeasured(rank: u32) -> Report {
    let why = format!("no tracer <was> found{}", " in /opt/rocm/lib &".repeat(9));
    Report { not_measured: Some(why), ..Feed::new().report(rank) }
}

#[test]
fn the_table_marks_the_rows_that_are_not_exact() {
    let report = marked(0);
    let figures = |name| rows(&report, name)[0][3..8].join(" | ");
    assert_eq!(figures("step"), "≥~3.00 µs | - | ≥~3.00 µs | ~75.0% | ≥2");
    assert_eq!(figures("open"), "≥2.00 µs | ≥2.00 µs | ≥2.00 µs | ~50.0% | ≥1");
    assert_eq!(figures("rough"), "~1.00 µs | ~1.00 µs | ~1.00 µs | ~25.0% | 1");
    assert_eq!(figures("whole"), "1.00 µs | 1.00 µs | 1.00 µs | 25.0% | 1");
    assert_eq!(rows(&report, "in_open")[0][1..4], ["≥1", "≥2.00 µs", "2.00 µs"]);
    assert_eq!(rows(&report, "in_rough")[0][1..4], ["1", "~1.00 µs", "~1.00 µs"]);
    assert_eq!(rows(&report, "in_whole")[0][1..4], ["1", "1.00 µs", "1.00 µs"]);
    let table = report.to_string();
    assert!(table.starts_with("GPU time: ≥~4.00 µs"), "{table}");
    assert!(table.contains("≥ marks an incomplete") && table.contains("~ marks an estimate"));
}

#[test]
fn a_span_whose_only_work_is_missing_has_a_marked_row() {
    for (span, name) in [("step", "step"), ("", "(unattributed)")] {
        let mut feed = Feed::new();
        feed.consumer.add(&Record::Missing(path(span).as_ref(), 1));
        assert_eq!(rows(&feed.report(0), name)[0][3], "≥0 ns");
    }
}

#[test]
fn marks_survive_merging_and_saving() {
    let mut exact = Feed::new();
    exact.launch("step/open", 1, &kernel("in_open", 1000, 3000));
    exact.launch("step/rough", 2, &kernel("in_rough", 3000, 4000));
    let mut report = exact.report(0);
    [1, 2].iter().for_each(|&rank| report.merge(&marked(rank)).unwrap());
    #[cfg(feature = "json")]
    let report = Report::from_json(report.to_json()).unwrap();
    let [open, rough] = ["step/open", "step/rough"].map(|path| report.span(path).unwrap());
    assert!(open.total.incomplete && !rough.total.incomplete);
    assert_eq!((rough.total.estimates, rough.operations[0].estimates), (2, 2));
}

#[cfg(feature = "flamegraph")]
#[test]
fn the_flame_graph_marks_the_frames_that_are_not_exact() {
    let names = Vec::from_iter(frames(&marked(0)).into_iter().map(|frame| frame.0)).join(", ");
    let expected = "all, in_open, in_rough (estimate), in_whole, open (incomplete), rough, \
                    step (incomplete), whole";
    assert_eq!(names, expected);
}

#[test]
fn time_that_was_not_collected_is_shown_and_gives_no_advice() {
    let sampled = |rank, idle_ns: u64| {
        let mut feed = Feed::new();
        feed.launch("step", 1, &kernel("k", 1000, 2000));
        feed.consumer.add(&Record::Gap(Gap::Launched(2000..11_000)));
        feed.launch("step", 11_000, &kernel("k", 11_000, 12_000));
        feed.launch("step", 11_001, &kernel("k", 12_000 + idle_ns, 13_000 + idle_ns));
        feed.report(rank)
    };
    let mut report = sampled(0, 0);
    report.merge(&sampled(1, 0)).unwrap();
    assert_eq!(rows(&report, "Device")[0][4..], ["idle", "idle share", "not collected"]);
    assert_eq!(rows(&report, "node7")[0][4..], ["0 ns", "0.0%", "18.0 µs"]);
    assert!(!report.to_string().contains("launch-bound"), "{report}");
    assert!(sampled(0, 50_000).to_string().contains("launch-bound"), "this idle time was seen");
}

#[test]
fn a_report_of_nothing_measured_has_a_reason_and_no_figures() {
    let mut both = unmeasured(0);
    both.merge(&unmeasured(1)).unwrap();
    for report in [unmeasured(0), both] {
        let table = format!("{report:#}");
        assert!(table.starts_with("GPU time: not measured"), "{table}");
        assert!(table.contains("no tracer <was> found") && !table.contains(" ns"), "{table}");
        assert_eq!(table.matches("/opt/rocm/lib").count(), 9);
        assert!(table.lines().all(|line| line.len() <= crate::base::columns::WIDTH));
        #[cfg(feature = "json")]
        assert_eq!(Report::from_json(report.to_json()).unwrap(), report);
        #[cfg(feature = "flamegraph")]
        assert!(frames(&report).is_empty() && report.to_flame_graph().contains("no tracer &lt;"));
    }
}

#[test]
fn a_merge_with_an_unmeasured_process_stays_marked_in_any_order() {
    for place in 0..3 {
        let mut all = Report::default();
        for rank in 0..3 {
            all.merge(&if rank == place { unmeasured(rank) } else { marked(rank) }).unwrap();
        }
        let why = format!("rank {place} on node7: no tracer");
        assert!(all.not_measured.as_ref().unwrap().starts_with(&why), "{all}");
        assert!(all.to_string().contains(&why), "{all}");
        assert_eq!(rows(&all, "whole")[0][3], "≥2.00 µs");
    }
}
