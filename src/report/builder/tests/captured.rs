//! What is known of single kernels: the spans of their capture, resources, counters and fusion.

use super::super::tree::MAX_PATHS;
use super::*;
use crate::record::{Counter, Registers, Shape};

fn node(captured: &str, name: &str, start_ns: u64, end_ns: u64) -> RawOp {
    RawOp { captured: path(captured), ..kernel(name, start_ns, end_ns) }
}

#[test]
fn replayed_work_counts_once_and_is_broken_down_by_the_spans_of_its_capture() {
    let mut feed = Feed::covered();
    feed.launch("decode", 1, &node("layer/mlp", "gemm", 10, 20));
    feed.launch("decode", 1, &node("layer/attention", "gemm", 15, 45));
    feed.launch("decode", 1, &node("layer", "norm", 50, 51));
    feed.launch("decode", 1, &node("", "sample", 51, 53));
    feed.launch("", 1, &node("layer", "norm", 53, 54));
    let report = feed.report(0);
    let [decode] = &report.spans[..] else { panic!("{report:?}") };
    assert_eq!((decode.own_gpu_ns, decode.total.gpu_ns, report.total.gpu_ns), (43, 43, 44));
    assert_eq!((decode.total.busy_ns, decode.total.idle_ns, decode.stalled_ns), (38, 5, Some(5)));
    assert_eq!(decode.operations[0].count, 2);
    let rows = decode
        .captured
        .iter()
        .map(|it| (it.path.join("/"), it.total.gpu_ns, it.total.busy_ns, it.operations.len()));
    let expected = [("layer", 41, 36, 1), ("layer/attention", 30, 30, 1), ("layer/mlp", 10, 10, 1)];
    assert!(rows.eq(expected.map(|it| (it.0.to_owned(), it.1, it.2, it.3))), "{decode:?}");
    assert_eq!(decode.captured[0].total.blocked_ns, None);
    assert_eq!(report.unattributed.captured[0].total.kernels, 1);

    feed.consumer.add(&Record::Missing(path("decode").as_ref(), 1));
    assert!(feed.report(0).spans[0].captured.iter().all(|it| it.total.incomplete));
}

#[test]
fn captured_paths_have_a_limit_of_their_own() {
    let mut feed = Feed::new();
    (0..MAX_PATHS + 3).for_each(|index| feed.launch("a", 1, &node(&index.to_string(), "k", 2, 3)));
    feed.launch("b", 1, &kernel("k", 2, 3));
    let report = feed.report(0);
    let captured = &report.spans[0].captured;
    assert_eq!((captured.len(), report.spans[1].name()), (MAX_PATHS + 1, "b"));
    assert_eq!((&*captured[0].path[0], captured[0].total.kernels), ("(other)", 3));
}

#[test]
fn a_kernel_has_the_most_resources_of_any_dispatch() {
    let mut feed = Feed::new();
    let name =
        Name::new("k").with_registers(Registers { vector: 8, accumulation: None, scalar: 16 });
    for (lds_bytes, scratch_bytes) in [(512, 0), (64, 4)] {
        let shape = Some(Shape { grid: [1; 3], workgroup: [1; 3], lds_bytes, scratch_bytes });
        feed.launch("a", 1, &RawOp { name: name.clone(), shape, ..kernel("", 2, 9) });
    }
    feed.launch("a", 1, &kernel("plain", 2, 3));
    let operations = &feed.report(0).spans[0].operations;
    let it = operations[0].resources.unwrap();
    let found = [it.vgprs, it.accum_vgprs, it.sgprs, it.lds_bytes, it.scratch_bytes];
    assert_eq!(
        (found, operations[1].resources),
        ([Some(8), None, Some(16), Some(512), Some(4)], None)
    );
}

#[test]
fn counters_add_up_by_kernel_and_by_span_with_or_without_times() {
    let mut feed = Feed::new();
    for (span, kernel, value) in [("a/b", "k", 1.5), ("a/b", "k", 2.0), ("a", "untimed", 4.0)] {
        let (path, kernel) = (path(span), &Name::new(kernel));
        let counter = Counter { path: path.as_ref(), kernel, name: "SQ_WAVES", value };
        feed.consumer.add(&Record::Counter(counter));
    }
    feed.launch("a/b", 1, &kernel("k", 2, 3));
    let report = feed.report(0);
    let [a, b] = &report.spans[..] else { panic!("{report:?}") };
    let lists = [&a.counters, &a.operations[0].counters, &b.counters, &b.operations[0].counters];
    assert_eq!(
        lists.map(|it| (it[0].sum, it[0].dispatches)),
        [(7.5, 3), (4.0, 1), (3.5, 2), (3.5, 2)]
    );
    assert_eq!((a.operations[0].count, a.operations[0].p50_ns, a.total.kernels), (0, 0, 1));
    #[cfg(feature = "json")]
    assert_eq!(Report::from_json(report.to_json()).unwrap(), report);
}

#[test]
fn fused_kernels_are_counted() {
    let (mut feed, path) = (Feed::new(), path("a/b"));
    for is_fused in [true, false, true] {
        let origin = Some(Origin { is_fused, ..Origin::new(path.as_ref(), &feed.thread, 1) });
        feed.consumer.add(&Record::Gpu(GpuOp { raw: &kernel("k", 2, 3), origin }));
    }
    let total = feed.report(0).spans[0].total;
    assert_eq!((total.fused_kernels, total.kernels), (2, 3));
}
