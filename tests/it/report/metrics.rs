//! When a running layer calls the program's recorder, and what a bad recorder can do to it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::Guard;
use tracing_subscriber::prelude::*;

use crate::support::gpu::{Gpu, Sim, Source};

on_every_source!(
    a_flush_a_reset_and_the_end_each_publish,
    a_recorder_that_hangs_or_panics_holds_up_no_report,
);

/// Keeps two of the metrics. It waits while `gate` is locked, and panics once that is poisoned.
#[derive(Default)]
struct Heard {
    time_ns: Arc<AtomicU64>,
    active: Arc<AtomicU64>,
    gate: Mutex<()>,
}

impl Recorder for Heard {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {
        drop(self.gate.lock().unwrap());
    }

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let is_kept = key.name() == "gpu.span.time";
        if is_kept { Counter::from_arc(self.time_ns.clone()) } else { Counter::noop() }
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        let is_kept = key.name() == "gpu.collector.active";
        if is_kept { Gauge::from_arc(self.active.clone()) } else { Gauge::noop() }
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

fn start() -> (Arc<Heard>, Guard) {
    let heard = Arc::new(Heard::default());
    heard.active.store(f64::NAN.to_bits(), SeqCst);
    metrics::set_global_recorder(Arc::clone(&heard)).ok().unwrap();
    let (layer, guard) = ActivityLayer::builder().with_metrics(true).build();
    tracing_subscriber::registry().with(layer).init();
    (heard, guard)
}

fn step(gpu: Gpu, micros: u32) {
    info_span!("step").in_scope(|| gpu.work(micros));
    gpu.wait_for_device();
}

fn a_flush_a_reset_and_the_end_each_publish(source: Source) {
    Sim::new(source).run(|| {
        let (heard, guard) = start();
        let gpu = Gpu::open();
        step(gpu, 100);
        guard.flush_timeout(Duration::from_secs(60));
        assert_eq!(heard.time_ns.load(SeqCst), 100_000);
        step(gpu, 20);
        while guard.report().total.kernels < 2 {}
        guard.reset();
        step(gpu, 3);
        drop(guard);
        assert_eq!(heard.time_ns.load(SeqCst), 123_000);
        assert_eq!(f64::from_bits(heard.active.load(SeqCst)), 1.0);
    });
}

fn a_recorder_that_hangs_or_panics_holds_up_no_report(source: Source) {
    Sim::new(source).run(|| {
        let (heard, guard) = start();
        let gpu = Gpu::open();
        _ = catch_unwind(AssertUnwindSafe(|| {
            let _held = heard.gate.lock();
            guard.flush_timeout(Duration::from_millis(50));
            step(gpu, 100);
            while guard.report().total.kernels < 1 {}
            resume_unwind(Box::new("poisons the gate"));
        }));
        guard.flush_timeout(Duration::from_secs(60));
        assert_eq!(heard.time_ns.load(SeqCst), 0);
        heard.gate.clear_poison();
        guard.flush_timeout(Duration::from_secs(60));
        assert_eq!(heard.time_ns.load(SeqCst), 100_000);
    });
}

#[test]
fn with_no_tracer_a_metric_says_so() {
    Sim::bare("no tracer").env("ROCM_PATH", crate::support::gpu::install_with(&[])).run(|| {
        let (heard, guard) = start();
        step(Gpu::open(), 100);
        drop(guard);
        assert_eq!(f64::from_bits(heard.active.load(SeqCst)), 0.0);
    });
}
