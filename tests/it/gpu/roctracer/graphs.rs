//! A graph's launch is whole, whatever the graph holds and however it was made.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::info_span;

use crate::gpu::{Traced, wait_until};
use crate::support::c_library;
use crate::support::gpu::hip::{CaptureMode, Node, Route, Stream, Template};
use crate::support::gpu::{self, Gpu, Sim, Source};

on_every_source!(
    a_diamond_keeps_its_longest_kernel,
    a_long_last_kernel_is_waited_for,
    a_graph_made_while_collection_was_off_is_whole,
    a_changed_graph_is_whole,
    every_kind_of_node_is_whole,
    an_empty_graph_is_no_launch,
    branches_arrive_while_the_gpu_is_never_idle,
    a_thread_may_end_with_its_graph_running,
);
on_real_hip!(replays_go_on_when_hips_handler_is_held_up);

/// 10 µs, then 100 µs beside `micros` on a second stream, then 10 µs.
fn diamond(gpu: &Gpu, stream: Stream, micros: u32) -> Template {
    let side = gpu.stream();
    gpu.capture_template(stream, CaptureMode::Global, || {
        gpu.work_on(stream, 10);
        gpu.order_after(side, stream);
        gpu.work_on(stream, 100);
        gpu.work_on(side, micros);
        gpu.order_after(stream, side);
        gpu.work_on(stream, 10);
    })
}

fn a_diamond_keeps_its_longest_kernel(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let graph = gpu.instantiate(diamond(gpu, stream, 1000));
        for (tag, stream) in [stream, Stream::DEFAULT, Stream::PER_THREAD].into_iter().enumerate() {
            info_span!("a", tag).in_scope(|| gpu.replay(graph, stream));
            gpu.wait_for(stream);
            traced.flush();
            traced.assert_total(&format!("a{tag}"), 4, 1120);
        }
        assert_eq!(traced.guard.report().span("a").unwrap().total.gpu_ns, 3 * 1_120_000);
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}

fn a_long_last_kernel_is_waited_for(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let graph = gpu.capture(stream, || {
            (0..1001).for_each(|_| gpu.work_on(stream, 1));
            gpu.work_on(stream, 400_000);
        });
        info_span!("a").in_scope(|| gpu.replay(graph, stream));
        wait_until("the span closes", || traced.events.closed() == ["a"]);
        traced.assert_total("a", 1002, 401_001);
    });
}

fn a_graph_made_while_collection_was_off_is_whole(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        // The new graph may get the address of one whose size is known.
        let old = gpu.capture(stream, || gpu.work_on(stream, 1));
        traced.guard.set_enabled(false);
        gpu.destroy_graph(old);
        let graph = gpu.instantiate(diamond(gpu, stream, 400_000));
        traced.guard.set_enabled(true);
        for tag in 0..2 {
            info_span!("a", tag).in_scope(|| gpu.replay(graph, stream));
            wait_until("the span closes", || traced.events.closed().len() > tag);
            traced.assert_total(&format!("a{tag}"), 4, 400_120);
        }
    });
}

fn a_changed_graph_is_whole(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let work = gpu.named("work");
        let chain = |micros: [u32; 2]| {
            let template = gpu.empty_template();
            let first = gpu.add_node(template, &[], Node::Kernel(work, micros[0]));
            (template, gpu.add_node(template, &[first], Node::Kernel(work, micros[1])))
        };
        let (template, last) = chain([1, 20]);
        let graph = gpu.instantiate(template);
        let check = |tag: &str, kernels, micros| {
            info_span!("", tag).in_scope(|| gpu.replay(graph, stream));
            traced.flush();
            traced.assert_total(tag, kernels, micros);
        };
        check("as made", 2, 21);
        gpu.set_node_enabled(graph, last, false);
        check("disabled", 1, 1);
        check("still disabled", 1, 1);
        gpu.set_node_enabled(graph, last, true);
        check("enabled", 2, 21);
        gpu.set_kernel(graph, last, work, 30);
        check("new parameters", 2, 31);
        assert_eq!(gpu.try_update(graph, chain([4, 50]).0), 0);
        check("updated", 2, 54);
        gpu.set_node_enabled(graph, last, false);
        assert_eq!(gpu.try_update(graph, chain([6, 70]).0), 0);
        check("updated while disabled", 1, 6);
    });
}

