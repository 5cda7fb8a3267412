//! What a recorder gets from a series of reports.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ::metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

use super::Publisher;
use super::series::MAX_LABEL_SETS;
use crate::record::{OperationKind, RawOp};
use crate::report::builder::tests::{Feed, free, kernel, malloc};
use crate::report::{Report, Stats};

/// Each series as `name label=value`, with all that it was given.
#[derive(Default)]
struct Heard(Mutex<BTreeMap<String, Arc<Samples>>>);

#[derive(Default)]
struct Samples(Mutex<Vec<f64>>);

impl Heard {
    fn publish(&self, publisher: &mut Publisher, report: &Report) {
        ::metrics::with_local_recorder(self, || publisher.publish(report));
    }

    fn series(&self, key: &Key) -> Arc<Samples> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = labels.fold(key.name().to_owned(), |name, label| name + &label);
        Arc::clone(self.0.lock().unwrap().entry(name).or_default())
    }

    fn samples(&self, series: &str) -> Vec<f64> {
        self.0.lock().unwrap()[series].0.lock().unwrap().clone()
    }

    fn sum(&self, series: &str) -> f64 {
        self.samples(series).iter().sum()
    }
}

impl Recorder for Heard {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        self.0.lock().unwrap().push(value);
    }
}

impl CounterFn for Samples {
    fn increment(&self, value: u64) {
        self.record(value as f64);
    }

    fn absolute(&self, _: u64) {
        unreachable!("two layers could not share the counter");
    }
}

impl GaugeFn for Samples {
    fn increment(&self, _: f64) {
        unreachable!("gauges are set");
    }

    fn decrement(&self, _: f64) {
        unreachable!("gauges are set");
    }

    fn set(&self, value: f64) {
        self.record(value);
    }
}

fn step(feed: &mut Feed, ns: u64) {
    let copy = RawOp { kind: OperationKind::Copy, bytes: Some(64), ..kernel("copy", ns, ns + 5) };
    feed.launch("step/load", ns, &copy);
    feed.launch("step", ns, &kernel("k", ns + 3, ns + 23));
    feed.launch("", ns, &kernel("k", ns + 30, ns + 31));
    feed.occurrence("step", 0, Some(25), 1);
    feed.group("tenant", "a\"b", 25);
}

#[test]
fn each_piece_of_work_counts_once_across_reports_and_resets() {
    let (heard, mut publisher) = (Heard::default(), Publisher::default());
    let mut feed = Feed::covered();
    for ns in [100, 200] {
        step(&mut feed, ns);
        let report = Report { stats: Stats { lost: 2, ..Stats::default() }, ..feed.report(0) };
        heard.publish(&mut publisher, &report);
        heard.publish(&mut publisher, &report);
    }
    let mut feed = Feed::covered();
    step(&mut feed, 300);
    let mut after_reset = feed.report(0);
    after_reset.processes[0].started_unix_ns += 1;
    heard.publish(&mut publisher, &after_reset);

    for (series, expected) in [
        ("gpu.span.time span=step", 60),
        ("gpu.span.time span=step/load", 15),
        ("gpu.span.time span=(unattributed)", 3),
        ("gpu.span.kernels span=step", 3),
        ("gpu.span.kernels span=step/load", 0),
        ("gpu.span.copied span=step", 0),
        ("gpu.span.copied span=step/load", 192),
        ("gpu.group.time field=tenant value=a\"b", 75),
        ("gpu.device.busy device=0", 72),
        ("gpu.collector.losses kind=lost", 2),
    ] {
        assert_eq!(heard.sum(series), f64::from(expected), "{series}");
    }
    assert_eq!(heard.samples("gpu.span.occurrence span=step"), [25e-9; 3]);
}

#[test]
fn a_gauge_that_is_no_longer_known_does_not_keep_its_value() {
    let (heard, mut publisher) = (Heard::default(), Publisher::default());
    let mut feed = Feed::covered();
    step(&mut feed, 100);
    for call in [malloc(1, 70, 1..2), malloc(2, 30, 2..3), free(1, 3..4)] {
        feed.call("step", 0, &call);
    }
    heard.publish(&mut publisher, &feed.report(0));
    assert_eq!(heard.samples("gpu.device.memory.peak device=0"), [100.0]);
    heard.publish(
        &mut publisher,
        &Report { not_measured: Some("no GPU".into()), ..Report::default() },
    );
    let usage = heard.samples("gpu.device.memory.usage device=0");
    assert!(usage[0] == 30.0 && usage[1].is_nan(), "{usage:?}");
    assert_eq!(heard.samples("gpu.collector.active"), [1.0, 0.0]);
}

#[test]
fn labels_are_bounded_and_an_early_one_keeps_its_place() {
    let (heard, mut publisher, mut feed) = (Heard::default(), Publisher::default(), Feed::new());
    for (names, ns) in [(0..1, 1), (0..MAX_LABEL_SETS + 7, 2)] {
        for name in names {
            let ns = if name == 0 { 1 } else { ns * 10 };
            feed.launch(&name.to_string(), 1, &kernel("k", 5, 5 + ns));
            feed.group("user", &name.to_string(), ns);
        }
        heard.publish(&mut publisher, &feed.report(0));
    }
    for metric in ["gpu.span.time span=", "gpu.group.time field=user value="] {
        let count = heard.0.lock().unwrap().keys().filter(|it| it.starts_with(metric)).count();
        let sums = ["0", "(other)"].map(|value| heard.sum(&format!("{metric}{value}")));
        assert_eq!((count, sums), (MAX_LABEL_SETS + 1, [2.0, 140.0]), "{metric}");
    }
}
