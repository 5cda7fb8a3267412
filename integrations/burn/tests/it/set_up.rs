//! Idleness, and mistakes in the set-up.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;
use tracing::{debug_span, info_span};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Identity;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::backend::TestGpu;
use crate::ranges::{launched, under_profiler};
use crate::report::{Traced, on_simulator};
use crate::support::Child;

const GPU: TestGpu = TestGpu(0);

/// How many of three spans are enabled: at INFO, at DEBUG, and at INFO of another target.
fn enabled_spans(subscriber: impl tracing::Subscriber + Send + Sync) -> u32 {
    let count = AtomicU32::new(0);
    let next = || count.fetch_add(1, Relaxed);
    tracing::subscriber::with_default(subscriber, || {
        info_span!("a", n = next()).in_scope(|| ());
        debug_span!("b", n = next()).in_scope(|| ());
        info_span!(target: "other", "c", n = next()).in_scope(|| ());
    });
    count.into_inner()
}

#[test]
fn with_both_layers_idle_it_starts_no_thread_and_enables_no_span() {
    Child::new().env("TRACING_ROCTX", "off").run(|| {
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        let burn = || tracing_roctx_burn::layer([0, 1]);
        let idle = || registry().with(ActivityLayer::new().0).with(RoctxLayer::new());
        assert_eq!(enabled_spans(idle().with(burn())), 0);
        let ours = Identity::new().with_filter(Targets::new().with_target("it", LevelFilter::INFO));
        assert_eq!(enabled_spans(idle().with(ours).with(burn())), 1);
        assert_eq!(enabled_spans(idle().with(Identity::new()).with(burn())), 3);
        assert_eq!(enabled_spans(idle().with(Identity::new().and_then(burn()))), 3);
        assert_eq!(threads(), before);
    });
}

#[test]
fn when_active_it_enables_only_the_spans_that_others_want() {
    on_simulator().run(|| {
        let (layer, _guard) = ActivityLayer::builder().with_max_level(LevelFilter::INFO).build();
        assert_eq!(enabled_spans(registry().with(layer).with(tracing_roctx_burn::layer([0]))), 2);
    });
}

#[test]
fn in_front_of_activity_layer_it_says_so_and_attributes_nothing() {
    let Some(run) = on_simulator().run(|| {
        let (layer, guard) = ActivityLayer::new();
        registry().with(tracing_roctx_burn::layer([0])).with(layer).init();
        info_span!("first").in_scope(|| ());
        info_span!("second").in_scope(|| (GPU.matmul(1), GPU.sync()));
        guard.flush();
        let report = guard.report();
        assert_eq!((report.spans.len(), report.unattributed.total.kernels), (0, 1));
    }) else {
        return;
    };
    run.assert_one_warning(&["after ActivityLayer and RoctxLayer"]);
}

#[test]
fn in_front_of_roctx_layer_it_says_so_and_repeats_nothing() {
    let Some(run) = under_profiler().run(|| {
        registry().with(tracing_roctx_burn::layer([0])).with(RoctxLayer::new()).init();
        info_span!("first").in_scope(|| ());
        info_span!("second").in_scope(|| (GPU.matmul(1), GPU.sync()));
        assert_eq!(launched(), ["1 "]);
    }) else {
        return;
    };
    run.assert_one_warning(&["after ActivityLayer and RoctxLayer"]);
}

#[test]
fn built_before_activity_layer_it_says_so() {
    let Some(run) = on_simulator().run(|| {
        let burn = tracing_roctx_burn::layer([0]);
        let (layer, _guard) = ActivityLayer::new();
        registry().with(layer).with(burn).init();
    }) else {
        return;
    };
    run.assert_one_warning(&["after ActivityLayer and RoctxLayer are built"]);
}

#[test]
fn a_gpu_that_is_not_listed_is_named() {
    let Some(run) = on_simulator().gpus(2).run(|| {
        let (traced, other) = (Traced::on([0]), TestGpu(1));
        info_span!("step").in_scope(|| (other.matmul(1), other.matmul(2), other.sync()));
        traced.assert_all(&[("", &[1, 2])]);
    }) else {
        return;
    };
    run.assert_one_warning(&["GPU 1", "layer([..])"]);
}

#[test]
fn after_the_first_use_of_burn_it_says_so_and_does_not_hang() {
    let Some(run) = under_profiler().run(|| {
        GPU.matmul(1);
        registry().with(RoctxLayer::new()).with(tracing_roctx_burn::layer([0])).init();
        info_span!("step").in_scope(|| (GPU.matmul(2), GPU.sync()));
        assert_eq!(launched(), ["1 ", "2 "]);
    }) else {
        return;
    };
    run.assert_one_warning(&["before the first use of burn"]);
}
