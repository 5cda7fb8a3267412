//! Finished work always arrives, and fetching it holds up nothing.

use std::time::Duration;

use tracing::info_span;
use tracing_roctx::ActivityLayer;

use crate::gpu::{Traced, wait_until};
use crate::support::gpu::hip::{Handle, Route, Stream, Wait, call};
use crate::support::gpu::{self, Gpu, Sim, Source};

on_every_source!(
    any_stream_and_any_wait_of_a_parked_thread_will_do,
    the_guard_fetches_a_parked_workers_default_stream,
    work_that_outlasts_the_hold_limit_arrives,
    a_report_makes_no_stream_wait_for_another,
    a_running_kernel_keeps_no_other_streams_work_back,
    an_unread_error_keeps_no_work_back,
);
on_real_hip!(
    calls_that_bring_several_records_or_none_are_whole,
    a_launch_with_its_own_events_arrives
);

/// Runs `work` on a thread that then lives on for good.
fn on_parked_thread(work: impl FnOnce() + Send + 'static) {
    let (done, is_done) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        work();
        done.send(()).unwrap();
        drop(done);
        loop {
            std::thread::park();
        }
    });
    is_done.recv().unwrap();
}

fn any_stream_and_any_wait_of_a_parked_thread_will_do(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let traced = Traced::start();
        let streams: [fn(&Gpu) -> Stream; 5] = [
            |_| Stream::DEFAULT,
            |_| Stream::LEGACY,
            |_| Stream::PER_THREAD,
            |gpu| gpu.stream(),
            |gpu| gpu.blocking_stream(),
        ];
        let ways = Wait::ALL.map(Some).into_iter().chain([None]);
        let cases = ways.flat_map(|way| streams.map(|stream| (way, stream)));
        for (tag, (way, stream)) in (1u32..).zip(cases) {
            on_parked_thread(move || {
                let gpu = Gpu::on_device(tag as i32 % 2);
                let stream = stream(&gpu);
                info_span!("a", tag).in_scope(|| (0..3).for_each(|_| gpu.work_on(stream, tag)));
                // HIP 6.3 crashes when it records an event by this handle.
                let stream = if stream == Stream::LEGACY { Stream::DEFAULT } else { stream };
                way.into_iter().for_each(|way| gpu.wait_by(way, stream));
            });
            traced.flush();
            traced.assert_total(&format!("a{tag}"), 3, 3 * u64::from(tag));
        }
    });
}

fn the_guard_fetches_a_parked_workers_default_stream(source: Source) {
    Sim::new(source).run(|| {
        let Traced { gpu, events, guard } = Traced::start();
        on_parked_thread(move || {
            info_span!("a").in_scope(|| (0..10).for_each(|_| gpu.work(100)));
            gpu.wait_by_event(Stream::DEFAULT);
        });
        drop(guard);
        let total = events.total("a");
        assert_eq!(
            ["kernels", "time_ns", "unanswered"].map(|it| total.number(it)),
            [10, 1_000_000, 0]
        );
    });
}

fn work_that_outlasts_the_hold_limit_arrives(source: Source) {
    Sim::new(source).run(|| {
        let limit = Duration::from_millis(200);
        let traced = Traced::with(ActivityLayer::builder().with_hold_limit(limit).build());
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        info_span!("a").in_scope(|| (0..110).for_each(|_| gpu.work_on(stream, 5000)));
        gpu.wait_by_event(stream);
        traced.flush();
        let total = traced.guard.report().span("a").unwrap().total;
        assert_eq!((total.kernels, total.gpu_ns), (110, 550_000_000));
    });
}

fn a_report_makes_no_stream_wait_for_another(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let [long, short] = [(); 2].map(|()| gpu.blocking_stream());
        gpu.work(1);
        gpu.work_on(long, 8_000_000);
        _ = traced.guard.report();
        gpu.work_on(short, 1000);
        gpu.wait_for(short);
        assert!(!gpu.is_done(long));
    });
}

