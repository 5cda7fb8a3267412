//! Each operation has its HIP stream, which the SDK's records lack.

use std::collections::BTreeMap;

use tracing::info_span;

use crate::gpu::Traced;
use crate::support::gpu::hip::{Route, Stream};
use crate::support::gpu::{Sim, Source};

on_sdk!(every_kind_of_work_has_its_streams_number);

fn every_kind_of_work_has_its_streams_number(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let (host, device) = (gpu.pinned_memory(1 << 20), gpu.device_memory(1 << 20));
        let graph = gpu.capture(stream, || gpu.work_on(stream, 1));
        info_span!("own").in_scope(|| {
            gpu.work_on(stream, 1);
            gpu.upload(host, device, stream);
            gpu.zero(device, stream);
            gpu.copy(device, host, Route::DeviceToHost, stream);
            gpu.replay(graph, stream);
        });
        info_span!("default").in_scope(|| {
            gpu.work(1);
            gpu.work_on(Stream::LEGACY, 1);
            gpu.copy_blocking(host, device, Route::HostToDevice);
        });
        info_span!("main").in_scope(|| gpu.work_on(Stream::PER_THREAD, 1));
        let elsewhere =
            move || info_span!("worker").in_scope(|| gpu.work_on(Stream::PER_THREAD, 1));
        std::thread::spawn(elsewhere).join().unwrap();
        traced.finish();

        let mut streams = BTreeMap::<_, Vec<_>>::new();
        let ops = traced.events.ops();
        for op in &ops {
            streams.entry(op.text("span_path")).or_default().push(op.number("stream"));
        }
        let expected =
            [("default", vec![0; 3]), ("own", vec![1; 5]), ("main", vec![2]), ("worker", vec![3])];
        assert_eq!(streams, expected.into());
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn without_hips_table_spans_are_right_and_streams_are_absent() {
    Source::Sdk.on_real_hip();
    Sim::new(Source::Sdk).env("BRIDGE_HSA_ONLY", "1").run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (traced.gpu, traced.gpu.stream());
        let held = gpu.hold(stream);
        info_span!("a").in_scope(|| (0..17_000).for_each(|_| gpu.work_on(stream, 1)));
        info_span!("b").in_scope(|| gpu.work_on(stream, 2));
        drop(held);
        traced.finish();
        traced.assert_all(&[("a", &[1; 17_000]), ("b", &[2])]);
        assert!(traced.events.ops().iter().all(|op| op.get("stream").is_none()));
    });
}
