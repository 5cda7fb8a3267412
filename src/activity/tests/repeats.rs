//! A launch, or the end of an entry, shares the event of the launch before it and loses nothing by that.

use tracing::dispatcher::with_default;
use tracing::info_span;

use super::*;
use crate::activity::Context;
use crate::activity::pipeline::Pipeline;
use crate::activity::source::{End, Expect};
use crate::record::Kinds;

#[test]
fn each_repeat_keeps_its_own_id_and_time() {
    const COUNT: u64 = 70_000;
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_op_events(false));
    let launch_and_pause = |number| {
        if number == 5 {
            std::thread::sleep(Duration::from_millis(20));
        }
        let id = launch();
        (id, 0, now_ns(), now_ns() + 10)
    };
    let run = || Vec::from_iter((0..COUNT).map(launch_and_pause));
    let began_ns = now_ns();
    let kernels = with_default(&dispatch, || info_span!("step").in_scope(run));
    // Each kernel starts before the next launch, so the waits overlap neither each other nor the pause.
    let most_ns = kernels[kernels.len() - 1].2 - began_ns - 20_000_000;
    finish(kernels.into_iter().rev());
    deliver(&guard);
    let total = guard.report().span("step").unwrap().total;
    assert_eq!((total.kernels, guard.stats().launches, total.incomplete), (COUNT, COUNT, false));
    assert!(total.wait_ns <= most_ns, "{total:?}");
}

#[test]
fn whatever_happens_between_two_launches_counts_for_the_second() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let mut ids = Vec::new();
    let mut launch_some = || ids.extend([launch(), launch(), launch()]);
    with_default(&dispatch, || {
        let other = info_span!("other").in_scope(Context::current);
        let _outer = info_span!("outer").entered();
        launch_some();
        info_span!("inner").in_scope(&mut launch_some);
        launch_some();
        other.in_scope(&mut launch_some);
        launch_some();
        synthetic::join();
        launch_some();
        let moved = info_span!("moved").entered().exit();
        dispatch.enter(&moved.id().unwrap());
        launch_some();
        std::thread::scope(|it| _ = it.spawn(|| dispatch.exit(&moved.id().unwrap())));
        launch_some();
        guard.set_enabled(false);
        launch_some();
    });
    finish(ids.into_iter().map(|id| (id, 0, now_ns(), now_ns() + 10)));
    deliver(&guard);
    let expected =
        ["outer", "outer/inner", "outer", "other", "outer", "outer", "outer/moved", "outer"];
    assert_eq!(witness.paths(), expected.map(|path| [path; 3]).concat());
}

#[test]
fn a_graph_after_a_kernel_brings_all_its_work() {
    const GRAPH: u64 = 1 << 40;
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let sink = Pipeline::get().sink();
    let kernel = with_default(&dispatch, || {
        let _step = info_span!("step").entered();
        (launch(), sink.launched(GRAPH, Kinds::ALL, Expect::Several)).0
    });
    finish([kernel, GRAPH, GRAPH].map(|id| (id, 0, now_ns(), now_ns() + 10)));
    sink.ended(GRAPH, End::Whole);
    deliver(&guard);
    assert_eq!(witness.paths(), ["step"; 3]);
}

#[test]
fn an_entry_counts_once_whatever_comes_between_its_last_launch_and_its_end() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let cases: [fn(); 5] = [
        run_kernel,
        || (0..3).for_each(|_| run_kernel()),
        || _ = (run_kernel(), synthetic::join()),
        || _ = (run_kernel(), info_span!("inner").in_scope(run_kernel)),
        // Its work never comes.
        || _ = launch(),
    ];
    let (step, began_ns) = (with_default(&dispatch, || info_span!("step")), now_ns());
    for case in cases {
        let body = || (case(), std::thread::sleep(Duration::from_millis(2)));
        with_default(&dispatch, || step.in_scope(body));
    }
    let elapsed_ns = now_ns() - began_ns;
    deliver(&guard);
    let report = guard.report();
    let [step, inner] = ["step", "step/inner"].map(|path| report.span(path).unwrap());
    assert_eq!((step.entries, inner.entries), (5, 1));
    assert!((10_000_000..=elapsed_ns).contains(&step.cpu_ns), "{}", step.cpu_ns);
}

#[test]
fn an_entry_ends_when_it_did_however_far_apart_its_launches_were() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let launch_late = || (std::thread::sleep(Duration::from_millis(2)), run_kernel());
    let (mut least_ns, mut most_ns) = (0, 0);
    with_default(&dispatch, || {
        // The joiner's own round could split one entry's launches, but hardly those of all three.
        for _ in 0..3 {
            let (step, before_ns) = (info_span!("step"), now_ns());
            step.in_scope(|| {
                let inside_ns = now_ns();
                _ = [(); 3].map(|()| launch_late());
                least_ns += now_ns() - inside_ns;
            });
            most_ns += now_ns() - before_ns;
        }
    });
    deliver(&guard);
    let cpu_ns = guard.report().span("step").unwrap().cpu_ns;
    assert!((least_ns..=most_ns).contains(&cpu_ns), "{cpu_ns} for {least_ns} to {most_ns}");
}
