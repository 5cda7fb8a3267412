//! Choosing what is collected, and when.

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::capture::{self, Capture};

use crate::gpu::{Traced, assert_micros};
use crate::support::gpu::hip::Stream;
use crate::support::gpu::{self, Sim, Source};

on_every_source!(
    kernels_and_copies_can_be_chosen,
    collection_can_be_switched_off_and_on,
    regions_keep_work_that_ends_after_them,
);

fn kernels_and_copies_can_be_chosen(source: Source) {
    let cases: [(bool, bool, &[&str]); 3] =
        [(true, false, &["kernel"]), (false, true, &["copy", "fill"]), (false, false, &[])];
    for (kernels, copies, expected) in cases {
        Sim::case(source, expected).run(|| {
            let builder = ActivityLayer::builder().with_kernels(kernels).with_copies(copies);
            let traced = Traced::with(builder.build());
            let gpu = &traced.gpu;
            let device = gpu.device_memory(100_000);
            info_span!("a").in_scope(|| {
                gpu.work(1);
                gpu.upload(gpu.pinned_memory(100_000), device, Stream::DEFAULT);
                gpu.zero(device, Stream::DEFAULT);
            });
            let stats = traced.finish();
            let ops = traced.events.ops();
            let mut kinds: Vec<&str> = ops.iter().map(|op| op.text("kind")).collect();
            kinds.sort_unstable();
            assert_eq!(kinds, expected);
            assert!(ops.iter().all(|op| op.is_under("a")));
            let count = expected.len() as u64;
            assert_eq!((stats.launches, stats.delivered), (count, count));
        });
    }
}

fn collection_can_be_switched_off_and_on(source: Source) {
    Sim::new(source).run(switch_off_and_on);
}

#[test]
fn an_sdk_that_could_hang_is_never_switched() {
    let install = gpu::install_with(&[gpu::stand_in_sdk(10300)]);
    Sim::new(Source::Sdk)
        .env("ROCM_PATH", install)
        .env("HSA_TOOLS_LIB", gpu::bridge())
        .run(switch_off_and_on);
}

fn switch_off_and_on() {
    let traced = Traced::start();
    let Traced { gpu, events, guard } = &traced;
    let stream = gpu.stream();
    let step = |tag: u32| info_span!("step", tag).in_scope(|| gpu.work_on(stream, tag));
    let held = gpu.hold(stream);
    step(1);
    guard.set_enabled(false);
    step(2);
    drop(held);
    traced.finish();
    step(3);
    // Its name must be known although it was loaded while collection was off.
    let loaded_while_off = gpu::Gpu::open();
    guard.set_enabled(true);
    info_span!("again").in_scope(|| loaded_while_off.work_on(stream, 4));
    let stats = traced.finish();
    assert_micros(events, &[("step1", &[1]), ("again", &[4])]);
    assert_eq!((stats.launches, stats.delivered, stats.unattributed), (2, 2, 0));
    assert!(events.ops().iter().all(|op| op.text("name") == "work"));
}

fn regions_keep_work_that_ends_after_them(source: Source) {
    let run = Sim::new(source).run(|| {
        let traced = Traced::with(ActivityLayer::builder().with_capture(Capture::Regions).build());
        let gpu = &traced.gpu;
        let stream = gpu.stream();
        let step = |tag: u32| info_span!("step", tag).in_scope(|| gpu.work_on(stream, tag));
        let held = gpu.hold(stream);
        step(1);
        capture::in_region(|| {
            step(2);
            let excluded = capture::exclude();
            step(3);
            drop(excluded);
            step(4);
        });
        step(5);
        drop(held);
        traced.finish();
        assert_micros(&traced.events, &[("step2", &[2]), ("step4", &[4])]);
    });
    let Some(run) = run else { return };
    assert_eq!(run.warnings(), [""; 0]);
}
