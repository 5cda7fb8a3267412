//! Every figure is right, or says that it is incomplete.

use std::time::Duration;

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::capture::{self, Capture, Window};

use crate::gpu::Traced;
use crate::support::Child;
use crate::support::gpu::hip::Stream;
use crate::support::gpu::{self, Sim, Source};

on_every_source!(
    a_sampled_gpu_is_idle_only_where_it_was,
    work_of_a_kind_that_is_left_out_is_not_idle_time,
    a_span_that_was_collected_from_half_way_is_marked,
    a_flush_does_not_hold_up_the_counters,
);

/// The time in which the simulated GPU ran nothing, between its first start and its last end.
fn true_idle_ns() -> u64 {
    let mut truth = gpu::truth();
    truth.sort_by_key(|line| line.start_ns);
    let idle = |pair: &[gpu::Truth]| {
        pair[1].start_ns.saturating_sub(pair[0].start_ns + pair[0].duration_ns)
    };
    truth.windows(2).map(idle).sum()
}

fn a_sampled_gpu_is_idle_only_where_it_was(source: Source) {
    for how in ["window", "switch", "region", "exclusion"] {
        for waits in [false, true] {
            Sim::case(source, (how, waits)).run(|| {
                let traced = Traced::with(
                    ActivityLayer::builder()
                        .with_capture(match how {
                            "window" => Window::new("step").every(10).into(),
                            "region" => Capture::Regions,
                            _ => Capture::All,
                        })
                        .build(),
                );
                for step in 0..41 {
                    let is_taken = step % 10 == 0;
                    traced.guard.set_enabled(is_taken || how != "switch");
                    let _region = (is_taken && how == "region").then(capture::region);
                    let _exclusion = (!is_taken && how == "exclusion").then(capture::exclude);
                    info_span!("step").in_scope(|| traced.gpu.work(10_000));
                    _ = waits.then(|| traced.gpu.wait_for_device());
                }
                traced.finish();
                let report = traced.guard.report();
                let (step, device) = (report.span("step").unwrap().total, &report.devices[0]);
                assert_eq!((step.gpu_ns, step.incomplete), (50_000_000, false));
                // A tracer that is slow to switch off still sees the true gaps between kernels.
                assert!(step.idle_ns.max(device.idle_ns) <= true_idle_ns(), "{device:?}");
                assert!(device.uncollected_ns >= 360_000_000, "{device:?}");
            });
        }
    }
}

fn work_of_a_kind_that_is_left_out_is_not_idle_time(source: Source) {
    for takes_kernels in [false, true] {
        Sim::case(source, takes_kernels).run(|| {
            let builder = ActivityLayer::builder().with_kernels(takes_kernels);
            let traced = Traced::with(builder.with_copies(!takes_kernels).build());
            let gpu = &traced.gpu;
            let [from, to] = [gpu.pinned_memory(50_000_000), gpu.device_memory(50_000_000)];
            for _ in 0..3 {
                info_span!("a")
                    .in_scope(|| (gpu.work(5000), gpu.upload(from, to, Stream::DEFAULT)));
            }
            traced.finish();
            let report = traced.guard.report();
            let (total, device) = (report.span("a").unwrap().total, &report.devices[0]);
            assert_eq!((total.operations(), total.incomplete), (3, false));
            // The SDK may shift an operation by a little.
            assert!(device.idle_ns <= true_idle_ns() + 1_000_000, "{device:?}");
            assert!(device.uncollected_ns >= 5_000_000, "{device:?}");
        });
    }
}

fn a_span_that_was_collected_from_half_way_is_marked(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        traced.guard.set_enabled(false);
        for span in [info_span!("half"), info_span!("whole")] {
            let _span = span.entered();
            for kernel in 0..10 {
                _ = (kernel == 5).then(|| traced.guard.set_enabled(true));
                traced.gpu.work(1);
            }
        }
        traced.finish();
        let report = traced.guard.report();
        for (span, kernels, is_marked) in [("half", 5, true), ("whole", 10, false)] {
            let (event, row) = (traced.events.total(span), report.span(span).unwrap().total);
            assert_eq!((event.number("kernels"), row.kernels), (kernels, kernels));
            assert_eq!(
                (event.text("incomplete") == "true", row.incomplete),
                (is_marked, is_marked)
            );
        }
    });
}

fn a_flush_does_not_hold_up_the_counters(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (stream, handle) = (traced.gpu.stream(), traced.guard.handle());
        let held = traced.gpu.hold(stream);
        info_span!("a").in_scope(|| traced.gpu.work_on(stream, 1));
        let flush = std::thread::spawn(move || handle.flush_timeout(crate::gpu::PATIENCE));
        for _ in 0..20 {
            assert_eq!(traced.guard.stats().pending, 1);
            assert_eq!(traced.guard.flush_timeout(Duration::from_millis(1)).pending, 1);
        }
        assert!(traced.guard.report().span("a").unwrap().total.incomplete && !flush.is_finished());
        drop(held);
        assert_eq!(flush.join().unwrap().delivered, 1);
        assert!(!traced.guard.report().total.incomplete);
    });
}

#[test]
fn a_report_with_nothing_measured_says_why() {
    let why = || ActivityLayer::new().1.report().not_measured.unwrap();
    Child::case("no driver").run(|| assert!(why().contains("no AMD GPU driver"), "{}", why()));
    Child::case("off").env("TRACING_ROCTX", "off").run(|| assert!(why().contains("is off")));
    let under_profiler = Sim::case(Source::Roctracer, "aside").env("ROCPROF_KERNEL_TRACE", "1");
    under_profiler.run(|| assert!(why().contains("rocprofv3")));
    Sim::bare("no tracer").env("ROCM_PATH", gpu::install_with(&[])).run(|| {
        let traced = Traced::start();
        info_span!("a").in_scope(|| traced.gpu.work(50_000));
        assert!(traced.guard.report().not_measured.unwrap().contains("not installed"));
    });
    Sim::case(Source::Roctracer, "no work").run(|| {
        assert_eq!(Traced::start().guard.report().not_measured, None);
    });
}