fn a_running_kernel_keeps_no_other_streams_work_back(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        let streams = [gpu.stream(), Stream::DEFAULT, Stream::PER_THREAD];
        let long = gpu.stream();
        gpu.work_on(long, 8_000_000);
        for (tag, stream) in streams.into_iter().enumerate() {
            on_parked_thread(move || {
                info_span!("a", tag).in_scope(|| gpu.work_on(stream, 5));
                gpu.wait_by_event(stream);
            });
        }
        wait_until("the spans close", || traced.events.closed().len() == 3);
        assert!(!gpu.is_done(long));
        (0..3).for_each(|tag| traced.assert_total(&format!("a{tag}"), 1, 5));
    });
}

fn an_unread_error_keeps_no_work_back(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        info_span!("a").in_scope(|| gpu.work_on(stream, 5));
        let error = gpu.try_launch(gpu.named("work"), [1; 3], [5000, 1, 1], 0, stream);
        traced.flush();
        traced.assert_total("a", 1, 5);
        assert!(error != 0 && gpu.take_last_error() == error);
    });
}

fn calls_that_bring_several_records_or_none_are_whole(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let traced = Traced::start();
        let elsewhere = Gpu::on_device(1).device_memory(100_000);
        let gpu = Gpu::on_device(0);
        let (stream, device) = (gpu.stream(), gpu.device_memory(100_000));
        let [host, other] = [(); 2].map(|()| gpu.pageable_memory(100_000));
        info_span!("none").in_scope(|| gpu.copy(host, other, Route::Inferred, stream));
        // HIP moves this copy to the other device's default stream.
        info_span!("moved").in_scope(|| gpu.copy(host, elsewhere, Route::HostToDevice, stream));
        info_span!("rows").in_scope(|| {
            call!(gpu, hipMemset2DAsync(
                device.address => usize, 256 => usize, 0 => i32, 100 => usize, 3 => usize,
                stream.0 => Handle,
            ));
        });
        traced.flush();
        wait_until("the spans close", || traced.events.closed().len() == 3);
        assert_eq!(traced.events.totals().len(), 2);
        assert_eq!(traced.events.total("moved").number("copies"), 1);
        assert_ne!(traced.events.total("rows").number("fills"), 0);
    });
}

fn a_launch_with_its_own_events_arrives(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let [start, stop] = [(); 2].map(|()| gpu.record(stream));
        info_span!("a").in_scope(|| {
            call!(gpu, hipExtModuleLaunchKernel(
                gpu.named("work").0 => Handle, 700 => u32, 1 => u32, 1 => u32,
                100 => u32, 1 => u32, 1 => u32, 0 => usize, stream.0 => Handle,
                0 => usize, 0 => usize, start.0 => Handle, stop.0 => Handle, 0 => u32,
            ));
        });
        gpu.wait_for_event(stop);
        traced.flush();
        traced.assert_total("a", 1, 7);
    });
}

#[test]
fn sixty_four_threads_keep_their_spans_far_ahead_of_the_gpu() {
    Sim::new(Source::Roctracer).run(|| {
        let traced = Traced::start();
        let (gpu, in_step) = (traced.gpu, &std::sync::Barrier::new(64));
        let launch = move |tag: u32| {
            let stream = gpu.stream();
            gpu.work_on(stream, 50_000);
            in_step.wait();
            info_span!("thread", tag).in_scope(|| (0..200).for_each(|_| gpu.work_on(stream, tag)));
        };
        std::thread::scope(|scope| (1..=64).for_each(|tag| _ = scope.spawn(move || launch(tag))));
        traced.flush();
        (1..=64).for_each(|tag| traced.assert_total(&format!("thread{tag}"), 200, 200 * tag));
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn an_exit_during_a_wait_for_the_device_keeps_its_code() {
    let run = Sim::new(Source::Roctracer).run_unchecked(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        // Only a wait for the device reaches this stream.
        on_parked_thread(move || gpu.work_on(Stream::PER_THREAD, 40_000_000));
        traced.guard.flush_timeout(Duration::from_secs(1));
        std::process::exit(7);
    });
    let Some(run) = run else { return };
    assert_eq!(run.status.code(), Some(7), "{}", run.stderr);
}
