//! Several subscribers, and other layers, share the one tracer.

mod callsites;

use std::time::{Duration, SystemTime};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, dispatcher, info_span};
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::Guard;
use tracing_subscriber::prelude::*;

use crate::gpu::{PATIENCE, assert_micros};
use crate::support::gpu::{self, Events, Gpu, Sim, Source};

on_every_source!(
    subscribers_may_follow_one_another,
    subscribers_may_run_at_once,
    opentelemetry_exports_the_spans_own_time_and_its_total,
);

pub fn subscriber() -> (Dispatch, Events, Guard) {
    let ((layer, guard), events) = (ActivityLayer::new(), Events::default());
    (tracing_subscriber::registry().with(layer).with(events.clone()).into(), events, guard)
}

fn subscribers_may_follow_one_another(source: Source) {
    Sim::new(source).run(|| {
        for micros in 1..=3 {
            let (dispatch, events, guard) = subscriber();
            let gpu = Gpu::open();
            dispatcher::with_default(&dispatch, || info_span!("a").in_scope(|| gpu.work(micros)));
            gpu.wait_for_device();
            drop(guard);
            assert_micros(&events, &[("a", &[micros.into()])]);
            gpu.work(50);
            gpu.wait_for_device();
        }
    });
}

fn subscribers_may_run_at_once(source: Source) {
    Sim::new(source).run(|| {
        let subscribers = [1, 2, 3].map(|micros| (micros, subscriber()));
        let gpu = Gpu::open();
        std::thread::scope(|scope| {
            for (micros, (dispatch, events, guard)) in subscribers {
                scope.spawn(move || {
                    let work =
                        || info_span!("a").in_scope(|| (0..200).for_each(|_| gpu.work(micros)));
                    dispatcher::with_default(&dispatch, work);
                    gpu.wait_for_device();
                    assert_eq!(guard.flush_timeout(PATIENCE).launches, 200);
                    assert_micros(&events, &[("a", &[micros.into(); 200])]);
                });
            }
        });
    });
}

fn opentelemetry_exports_the_spans_own_time_and_its_total(source: Source) {
    Sim::new(source).run(|| {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let export = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        let (layer, guard) = ActivityLayer::builder().with_hold_limit(PATIENCE).build();
        tracing_subscriber::registry()
            .with(layer)
            .with(export.with_filter(LevelFilter::INFO))
            .init();

        let gpu = Gpu::open();
        let stream = gpu.stream();
        let held = gpu.hold(stream);
        info_span!("request").in_scope(|| (0..1000).for_each(|_| gpu.work_on(stream, 50)));
        let ended = SystemTime::now();
        std::thread::sleep(Duration::from_millis(10));
        drop(held);
        gpu.wait_for_device();
        guard.flush_timeout(PATIENCE);

        let spans = exporter.get_finished_spans().unwrap();
        let [span] = spans.as_slice() else { panic!("{spans:?}") };
        assert!(span.end_time <= ended);
        let [total] = span.events.events.as_slice() else { panic!("{:?}", span.events) };
        let time = total.attributes.iter().find(|pair| pair.key.as_str() == "gpu.time_ns");
        let truth: u64 = gpu::truth().iter().map(|line| line.duration_ns).sum();
        assert_eq!((time.unwrap().value.to_string(), truth), ("50000000".into(), 50_000_000));
    });
}
