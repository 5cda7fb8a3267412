//! What a record says: its stream, its code, and whether its times are exact.

use std::collections::BTreeSet;

use tracing::info_span;
use tracing_roctx::ActivityLayer;

use crate::gpu::Traced;
use crate::support::gpu::hip::{Kernel, Route, Stream};
use crate::support::gpu::{self, Gpu, Sim, Source};

on_real_hip!(kernels_of_one_name_stay_apart_by_their_code);
on_every_source!(a_copy_after_a_kernel_is_exact_or_marked);

/// A kernel named `same`, whose code depends on `value`.
fn same(gpu: &Gpu, value: u32) -> Vec<u8> {
    gpu.compile(&format!(
        r#"__device__ int out; extern "C" __global__ void same() {{ out = {value}; }}"#
    ))
}

/// The code id, count and µs of each row of the span, shortest first.
fn rows(traced: &Traced, span: &str) -> Vec<(u64, u64, u64)> {
    let report = traced.guard.report();
    let operations = report.span(span).unwrap().operations.iter();
    let mut rows: Vec<_> =
        operations.map(|it| (it.code_id.unwrap(), it.count, it.gpu_ns / 1000)).collect();
    rows.sort_by_key(|row| row.2);
    rows
}

fn kernels_of_one_name_stay_apart_by_their_code(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let (first, second) = (same(gpu, 1), same(gpu, 2));
        let [a, a_again, b]: [Kernel; 3] =
            [first.clone(), first, second].map(|code| gpu.kernel(gpu.load(code), "same"));
        let all = || {
            [(a, 1), (b, 100), (a_again, 2)]
                .into_iter()
                .for_each(|(it, micros)| gpu.launch(it, micros, stream));
        };
        let [both, only_b] =
            [gpu.capture(stream, all), gpu.capture(stream, || gpu.launch(b, 5, stream))];
        info_span!("direct").in_scope(all);
        info_span!("both").in_scope(|| gpu.replay(both, stream));
        info_span!("only b").in_scope(|| gpu.replay(only_b, stream));
        traced.flush();

        let direct = rows(&traced, "direct");
        let [(a, 2, 3), (b, 1, 100)] = direct[..] else { panic!("{direct:?}") };
        assert_ne!(a, b);
        assert_eq!(rows(&traced, "both"), direct);
        assert_eq!(rows(&traced, "only b"), [(b, 1, 5)]);
    });
}

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn kernels_that_were_loaded_while_collection_was_off_stay_apart() {
    Sim::new(Source::Roctracer).run(|| {
        let traced = Traced::start();
        let gpu = &traced.gpu;
        traced.guard.set_enabled(false);
        let [a, b] = [1, 2].map(|value| gpu.kernel(gpu.load(same(gpu, value)), "same"));
        traced.guard.set_enabled(true);
        let launch = |(kernel, micros)| gpu.launch(kernel, micros, Stream::DEFAULT);
        info_span!("a").in_scope(|| [(a, 1), (b, 100), (a, 2)].map(launch));
        traced.flush();
        let rows = rows(&traced, "a");
        assert!(matches!(rows[..], [(a, 2, 3), (b, 1, 100)] if a != b), "{rows:?}");
    });
}

fn a_copy_after_a_kernel_is_exact_or_marked(source: Source) {
    Sim::new(source).run(|| {
        const BYTES: usize = 16 << 20;
        let traced = Traced::start();
        let (gpu, stream) = (&traced.gpu, traced.gpu.stream());
        let (device, host) = (gpu.device_memory(BYTES), gpu.pinned_memory(BYTES));
        let copy = |tag: &str| {
            info_span!("", tag).in_scope(|| gpu.copy(device, host, Route::DeviceToHost, stream));
        };
        copy("first");
        info_span!("kernel").in_scope(|| gpu.work_on(stream, 20_000));
        copy("after a kernel");
        copy("after a copy");
        gpu.work_on(stream, 10);
        gpu.wait_for(stream);
        copy("after a wait");
        traced.flush();

        let ops = traced.events.ops();
        let op = |span| ops.iter().find(|op| op.is_under(span)).unwrap();
        let kernel_end_ns = op("kernel").number("start_ns") + 20_000_000;
        assert!(op("after a kernel").number("start_ns") >= kernel_end_ns);
        let real = gpu::truth().into_iter().filter(|line| !line.is_kernel);
        let spans = ["first", "after a kernel", "after a copy", "after a wait"];
        assert_eq!(real.clone().count(), spans.len());
        for (span, real) in spans.into_iter().zip(real) {
            let is_marked = op(span).get("estimate") == Some("true");
            assert_eq!(is_marked, span == "after a kernel" && !source.is_sdk(), "{span}");
            assert!(is_marked || op(span).number("duration_ns") == real.duration_ns, "{span}");
        }
    });
}

#[test]
fn each_stream_has_one_number_though_others_are_destroyed() {
    Sim::new(Source::Roctracer).run(|| {
        let traced = Traced::with(ActivityLayer::new());
        let gpu = traced.gpu;
        let [gone, kept] = [(); 2].map(|()| gpu.stream());
        let launch = move |stream, micros| {
            gpu.work_on(stream, micros);
            gpu.wait_for_device();
        };
        [(gone, 1), (kept, 2), (Stream::DEFAULT, 3)]
            .into_iter()
            .for_each(|(stream, micros)| launch(stream, micros));
        gpu.destroy(gone);
        let again = [(kept, 2), (Stream::LEGACY, 3), (gpu.stream(), 4), (Stream::PER_THREAD, 5)];
        again.into_iter().for_each(|(stream, micros)| launch(stream, micros));
        std::thread::spawn(move || launch(Stream::PER_THREAD, 6)).join().unwrap();
        traced.flush();

        let pair = |op: &gpu::Event| (op.number("duration_ns") / 1000, op.number("stream"));
        let pairs: BTreeSet<_> = traced.events.ops().iter().map(pair).collect();
        assert_eq!(Vec::from_iter(pairs), [(1, 1), (2, 2), (3, 0), (4, 3), (5, 4), (6, 5)]);
    });
}
