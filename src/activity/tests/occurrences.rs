//! What counts as one occurrence of a span, and what the report keeps of it.

use tracing::dispatcher::with_default;
use tracing::field::Empty;
use tracing::info_span;

use super::*;
use crate::capture::Window;

#[test]
fn the_slowest_have_their_index_named_fields_and_kernels() {
    let _turn = turn();
    let builder = ActivityLayer::builder().with_fields(["step", "ID"]).with_quantities(["tokens"]);
    let (dispatch, guard, _) = subscriber(builder);
    with_default(&dispatch, || {
        for n in 0..20u64 {
            let step = info_span!("step", step = 100 + n, id = Empty, tokens = 1, secret = "x");
            let ms = if n == 13 { 9000 } else { 1000 };
            step.in_scope(|| info_span!("forward").in_scope(|| run_for(ms * 1_000_000)));
            step.in_scope(|| run_for(500));
            step.record("id", format!("=r{n}")).record("tokens", tracing::field::display(8));
        }
    });
    let report = guard.report();
    let step = report.span("step").unwrap();
    let all = step.occurrences.as_ref().unwrap();
    assert_eq!((all.count, step.entries, all.max_ns), (20, 40, 9_000_000_500));
    assert_eq!((all.gpu_ns, step.quantities["tokens"]), (step.total.gpu_ns, 160.0));
    assert!(all.p50_ns.abs_diff(1_000_000_500) < 10_000_000 && all.extent_ns >= 28_000_000_000);
    let slowest = &all.slowest[0];
    assert_eq!(
        (all.slowest.len(), slowest.index, slowest.kernels[0].gpu_ns),
        (5, 13, 9_000_000_000)
    );
    let fields: Vec<_> = slowest.fields.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(fields, [("ID", "=r13"), ("step", "113")]);
    assert!(!format!("{report:?}").contains("secret"));
}

#[test]
fn a_window_gives_its_own_numbers_and_may_count_entries() {
    for per_entry in [false, true] {
        let _turn = turn();
        let window = Window::new("step").every(10);
        let window = if per_entry { window.per_entry() } else { window };
        let builder = ActivityLayer::builder().with_capture(window).with_fields(["n"]);
        let (dispatch, guard, _) = subscriber(builder);
        with_default(&dispatch, || {
            let new = || info_span!("step", n = Empty);
            let kept = per_entry.then(new);
            for n in 0..30u64 {
                let step = kept.clone().unwrap_or_else(new);
                step.record("n", n).in_scope(|| run_for((n + 1) * 1_000_000_000));
            }
        });
        let report = guard.report();
        let all = report.span("step").unwrap().occurrences.as_ref().unwrap();
        let slowest: Vec<_> = all.slowest.iter().map(|it| (it.index, &*it.fields["n"])).collect();
        assert_eq!((all.count, slowest), (3, vec![(20, "20"), (10, "10"), (0, "0")]));
    }
}

#[test]
fn a_span_that_lacks_work_or_began_before_a_reset_is_no_occurrence() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_hold_limit(Duration::ZERO));
    with_default(&dispatch, || {
        info_span!("step").in_scope(|| (run_for(1), guard.reset(), run_for(2)));
        info_span!("step").in_scope(|| (run_for(4), launch()));
        info_span!("step").in_scope(|| run_for(8));
    });
    let report = guard.report();
    let all = report.span("step").unwrap().occurrences.as_ref().unwrap();
    assert_eq!((all.count, all.gpu_ns), (1, 8));
}

#[test]
fn the_last_report_has_the_occurrences_that_ended_as_the_guard_dropped() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_group_by(["tennant"]));
    with_default(&dispatch, || info_span!("step").in_scope(run_kernel));
    let handle = guard.handle();
    drop(guard);
    let report = handle.report();
    assert_eq!(report.span("step").unwrap().occurrences.as_ref().unwrap().count, 1);
    assert!(report.notes.contains(&"no span has had the field `tennant`".into()), "{report}");
}

#[test]
fn only_a_slow_spans_operations_get_events() {
    let _turn = turn();
    let limit = Duration::from_millis(400);
    let (dispatch, guard, witness) =
        subscriber(ActivityLayer::builder().with_slow_op_events("request", limit));
    let mut slow = Vec::new();
    with_default(&dispatch, || {
        let work = |ns| info_span!("layer").in_scope(|| run_for(ns));
        info_span!("other").in_scope(|| run_for(1 << 40));
        let requests = [(); 3].map(|()| info_span!("request"));
        requests[0].in_scope(|| work(1));
        requests[1].in_scope(|| (work(2), work(1 << 40)));
        requests[2].in_scope(|| work(3));
        std::thread::sleep(limit);
        // As a future is polled once more, when its answer has come.
        requests[2].in_scope(|| ());
        slow = [1, 1, 2].map(|n| requests[n].id().map(|id| id.into_u64())).into();
    });
    deliver(&guard);
    let heard = witness.heard();
    let mut ops: Vec<_> =
        heard.ops.iter().map(|it| (it.numbers["duration_ns"], it.parent)).collect();
    ops.sort();
    assert_eq!(ops, [(2, slow[0]), (3, slow[2]), (1 << 40, slow[1])]);
    assert!(heard.ops.iter().all(|op| op.path == "request/layer"));
    assert_eq!((heard.totals.len(), guard.stats().dropped_events), (8, 0));
}
