//! Plain cubecl on its HIP runtime. On the simulator a kernel takes 10 ns for each value, so each
//! thread's kernels are known by their duration.

#[path = "../../../../tests/it/support/mod.rs"]
#[allow(unused_imports, reason = "these tests use a part")]
mod support;

#[path = "../../tests/rocprofv3.rs"]
mod rocprofv3;
#[path = "../src/work.rs"]
mod work;

use std::sync::Barrier;

use tracing::{Span, info_span};
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use support::gpu::{Events, Sim, Source};

/// The threads `small` and `large`, on these GPUs.
fn feed_both(gpus: [usize; 2]) {
    let start = Barrier::new(2);
    let feed = |span: Span, gpu, length| {
        tracing_roctx_burn::bind_thread(gpu);
        start.wait();
        span.in_scope(|| (0..4).for_each(|_| work::feed(gpu, length)));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| feed(info_span!("small"), gpus[0], 1000));
        scope.spawn(|| feed(info_span!("large"), gpus[1], 2000));
    });
}

/// Returns how many of the kernels are in `(several threads)`. All others must be in their own span.
#[track_caller]
fn check(kernels: impl Iterator<Item = (String, String, u64)>) -> usize {
    let (mut count, mut unknown) = (0, 0);
    for (path, name, duration_ns) in kernels {
        let thread = if duration_ns == 10_000 { "small" } else { "large" };
        let span = if name.starts_with("scale") { "scale" } else { "shift_twice" };
        match &*path {
            "(several threads)" => unknown += 1,
            _ => assert_eq!(path, format!("{thread}/step/{span}"), "{name}"),
        }
        count += 1;
    }
    assert_eq!(count, 2 * 4 * 3 * work::STEPS);
    unknown
}

#[test]
#[ignore = "needs TEST_ROCM_DIR, and a hipconfig on the PATH that leads to HIP's headers"]
fn amd_build_tells_apart_threads_that_share_a_gpu() {
    for source in [Source::RealRoctracer, Source::RealSdk] {
        Sim::new(source).run(|| {
            let ((layer, guard), events) = (ActivityLayer::new(), Events::default());
            let subscriber = tracing_subscriber::registry().with(layer).with(events.clone());
            subscriber.with(tracing_roctx_burn::layer([0])).init();
            feed_both([0, 0]);
            guard.flush();
            let kernels = events.ops().into_iter().filter(|op| op.text("kind") == "kernel");
            let kernels = kernels.map(|op| {
                (op.text("span_path").into(), op.text("name").into(), op.number("duration_ns"))
            });
            assert_eq!(check(kernels), 0);
            let report = guard.report();
            for path in ["small/upload", "small/download", "large/upload", "large/download"] {
                assert_eq!(report.span(path).unwrap().total.copies, 4, "{path}");
            }
        });
    }
}

#[test]
#[ignore = "needs TEST_ROCM_DIR, and a hipconfig on the PATH that leads to HIP's headers"]
fn amd_build_has_no_kernel_in_another_threads_ranges() {
    for (case, gpus) in [("a GPU each", [0, 1]), ("one GPU", [0, 0])] {
        let Some(kernels) = rocprofv3::profile(case, || feed_both(gpus)) else { continue };
        let unknown = check(kernels.into_iter().map(|it| (it.path, it.name, it.duration_ns)));
        println!("{case}: {unknown} kernels of several threads");
        assert!(unknown == 0 || gpus == [0, 0], "{unknown}");
    }
}
