//! A replayed graph's work, broken down by the spans that were entered inside its capture.

use tracing::info_span;

use crate::gpu::Traced;
use crate::support::gpu::hip::{Buffer, CaptureMode, Graph, Node, Route, Stream, Template};
use crate::support::gpu::{Gpu, Sim, Source};

on_every_source!(
    a_replay_is_broken_down_by_the_spans_of_its_capture,
    copies_and_fills_among_the_kernels_keep_their_spans,
    clones_updates_and_added_nodes_keep_the_right_spans,
    a_capture_made_while_collection_was_off_has_its_spans,
    threads_capture_and_replay_side_by_side,
    a_graph_with_branches_is_not_broken_down,
);

/// Launches the graph, and gives each operation's captured path in the order in which they ran,
/// with its µs if it is a kernel.
fn replayed(traced: &Traced, graph: Graph, stream: Stream) -> String {
    traced.finish();
    let earlier = traced.events.ops().len();
    info_span!("replay").in_scope(|| traced.gpu.replay(graph, stream));
    traced.gpu.wait_for(stream);
    traced.finish();
    let mut ops = traced.events.ops().split_off(earlier);
    ops.sort_by_key(|op| op.number("start_ns") + op.number("duration_ns"));
    let described = ops.iter().map(|op| {
        assert_eq!(op.text("span_path"), "replay");
        let what = match op.text("kind") {
            "kernel" => (op.number("duration_ns") / 1000).to_string(),
            kind => kind.into(),
        };
        format!("{}:{what}", op.get("captured_path").unwrap_or(""))
    });
    let mut described: Vec<String> = described.collect();
    // The SDK shows an unaligned fill as several.
    described.dedup();
    described.join(" ")
}

/// A kernel of 1 µs in `a`, of 2 µs in `a/b`, and of 3 µs in no span.
fn three_kernels(gpu: Gpu, stream: Stream) -> Template {
    let _outside = info_span!("warm-up").entered();
    gpu.capture_template(stream, CaptureMode::ThreadLocal, || {
        info_span!("a").in_scope(|| {
            gpu.work_on(stream, 1);
            info_span!("b").in_scope(|| gpu.work_on(stream, 2));
        });
        gpu.work_on(stream, 3);
    })
}

fn a_replay_is_broken_down_by_the_spans_of_its_capture(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let template = three_kernels(gpu, stream);
        let graphs = [(); 2].map(|()| gpu.instantiate(template));
        gpu.destroy_template(template);
        for (graph, stream) in
            [(graphs[0], stream), (graphs[1], stream), (graphs[0], Stream::DEFAULT)]
        {
            assert_eq!(replayed(&traced, graph, stream), "a:1 a/b:2 :3");
        }
        info_span!("replay").in_scope(|| (0..50).for_each(|_| gpu.replay(graphs[1], stream)));
        traced.finish();
        let report = traced.guard.report();
        let span = report.span("replay").unwrap();
        let parts = span.captured.iter().map(|it| (it.path.join("/"), it.total.gpu_ns));
        assert_eq!(Vec::from_iter(parts), [("a".into(), 53 * 3000), ("a/b".into(), 53 * 2000)]);
        assert_eq!((span.total.gpu_ns, report.spans.len()), (53 * 6000, 1));
    });
}

fn copies_and_fills_among_the_kernels_keep_their_spans(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let [device, other] = [(); 2].map(|()| gpu.device_memory(100_000));
        let pinned = gpu.pinned_memory(100_000);
        let unaligned = Buffer { address: device.address + 1, bytes: 1001 };
        let graph = gpu.capture(stream, || {
            info_span!("a").in_scope(|| gpu.copy(pinned, device, Route::HostToDevice, stream));
            info_span!("b").in_scope(|| gpu.copy(device, other, Route::DeviceToDevice, stream));
            info_span!("c").in_scope(|| gpu.zero(unaligned, stream));
            info_span!("d").in_scope(|| gpu.work_on(stream, 1));
            info_span!("e").in_scope(|| gpu.zero(device, stream));
            info_span!("f").in_scope(|| gpu.zero(other, stream));
            info_span!("g").in_scope(|| gpu.work_on(stream, 2));
            info_span!("h").in_scope(|| gpu.copy(other, pinned, Route::DeviceToHost, stream));
        });
        // With roctracer, the first launch shows how many records the later ones bring.
        for _ in 0..2 {
            let expected = "a:copy b:copy c:fill d:1 e:fill f:fill g:2 h:copy";
            assert_eq!(replayed(&traced, graph, stream), expected);
        }
    });
}

