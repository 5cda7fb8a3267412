//! Records that are wrong, late or missing. The stand-ins spoil them by the kernel's name.

use std::time::Duration;

use tracing::info_span;
use tracing_roctx::ActivityLayer;

use crate::gpu::{Traced, assert_micros, wait_until};
use crate::support::gpu::hip::Stream;
use crate::support::gpu::{Sim, Source};

on_stand_ins!(
    records_of_no_known_launch_are_unattributed,
    impossible_times_add_nothing,
    withheld_and_dropped_records_are_counted,
    a_kernel_without_a_name_is_still_reported,
);
on_every_source!(a_record_after_the_hold_limit_keeps_its_path);

const BRIEF: Duration = Duration::from_millis(50);

fn records_of_no_known_launch_are_unattributed(source: Source) {
    Sim::new(source).run(|| {
        let Traced { gpu, events, guard } = &Traced::start();
        let _open = info_span!("a").entered();
        gpu.launch(gpu.named("no_id"), 1, Stream::DEFAULT);
        gpu.launch(gpu.named("unknown_id"), 2, Stream::DEFAULT);
        gpu.wait_for_device();
        wait_until("both are in", || events.ops().len() == 2);
        assert_micros(events, &[("", &[1, 2])]);
        let stats = guard.flush_timeout(BRIEF);
        assert_eq!((stats.delivered, stats.unattributed, stats.unanswered), (2, 2, 2));
    });
}

fn impossible_times_add_nothing(source: Source) {
    Sim::new(source).run(|| {
        let Traced { gpu, events, guard } = &Traced::start();
        info_span!("a").in_scope(|| {
            for name in ["no_end", "no_times", "backwards", "instant"] {
                gpu.launch(gpu.named(name), 1, Stream::DEFAULT);
            }
        });
        gpu.wait_for_device();
        let stats = guard.flush_timeout(crate::gpu::PATIENCE);
        assert_eq!((stats.launches, stats.bad_times, stats.delivered), (4, 3, 1));
        assert_micros(events, &[("a", &[0])]);
        let total = events.total("a");
        assert_eq!(["kernels", "time_ns", "unanswered"].map(|n| total.number(n)), [1, 0, 0]);
    });
}

fn withheld_and_dropped_records_are_counted(source: Source) {
    Sim::new(source).run(|| {
        let Traced { gpu, events, guard } = Traced::start();
        let streams = [(); 4].map(|()| gpu.stream());
        info_span!("a").in_scope(|| {
            (0..10).for_each(|_| gpu.launch(gpu.named("dropped"), 1, streams[0]));
            gpu.wait_for_device();
            for (stream, name) in streams.into_iter().zip(["work", "work", "withheld", "work"]) {
                (0..25).for_each(|_| gpu.launch(gpu.named(name), 1, stream));
            }
        });
        gpu.wait_for_device();
        // roctracer has no way to tell of drops.
        let lost = if source.is_sdk() { 10 } else { 0 };
        wait_until("the rest are in", || events.ops().len() == 75 && guard.stats().lost >= lost);
        // A later record does not count them again.
        gpu.work(1);
        gpu.wait_for_device();
        wait_until("one more is in", || events.ops().len() == 76);
        let stats = guard.flush_timeout(BRIEF);
        let counts = (stats.launches, stats.delivered, stats.unanswered, stats.lost);
        assert_eq!(counts, (111, 76, 35, lost));

        drop(guard);
        let total = events.total("a");
        assert_eq!(["kernels", "unanswered"].map(|field| total.number(field)), [75, 35]);
    });
}

fn a_kernel_without_a_name_is_still_reported(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        traced.gpu.launch(traced.gpu.named("nameless"), 4, Stream::DEFAULT);
        traced.finish();
        traced.assert_all(&[("", &[4])]);
        assert_eq!(traced.events.ops()[0].text("name"), "unnamed kernel");
    });
}

fn a_record_after_the_hold_limit_keeps_its_path(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::with(ActivityLayer::builder().with_hold_limit(BRIEF).build());
        let Traced { gpu, events, .. } = &traced;
        let stream = gpu.stream();
        let held = gpu.hold(stream);
        info_span!("a").in_scope(|| gpu.work_on(stream, 6));
        wait_until("the span is let go", || events.closed() == ["a"]);
        assert_eq!(events.total("a").number("unanswered"), 1);

        let _open = info_span!("b").entered();
        drop(held);
        gpu.wait_for_device();
        wait_until("the record is in", || traced.guard.flush().delivered == 1);
        traced.assert_all(&[("", &[6])]);
        assert_eq!(events.ops()[0].text("span_path"), "a");
    });
}
