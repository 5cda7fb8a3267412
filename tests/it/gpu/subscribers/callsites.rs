//! The layer enables spans and no events, and takes nothing from the layers beside it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Event, Level, Subscriber, debug, dispatcher, info, trace, trace_span};
use tracing_roctx::ActivityLayer;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, Layer, Registry, registry, reload};

use crate::gpu::{PATIENCE, Traced};
use crate::support::gpu::{Gpu, Sim, Source};

/// Keeps the levels of the program's events.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<Level>>>);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if !event.metadata().target().starts_with("tracing_roctx") {
            self.0.lock().unwrap().push(*event.metadata().level());
        }
    }
}

/// Runs a kernel in a TRACE span, and returns how many of three events had their arguments computed.
fn run(dispatch: impl Into<Dispatch>, gpu: Gpu) -> usize {
    let computed = AtomicU32::new(0);
    let argument = || computed.fetch_add(1, Relaxed);
    dispatcher::with_default(&dispatch.into(), || {
        trace_span!("attention").in_scope(|| gpu.work(1));
        info!(n = argument());
        debug!(n = argument());
        trace!(n = argument());
    });
    gpu.wait_for_device();
    computed.into_inner() as usize
}

/// The count of events that the log hears, whether the span is enabled, and the subscriber.
type Stack = (usize, bool, fn(ActivityLayer, Log) -> Dispatch);

#[test]
fn events_that_no_other_layer_wants_are_not_computed() {
    const INFO: LevelFilter = LevelFilter::INFO;
    let stacks: [Stack; 9] = [
        (0, true, |ours, _| registry().with(ours).into()),
        (3, true, |ours, log| registry().with(ours).with(log).into()),
        (3, true, |ours, log| registry().with(log).with(ours).into()),
        (1, true, |ours, log| registry().with(ours).with(log.with_filter(INFO)).into()),
        (1, true, |ours, log| registry().with(log.with_filter(INFO)).with(ours).into()),
        (2, true, |ours, log| {
            registry().with(ours).with(log.with_filter(EnvFilter::new("debug"))).into()
        }),
        (1, false, |ours, log| registry().with(ours).with(log).with(INFO).into()),
        (1, false, |ours, log| registry().with(INFO).with(ours).with(log).into()),
        (1, true, |ours, log| {
            registry().with(vec![ours.boxed(), log.with_filter(INFO).boxed()]).into()
        }),
    ];
    check(&stacks, true);
}

#[test]
fn no_wrapper_makes_another_layer_lose_an_event() {
    const INFO: LevelFilter = LevelFilter::INFO;
    let stacks: [Stack; 9] = [
        (3, true, |ours, log| registry().with(ours.and_then(log)).into()),
        (3, true, |ours, log| registry().with(Layer::<Registry>::and_then(log, ours)).into()),
        (3, true, |ours, log| registry().with(vec![ours.boxed(), log.boxed()]).into()),
        (3, true, |ours, log| registry().with(Some(ours)).with(log).into()),
        (3, true, |ours, log| registry().with(reload::Layer::new(ours).0).with(log).into()),
        (3, false, |ours, log| registry().with(ours.with_filter(INFO)).with(log).into()),
        (1, true, |ours, log| {
            registry().with(reload::Layer::new(ours).0).with(log.with_filter(INFO)).into()
        }),
        (1, false, |ours, log| registry().with(ours.and_then(log.with_filter(INFO))).into()),
        (1, true, |ours, log| {
            let filter = dynamic_filter_fn(|callsite, _| *callsite.level() <= INFO);
            registry().with(ours).with(log.with_filter(filter)).into()
        }),
    ];
    check(&stacks, false);
}

fn check(stacks: &[Stack], counts_computed: bool) {
    // tracing asks every subscriber that is alive about a callsite, so each has its own process.
    for (index, &(heard, has_span, stack)) in stacks.iter().enumerate() {
        Sim::case(Source::Roctracer, index).run(|| {
            let ((layer, guard), log) = (ActivityLayer::new(), Log::default());
            let computed = run(stack(layer, log.clone()), Gpu::open());
            guard.flush_timeout(PATIENCE);
            assert_eq!(log.0.lock().unwrap().len(), heard, "stack {index}");
            assert!(computed == heard || !counts_computed, "stack {index}: {computed}");
            assert_eq!(guard.report().span("attention").is_some(), has_span, "stack {index}");
        });
    }
}

#[test]
fn op_events_that_nobody_hears_are_not_queued() {
    /// Never returns from an event.
    struct Stalled;
    impl<S: Subscriber> Layer<S> for Stalled {
        fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
            loop {
                std::thread::park();
            }
        }
    }
    Sim::case(Source::Roctracer, "filtered").run(|| {
        let (layer, guard) = ActivityLayer::new();
        registry().with(layer).with(Stalled.with_filter(LevelFilter::INFO)).init();
        let gpu = Gpu::open();
        tracing::info_span!("stalls the subscriber").in_scope(|| gpu.work(1));
        for _ in 0..140 {
            (0..1000).for_each(|_| gpu.work(1));
            gpu.wait_for_device();
        }
        crate::gpu::wait_until("all are in", || guard.stats().delivered == 140_001);
        assert_eq!(guard.stats().dropped_events, 0);
    });
    Sim::case(Source::Roctracer, "switched off").run(|| {
        let traced = Traced::with(ActivityLayer::builder().with_op_events(false).build());
        tracing::info_span!("a").in_scope(|| traced.gpu.work(1));
        traced.finish();
        assert_eq!((traced.events.ops().len(), traced.events.total("a").number("kernels")), (0, 1));
    });
}