fn clones_updates_and_added_nodes_keep_the_right_spans(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let original = three_kernels(gpu, stream);
        let [clone, longer] = [(); 2].map(|()| gpu.clone_template(original));
        gpu.destroy_template(original);
        gpu.add_node(longer, &gpu.nodes(longer)[2..], Node::Kernel(gpu.named("other"), 4));
        assert_eq!(replayed(&traced, gpu.instantiate(longer), stream), "a:1 a/b:2 :3 :4");

        let (graph, first) = (gpu.instantiate(clone), gpu.nodes(clone)[0]);
        gpu.set_node_enabled(graph, first, false);
        assert_eq!(replayed(&traced, graph, stream), "a/b:2 :3");
        let newer = gpu.capture_template(stream, CaptureMode::Global, || {
            info_span!("x").in_scope(|| gpu.work_on(stream, 5));
            gpu.work_on(stream, 6);
            info_span!("y").in_scope(|| gpu.work_on(stream, 7));
        });
        assert_eq!(gpu.try_update(graph, newer), 0);
        assert_eq!(replayed(&traced, graph, stream), ":6 y:7");
        gpu.set_node_enabled(graph, first, true);
        assert_eq!(replayed(&traced, graph, stream), "x:5 :6 y:7");

        // A new graph may get the address of the old one.
        gpu.destroy_graph(graph);
        let plain = gpu.capture(stream, || (1..=3).for_each(|micros| gpu.work_on(stream, micros)));
        assert_eq!(replayed(&traced, plain, stream), ":1 :2 :3");
    });
}

fn a_capture_made_while_collection_was_off_has_its_spans(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        traced.guard.set_enabled(false);
        traced.guard.flush();
        let graph = gpu.instantiate(three_kernels(gpu, stream));
        gpu.replay(graph, stream);
        gpu.wait_for(stream);
        traced.guard.set_enabled(true);
        assert_eq!(replayed(&traced, graph, stream), "a:1 a/b:2 :3");
    });
}

fn threads_capture_and_replay_side_by_side(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = traced.gpu;
        let serve = |stream: Stream| {
            for _ in 0..5 {
                let graph = gpu.instantiate(three_kernels(gpu, stream));
                info_span!("replay").in_scope(|| (0..4).for_each(|_| gpu.replay(graph, stream)));
            }
            gpu.wait_for(stream);
        };
        let streams = [gpu.stream(), gpu.stream(), gpu.stream(), Stream::PER_THREAD];
        std::thread::scope(|scope| streams.map(|stream| _ = scope.spawn(move || serve(stream))));
        traced.finish();
        let ops = traced.events.ops();
        assert_eq!(ops.len(), 4 * 5 * 4 * 3);
        for op in ops {
            let expected =
                [Some("a"), Some("a/b"), None][op.number("duration_ns") as usize / 1000 - 1];
            assert_eq!(op.get("captured_path"), expected, "{op:?}");
        }
    });
}

fn a_graph_with_branches_is_not_broken_down(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream, side) = (traced.gpu, traced.gpu.stream(), traced.gpu.stream());
        let graph = gpu.capture(stream, || {
            info_span!("a").in_scope(|| gpu.work_on(stream, 1));
            gpu.order_after(side, stream);
            info_span!("b").in_scope(|| gpu.work_on(side, 2));
            info_span!("c").in_scope(|| gpu.work_on(stream, 3));
            gpu.order_after(stream, side);
        });
        let ran = replayed(&traced, graph, stream);
        assert!([":1 :2 :3", ":1 :3 :2"].contains(&&*ran), "{ran}");
    });
}
