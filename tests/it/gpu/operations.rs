//! What an event says about a kernel, a copy and a fill.

use tracing::info_span;

use crate::gpu::Traced;
use crate::support::gpu::hip::{Buffer, Route, Stream};
use crate::support::gpu::{self, Sim, Source};

on_every_source!(
    kernels_have_readable_names_and_their_shape,
    kernels_have_their_resources_with_the_sdk,
    collectives_count_as_communication,
    a_copys_size_and_direction_are_right_or_absent,
    a_wrongly_stated_direction_is_not_repeated,
    calls_that_move_nothing_are_not_unanswered,
    a_graph_may_hold_fills_and_copies,
);

fn kernels_have_readable_names_and_their_shape(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let tile = traced.gpu.named("_ZN4demo4tileILi4EEEvv");
        assert_eq!(traced.gpu.try_launch(tile, [5, 3, 2], [10, 5, 2], 2048, Stream::DEFAULT), 0);
        traced.finish();
        traced.assert_all(&[("", &[30])]);

        let op = &traced.events.ops()[0];
        assert_eq!(op.text("name"), "void demo::tile<4>()");
        let shape = ["grid", "workgroup", "lds_bytes", "scratch_bytes"].map(|field| op.get(field));
        let known = ["50x15x4", "10x5x2", "2048", "0"];
        assert_eq!(shape, known.map(|value| source.is_sdk().then_some(value)));
    });
}

fn kernels_have_their_resources_with_the_sdk(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        for lds_bytes in [2048, 512] {
            let (work, stream) = (traced.gpu.named("work"), Stream::DEFAULT);
            assert_eq!(traced.gpu.try_launch(work, [1; 3], [100, 1, 1], lds_bytes, stream), 0);
        }
        traced.finish();
        let report = traced.guard.report();
        let resources = report.unattributed.operations[0].resources.as_ref();
        let seen = resources
            .map(|it| [it.vgprs, it.accum_vgprs, it.sgprs, it.lds_bytes, it.scratch_bytes]);
        // gfx90a gives out vector registers in eights, and the accumulation registers start at four.
        assert_eq!(seen, source.is_sdk().then_some([4, 4, 16, 2048, 0].map(Some)));
    });
}

fn collectives_count_as_communication(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        info_span!("step").in_scope(|| {
            traced.gpu.work(5);
            traced.gpu.launch(traced.gpu.named("ncclDevKernel_Generic"), 7, Stream::DEFAULT);
        });
        traced.finish();
        let total = traced.guard.report().span("step").unwrap().total;
        assert_eq!([total.communication_ns, total.exposed_communication_ns], [Some(7000); 2]);
    });
}

fn a_copys_size_and_direction_are_right_or_absent(source: Source) {
    Sim::new(source).run(|| {
        const BYTES: usize = 3_000_000;
        let traced = Traced::start();
        let Traced { gpu, events, .. } = &traced;
        let stream = gpu.stream();
        let [device, other] = [(); 2].map(|()| gpu.device_memory(BYTES));
        let (pinned, pageable) = (gpu.pinned_memory(BYTES), gpu.pageable_memory(BYTES));
        let small = Buffer { bytes: 100_000, ..other };
        let copy = |tag: &str, from, to, route| {
            info_span!("", tag).in_scope(|| gpu.copy(from, to, route, stream));
            gpu.wait_for(stream);
        };
        info_span!("all").in_scope(|| {
            copy("up", pageable, device, Route::HostToDevice);
            copy("down", device, pageable, Route::DeviceToHost);
            // HIP labels this one as the one before it.
            copy("within", device, small, Route::DeviceToDevice);
            copy("pinned up", pinned, device, Route::HostToDevice);
            copy("pinned down", device, pinned, Route::DeviceToHost);
            copy("inferred", device, pinned, Route::Inferred);
            info_span!("named").in_scope(|| gpu.upload(pinned, device, stream));
            gpu.wait_for(stream);
            info_span!("fill").in_scope(|| gpu.zero(small, stream));
        });
        traced.finish();
        let ops = events.ops();
        gpu::assert_equal_to_truth(&ops);

        let by_sdk = source.is_sdk();
        let expected = [
            ("up", "copy", true, Some("host_to_device")),
            ("down", "copy", true, Some("device_to_host")),
            ("within", "copy", !by_sdk, (!by_sdk).then_some("device_to_device")),
            ("pinned up", "copy", true, Some("host_to_device")),
            ("pinned down", "copy", true, Some("device_to_host")),
            ("inferred", "copy", true, by_sdk.then_some("device_to_host")),
            ("named", "copy", true, Some("host_to_device")),
            ("fill", "fill", !by_sdk, None),
        ];
        for (span, kind, has_size, direction) in expected {
            let op = ops.iter().find(|op| op.is_under(span)).expect(span);
            let seen = (op.text("kind"), op.get("bytes"), op.get("direction"), op.text("device"));
            let bytes = if ["within", "fill"].contains(&span) { "100000" } else { "3000000" };
            assert_eq!(seen, (kind, has_size.then_some(bytes), direction, "0"), "{span}");
        }
        let total = events.total("all");
        let counts = ["kernels", "copies", "fills", "unsized_copies"].map(|n| total.number(n));
        assert_eq!(counts, [0, 7, 1, by_sdk.into()]);
    });
}

fn a_wrongly_stated_direction_is_not_repeated(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let (device, host) = (gpu.device_memory(100_000), gpu.pageable_memory(100_000));
        gpu.copy(device, host, Route::HostToDevice, Stream::DEFAULT);
        traced.finish();
        let direction = source.is_sdk().then_some("device_to_host");
        assert_eq!(traced.events.ops()[0].get("direction"), direction);
    });
}

fn calls_that_move_nothing_are_not_unanswered(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let [host, other] = [(); 2].map(|()| gpu.pageable_memory(100));
        let empty = Buffer { bytes: 0, ..gpu.device_memory(100) };
        gpu.copy(host, other, Route::HostToHost, Stream::DEFAULT);
        gpu.copy(host, empty, Route::HostToDevice, Stream::DEFAULT);
        gpu.zero(empty, Stream::DEFAULT);
        gpu.work(1);
        traced.finish();
        traced.assert_all(&[("", &[1])]);
    });
}

fn a_graph_may_hold_fills_and_copies(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        let stream = gpu.stream();
        let [from, to] = [(); 2].map(|()| gpu.device_memory(100_000));
        let graph = gpu.capture(stream, || {
            gpu.zero(from, stream);
            gpu.work_on(stream, 7);
            gpu.copy(from, to, Route::DeviceToDevice, stream);
        });
        info_span!("graph").in_scope(|| gpu.replay(graph, stream));
        traced.finish();
        let total = traced.events.total("graph");
        assert_eq!(["kernels", "copies", "fills"].map(|field| total.number(field)), [1, 1, 1]);
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}
