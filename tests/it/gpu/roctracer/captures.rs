//! A stream capture affects only its own streams, and one that fails affects none.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tracing::info_span;

use crate::gpu::{Traced, wait_until};
use crate::support::gpu::hip::{CaptureMode, Stream};
use crate::support::gpu::{self, Sim, Source};

on_every_source!(
    another_stream_gets_its_total_during_a_capture,
    a_failed_capture_affects_nothing,
    a_stream_that_joins_a_capture_is_captured_until_it_ends,
    a_capture_that_began_while_collection_was_off_is_no_launch,
    switching_while_graphs_run_neither_hangs_nor_misattributes,
    constant_flushing_spoils_no_capture,
);

fn another_stream_gets_its_total_during_a_capture(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        let [captured, free] = [(); 2].map(|()| gpu.stream());
        let memory = gpu.device_memory(100_000);
        // Its end is known only by a wait for the device.
        let earlier = gpu.capture(free, || gpu.zero(memory, free));
        let graph = gpu.capture(captured, || {
            gpu.work_on(captured, 7);
            let meanwhile = move || {
                info_span!("a").in_scope(|| gpu.work_on(free, 500));
                info_span!("b").in_scope(|| gpu.replay(earlier, free));
            };
            std::thread::spawn(meanwhile).join().unwrap();
            wait_until("both spans close", || traced.events.closed().len() == 2);
            traced.assert_total("a", 1, 500);
            assert_eq!(
                ["fills", "unanswered"].map(|it| traced.events.total("b").number(it)),
                [1, 0]
            );
        });
        info_span!("c").in_scope(|| gpu.replay(graph, captured));
        traced.flush();
        traced.assert_total("c", 1, 7);
    });
}

fn a_failed_capture_affects_nothing(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        assert_ne!(gpu.try_begin_capture(Stream::DEFAULT, CaptureMode::Global), 0);
        // The second attempt on a stream fails too.
        gpu.capture(stream, || assert_ne!(gpu.try_begin_capture(stream, CaptureMode::Global), 0));
        for (tag, stream) in [stream, Stream::DEFAULT].into_iter().enumerate() {
            info_span!("a", tag).in_scope(|| (0..10).for_each(|_| gpu.work_on(stream, 100)));
            gpu.wait_by_event(stream);
            traced.flush();
            traced.assert_total(&format!("a{tag}"), 10, 1000);
        }
    });
}

fn a_stream_that_joins_a_capture_is_captured_until_it_ends(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let [stream, side] = [(); 2].map(|()| gpu.stream());
        info_span!("before").in_scope(|| gpu.work_on(side, 1));
        gpu.capture(stream, || {
            gpu.order_after(side, stream);
            info_span!("captured").in_scope(|| gpu.work_on(side, 2));
            traced.flush();
            gpu.order_after(stream, side);
        });
        info_span!("after").in_scope(|| gpu.work_on(side, 3));
        traced.flush();
        traced.assert_all(&[("before", &[1]), ("after", &[3])]);
        assert_eq!(traced.guard.stats().launches, 2);
    });
}

fn a_capture_that_began_while_collection_was_off_is_no_launch(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        gpu.work_on(stream, 1);
        traced.flush();
        traced.guard.set_enabled(false);
        let graph = gpu.capture(stream, || {
            traced.guard.set_enabled(true);
            gpu.work_on(stream, 2);
            traced.flush();
        });
        gpu.replay(graph, stream);
        traced.flush();
        traced.assert_all(&[("", &[1, 2])]);
    });
}

/// HIP traces the rest of a graph whose launch is under way as tracing starts. HIP 6.3 can also
/// deadlock if tracing stops and starts again while a graph is queued.
fn switching_while_graphs_run_neither_hangs_nor_misattributes(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, is_done) = (traced.gpu, AtomicBool::new(false));
        let stream = gpu.stream();
        let graph = gpu.capture(stream, || (0..300).for_each(|_| gpu.work_on(stream, 1)));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    info_span!("a").in_scope(|| gpu.replay(graph, stream));
                    gpu.wait_for(stream);
                }
            });
            for _ in 0..gpu::repeats(100) {
                traced.guard.set_enabled(false);
                traced.guard.flush();
                std::thread::sleep(Duration::from_millis(2));
                traced.guard.set_enabled(true);
                std::thread::sleep(Duration::from_millis(2));
            }
            is_done.store(true, Relaxed);
        });
        info_span!("last").in_scope(|| gpu.replay(graph, stream));
        let stats = traced.guard.flush();
        assert!(stats.delivered >= 300 && stats.unattributed == 0, "{stats:?}");
    });
}

fn constant_flushing_spoils_no_capture(source: Source) {
    Sim::new(source).run(|| {
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        let traced = Traced::start();
        let (gpu, handle) = (&traced.gpu, traced.guard.handle());
        let flusher = std::thread::spawn(move || {
            while !IS_DONE.load(Relaxed) {
                handle.flush_timeout(Duration::from_millis(1));
            }
        });
        for _ in 0..gpu::repeats(50) {
            let [stream, side] = [(); 2].map(|()| gpu.stream());
            [stream, side].into_iter().for_each(|stream| gpu.work_on(stream, 1));
            let graph = gpu.capture(stream, || {
                gpu.order_after(side, stream);
                gpu.work_on(side, 2);
                gpu.work_on(stream, 3);
                gpu.order_after(stream, side);
            });
            gpu.replay(graph, stream);
            // HIP 6.3 hangs, traced or not, if a graph with branches is destroyed while it runs.
            gpu.wait_for(stream);
            [stream, side].into_iter().for_each(|stream| gpu.destroy(stream));
            gpu.destroy_graph(graph);
        }
        IS_DONE.store(true, Relaxed);
        flusher.join().unwrap();
        traced.flush();
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}