fn every_kind_of_node_is_whole(source: Source) {
    Sim::new(source).run(|| {
        extern "C" fn nothing(_: usize) {}
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let (work, [from, to]) = (gpu.named("work"), [(); 2].map(|()| gpu.device_memory(100_000)));
        let [child, template] = [(); 2].map(|()| gpu.empty_template());
        gpu.add_node(child, &[], Node::Kernel(work, 300));
        let nodes = [
            Node::Kernel(work, 1),
            Node::Zero(from),
            Node::Empty,
            Node::Host(nothing, 0),
            Node::Child(child),
            Node::Copy(from, to, Route::DeviceToDevice),
            Node::Kernel(work, 2),
        ];
        nodes.into_iter().fold(Vec::new(), |last, node| vec![gpu.add_node(template, &last, node)]);
        let graph = gpu.instantiate(template);
        for tag in 0..3 {
            info_span!("a", tag).in_scope(|| gpu.replay(graph, stream));
            traced.flush();
            let total = traced.events.total(&format!("a{tag}"));
            let counts = ["kernels", "copies", "fills", "unanswered"].map(|it| total.number(it));
            assert_eq!(counts, [3, 1, 1, 0]);
        }
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}

fn an_empty_graph_is_no_launch(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, template) = (&traced.gpu, traced.gpu.empty_template());
        gpu.add_node(template, &[], Node::Empty);
        info_span!("a").in_scope(|| gpu.replay(gpu.instantiate(template), gpu.stream()));
        traced.flush();
        wait_until("the span closes", || traced.events.closed() == ["a"]);
        assert_eq!(traced.guard.stats().launches, 0);
    });
}

fn branches_arrive_while_the_gpu_is_never_idle(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, is_done) = (traced.gpu, &AtomicBool::new(false));
        let [stream, busy] = [(); 2].map(|()| gpu.stream());
        let graph = gpu.instantiate(diamond(&gpu, stream, 1000));
        std::thread::scope(|scope| {
            gpu.work_on(busy, 100_000);
            scope.spawn(move || {
                while !is_done.load(Relaxed) {
                    let earlier = gpu.record(busy);
                    gpu.work_on(busy, 100_000);
                    gpu.wait_for_event(earlier);
                }
            });
            info_span!("a").in_scope(|| gpu.replay(graph, stream));
            let closes = || wait_until("the span closes", || traced.events.closed() == ["a"]);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(closes));
            is_done.store(true, Relaxed);
            outcome.unwrap();
        });
        traced.assert_total("a", 4, 1120);
    });
}

fn a_thread_may_end_with_its_graph_running(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let memory = gpu.device_memory(100_000);
        let graph = gpu.capture(stream, || {
            gpu.zero(memory, stream);
            gpu.work_on(stream, 500_000);
        });
        let (launched, has_launched) = std::sync::mpsc::channel::<()>();
        let thread = std::thread::spawn(move || {
            info_span!("a").in_scope(|| gpu.replay(graph, Stream::PER_THREAD));
            drop(launched);
        });
        let _ = has_launched.recv();
        std::thread::sleep(std::time::Duration::from_millis(50));
        traced.flush();
        let total = traced.events.total("a");
        assert_eq!(["kernels", "fills", "unanswered"].map(|it| total.number(it)), [1, 1, 0]);
        thread.join().unwrap();
    });
}

/// The launches go round HIP's pool of 64 signals while its handler looks at an old one.
fn replays_go_on_when_hips_handler_is_held_up(source: Source) {
    let slow_handler = c_library("tests/standins/hip/slow_handler.c", "libslow-handler.so", &[]);
    Sim::new(source).env("LD_PRELOAD", slow_handler).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let graph = gpu.capture(stream, || (0..3).for_each(|_| gpu.work_on(stream, 1)));
        let launch = move || {
            for _ in 0..10 {
                info_span!("a").in_scope(|| (0..50).for_each(|_| gpu.replay(graph, stream)));
                gpu.wait_for(stream);
            }
        };
        std::thread::Builder::new().name("launcher".into()).spawn(launch).unwrap().join().unwrap();
        traced.flush();
        let total = traced.guard.report().span("a").unwrap().total;
        assert_eq!((total.kernels, total.gpu_ns), (1500, 1_500_000));
    });
}
