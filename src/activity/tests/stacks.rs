//! Subscribers and span stacks of unusual shapes.

use tracing::dispatcher::with_default;
use tracing::{debug_span, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::{registry, reload};

use super::*;
use crate::activity::adopt;

#[test]
fn a_layer_that_is_never_told_its_subscriber_finds_it() {
    let _turn = turn();
    for is_boxed in [true, false] {
        let ((layer, guard), witness) =
            (synthetic::build(ActivityLayer::builder()), Witness::default());
        let dispatch = if is_boxed {
            Dispatch::new(Box::new(registry().with(layer).with(witness.clone())))
        } else {
            let (slot, handle) = reload::Layer::new(None);
            let dispatch = Dispatch::new(registry().with(slot).with(witness.clone()));
            handle.reload(layer).unwrap();
            dispatch
        };
        with_default(&dispatch, || info_span!("a").in_scope(run_kernel));
        guard.flush();
        assert_eq!(witness.paths(), ["a"]);
        assert_eq!(witness.heard().totals.len(), 1);
    }
}

#[test]
fn a_filter_on_the_layer_hides_spans_from_paths() {
    let _turn = turn();
    let ((layer, guard), witness) =
        (synthetic::build(ActivityLayer::builder()), Witness::default());
    let dispatch =
        Dispatch::new(registry().with(layer.with_filter(LevelFilter::INFO)).with(witness.clone()));
    with_default(&dispatch, || {
        let hidden = debug_span!(parent: &info_span!("root"), "hidden");
        info_span!(parent: &hidden, "a").in_scope(|| debug_span!("b").in_scope(run_kernel));
    });
    guard.flush();
    assert_eq!(witness.paths(), ["root/a"]);
}

#[test]
fn a_launch_from_a_fields_debug_does_not_deadlock() {
    struct Tensor;
    impl std::fmt::Debug for Tensor {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            run_kernel();
            f.write_str("0.5")
        }
    }
    let _turn = turn();
    let ((layer, guard), witness) =
        (synthetic::build(ActivityLayer::builder()), Witness::default());
    // It formats a recorded value while it holds the span's extensions.
    let fmt = tracing_subscriber::fmt::layer().with_writer(std::io::sink);
    let dispatch = Dispatch::new(registry().with(layer).with(fmt).with(witness.clone()));
    with_default(&dispatch, || {
        let step = info_span!("step", loss = tracing::field::Empty).entered();
        step.record("loss", tracing::field::debug(Tensor));
    });
    guard.flush();
    assert_eq!(witness.paths(), ["step"]);
}

#[test]
fn very_deep_spans_count_as_their_ancestor_at_the_limit() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        let mut spans: Vec<_> = (0..200).map(|_| info_span!("r").entered()).collect();
        run_kernel();
        while spans.pop().is_some() {}
    });
    guard.flush();
    assert_eq!(witness.paths(), [["r"; 64].join("/")]);
    assert_eq!(witness.heard().closed.len(), 200);
}

#[test]
fn an_adopted_threads_own_span_does_not_keep_the_adopters_open() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let ((order, orders), (done, is_done)) =
        (std::sync::mpsc::channel::<()>(), std::sync::mpsc::channel());
    let own = with_default(&dispatch, || info_span!("server"));
    let device = std::thread::Builder::new().name("device".into()).spawn(move || {
        own.in_scope(|| {
            for () in orders {
                run_kernel();
                done.send(()).unwrap();
            }
        });
    });
    with_default(&dispatch, || {
        for step in [info_span!("first"), info_span!("second")] {
            let _step = step.entered();
            let _adopted = adopt("device", || ());
            order.send(()).unwrap();
            is_done.recv().unwrap();
        }
    });
    guard.flush();
    assert_eq!(witness.paths(), ["first/server", "second/server"]);
    assert_eq!(witness.heard().closed.len(), 2);
    drop(order);
    device.unwrap().join().unwrap();
}

#[test]
fn a_subscriber_that_panics_or_flushes_stops_nothing() {
    struct Unruly(crate::activity::Handle);
    impl<S: Subscriber> Layer<S> for Unruly {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.flush();
            assert_ne!(event.metadata().target(), "tracing_roctx::gpu::op", "on purpose");
        }
    }
    let _turn = turn();
    let ((layer, guard), witness) =
        (synthetic::build(ActivityLayer::builder()), Witness::default());
    let dispatch =
        Dispatch::new(registry().with(layer).with(Unruly(guard.handle())).with(witness.clone()));
    with_default(&dispatch, || info_span!("a").in_scope(|| (0..2).for_each(|_| run_kernel())));
    deliver(&guard);
    assert_eq!(guard.stats().dropped_events, 2);
    assert_eq!(witness.heard().totals[0].numbers["kernels"], 2);
}

#[test]
fn a_second_layer_in_one_subscriber_says_why_it_gets_nothing() {
    let _turn = turn();
    let [(first, first_guard), (second, second_guard)] =
        [(); 2].map(|()| synthetic::build(ActivityLayer::builder()));
    let witness = Witness::default();
    let dispatch = Dispatch::new(registry().with(first).with(second).with(witness.clone()));
    with_default(&dispatch, || _ = (info_span!("a").in_scope(run_kernel), run_kernel()));
    let [first, second] =
        [first_guard, second_guard].map(|guard| (guard.flush(), guard.report()).1);
    assert_eq!((first.total.kernels, first.not_measured), (2, None));
    assert!(second.not_measured.unwrap().contains("has another ActivityLayer"));
    assert_eq!(witness.totals(), [("a".into(), false)]);
}

#[test]
fn spans_above_the_level_limit_count_in_the_span_around_them() {
    let _turn = turn();
    let (dispatch, guard, witness) =
        subscriber(ActivityLayer::builder().with_max_level(LevelFilter::INFO));
    with_default(&dispatch, || {
        let root = debug_span!("root");
        info_span!(parent: &root, "a").in_scope(|| debug_span!("b").in_scope(run_kernel));
    });
    guard.flush();
    assert_eq!(witness.paths(), ["a"]);
}

#[test]
fn a_launch_as_a_span_with_a_forgotten_guard_closes_goes_to_the_span_around_it() {
    struct LaunchesOnClose;
    impl<S: Subscriber> Layer<S> for LaunchesOnClose {
        fn on_close(&self, _: Id, _: Context<'_, S>) {
            run_kernel();
        }
    }
    let _turn = turn();
    let ((layer, guard), witness) =
        (synthetic::build(ActivityLayer::builder()), Witness::default());
    let dispatch =
        Dispatch::new(registry().with(layer).with(LaunchesOnClose).with(witness.clone()));
    with_default(&dispatch, || {
        let _outer = info_span!("outer").entered();
        std::mem::forget(info_span!("forgotten").enter());
        guard.flush();
        assert_eq!(witness.paths(), ["outer"]);
    });
}

#[test]
fn a_span_that_outlives_the_guard_has_closed_by_the_time_it_is_dropped() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let span = with_default(&dispatch, || info_span!(parent: &info_span!("root"), "a").entered());
    run_kernel();
    drop(guard);
    with_default(&dispatch, || drop(span));
    assert_eq!(witness.heard().closed.len(), 2);
    assert_eq!(witness.totals().len(), 2);
}
