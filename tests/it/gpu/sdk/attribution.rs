//! Each kernel goes to the span that launched it, whichever thread the SDK asks for its id.
//!
//! That takes HSA's own queues, which the stand-in HIP lacks.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Barrier;

use tracing::info_span;

use crate::gpu::Traced;
use crate::support::gpu::{self, Sim, Source};

/// The two ways in which the SDK reads a queue's packets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Reading {
    InterceptQueue,
    /// Inside the doorbell call. Only the stand-in is new enough for it.
    Interposition,
}

macro_rules! with_each_reading {
    ($($case:ident),+ $(,)?) => {
        $(mod $case {
            #[test]
            #[ignore = "needs TEST_HIP_DIR"]
            fn intercept_queue() {
                super::$case(super::Reading::InterceptQueue);
            }

            #[test]
            #[ignore = "needs TEST_HIP_DIR"]
            fn interposition() {
                super::$case(super::Reading::Interposition);
            }
        })+
    };
}

with_each_reading!(
    threads_that_share_queues_keep_their_own_kernels,
    spans_far_ahead_of_the_gpu_stay_open_and_keep_their_own_kernels,
    switching_amid_launches_moves_no_kernel_to_another_span,
);

impl Reading {
    fn sim(self, case: impl Debug) -> Sim {
        let source = Source::Sdk.on_real_hip();
        match self {
            Self::InterceptQueue => Sim::case(source, case),
            Self::Interposition => Sim::case(Source::Sdk, case)
                .env("ROCM_PATH", gpu::install_with(&[gpu::stand_in_sdk(10402)])),
        }
    }
}

/// Runs `body` with the tags 1 to `count`, each on a thread of its own.
fn on_threads(count: u32, body: impl Fn(u32) + Sync) {
    let body = &body;
    std::thread::scope(|scope| (1..=count).for_each(|tag| _ = scope.spawn(move || body(tag))));
}

fn threads_that_share_queues_keep_their_own_kernels(reading: Reading) {
    for case @ (threads, are_equal) in [(8, false), (64, false), (64, true)] {
        let run = reading.sim(case).run(|| {
            let traced = Traced::start();
            let (gpu, ready) = (traced.gpu, Barrier::new(threads as usize));
            let (count, micros) = (6400 / threads, |tag| if are_equal { 1 } else { tag });
            on_threads(threads, |tag| {
                let stream = gpu.stream();
                ready.wait();
                let _span = info_span!("thread", tag).entered();
                for n in 0..count {
                    gpu.work_on(stream, micros(tag));
                    // Barrier packets come between the kernels.
                    (n % 16 == tag % 16).then(|| gpu.wait_by_event(stream));
                }
            });
            let stats = traced.finish();
            assert_eq!((stats.launches, stats.delivered, stats.unattributed), (6400, 6400, 0));
            let by_span = traced.events.micros();
            for tag in 1..=threads {
                let expected = vec![u64::from(micros(tag)); count as usize];
                assert_eq!(by_span[&format!("thread{tag}")], expected);
            }
            let ops = traced.events.ops();
            gpu::assert_equal_to_truth(&ops);
            let queues = BTreeSet::from_iter(ops.iter().map(|op| op.number("queue")));
            assert_eq!(queues.len(), 4, "as many as HIP makes without the layer");
        });
        let Some(run) = run else { continue };
        assert_eq!(run.warnings(), [""; 0]);
    }
}

fn spans_far_ahead_of_the_gpu_stay_open_and_keep_their_own_kernels(reading: Reading) {
    // The hardware's queue holds 16,384 packets. Only an intercept queue takes more, and the SDK
    // hears of those on a thread of HSA's, long after the launch.
    let spans = if reading == Reading::InterceptQueue { 220 } else { 90 };
    let run = reading.sim("only").run(|| {
        let traced = Traced::start();
        let Traced { gpu, events, guard } = &traced;
        let stream = gpu.stream();
        let launch = |micros| (0..100).for_each(|_| gpu.work_on(stream, micros));
        let graph = gpu.capture(stream, || launch(3));
        let held = gpu.hold(stream);
        (1..=spans).for_each(|tag| info_span!("step", tag).in_scope(|| launch(1 + tag % 7)));
        info_span!("graph").in_scope(|| gpu.replay(graph, stream));
        let stats = guard.flush_timeout(std::time::Duration::from_millis(300));
        assert_eq!((stats.unanswered, events.closed().len()), (u64::from(spans + 1) * 100, 0));

        let _open = info_span!("bystander").entered();
        drop(held);
        assert_eq!(traced.finish().unattributed, 0);
        let by_span = events.micros();
        let steps = (1..=spans).map(|tag| (format!("step{tag}"), u64::from(1 + tag % 7)));
        for (span, micros) in steps.chain([("graph".into(), 3)]) {
            assert_eq!(by_span[&span], [micros; 100], "{span}");
            let total = events.total(&span);
            assert_eq!(["time_ns", "unanswered"].map(|n| total.number(n)), [micros * 100_000, 0]);
        }
        gpu::assert_equal_to_truth(&events.ops());
    });
    let Some(run) = run else { return };
    assert!(!run.stderr.contains("rocprofiler-sdk"), "{}", run.stderr);
}

fn switching_amid_launches_moves_no_kernel_to_another_span(reading: Reading) {
    reading.sim("only").run(|| {
        let traced = Traced::start();
        let (gpu, handle) = (traced.gpu, traced.guard.handle());
        on_threads(8, |tag| {
            let stream = gpu.stream();
            for round in 0..40 {
                if tag == 1 {
                    handle.set_enabled(round % 4 == 3);
                    // The SDK is stopped once no launch waits.
                    handle.flush();
                }
                let launch = || (0..10).for_each(|_| gpu.work_on(stream, tag));
                info_span!("thread", tag).in_scope(launch);
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        });
        assert!(traced.finish().delivered >= 100);
        for (span, micros) in traced.events.micros() {
            assert!(micros.iter().all(|tag| span == format!("thread{tag}")), "{span}: {micros:?}");
        }
    });
}
