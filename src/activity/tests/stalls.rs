//! Idle time goes to the spans that the launching thread was in.

use std::thread::sleep;

use tracing::dispatcher::with_default;
use tracing::{Level, debug_span, info_span};

use super::*;
use crate::activity::{Context, Report};

const PAUSE: Duration = Duration::from_millis(3);

/// A kernel that ended just before its launch returned, so that all later time is idle.
fn kernel() {
    let id = launch();
    let ns = now_ns();
    finish([(id, 0, ns, ns + 1)]);
}

/// Sleeps, and returns for how long.
fn pause() -> u64 {
    let start_ns = now_ns();
    sleep(PAUSE);
    now_ns() - start_ns
}

/// Each path's stall, after checking that the parts add up to the idle time.
fn stalls(report: &Report) -> BTreeMap<String, u64> {
    let rows = report.spans.iter().chain(&report.host_spans).chain([&report.unattributed]);
    let stalls: BTreeMap<_, _> =
        rows.map(|it| (it.path.join("/"), it.stalled_ns.unwrap())).collect();
    assert_eq!(stalls.values().sum::<u64>() + report.unknown_stalled_ns, report.devices[0].idle_ns);
    stalls
}

/// As the parts add up, no path can have its due unless the others have no more than the rest.
fn assert_stalled(report: &Report, least: &[(&str, u64)]) {
    let stalls = stalls(report);
    for (path, ns) in least {
        assert!(stalls.get(*path).is_some_and(|it| it >= ns), "{path} < {ns}: {stalls:?}");
    }
}

#[test]
fn a_span_that_launches_nothing_gets_its_stall_and_its_occurrences() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let (mut load, mut step, mut outside) = (0, 0, 0);
    with_default(&dispatch, || {
        kernel();
        for _ in 0..4 {
            outside += pause();
            let _step = info_span!("step").entered();
            load += info_span!("load").in_scope(pause);
            step += pause();
            info_span!("forward").in_scope(kernel);
        }
    });
    let report = guard.report();
    assert_stalled(&report, &[("step/load", load), ("step", step), ("", outside)]);
    assert!(report.span("step/load").is_none());
    let load = report.host_spans.iter().find(|it| it.path == ["step", "load"]).unwrap();
    assert_eq!((load.entries, report.unknown_stalled_ns), (4, 0));
}

#[test]
fn spans_that_launch_one_after_another_get_their_own_stalls() {
    let _turn = turn();
    let builder = ActivityLayer::builder().with_max_level(Level::INFO);
    let (dispatch, guard, _) = subscriber(builder);
    let (mut first, mut second, mut own) = (0, 0, 0);
    let pause_and_launch = || (pause(), kernel()).0;
    with_default(&dispatch, || {
        let step = info_span!("step").entered();
        kernel();
        for _ in 0..3 {
            first += info_span!("first").in_scope(pause_and_launch);
            own += pause();
            second += info_span!("second").in_scope(pause_and_launch);
            own += step.in_scope(pause_and_launch);
            own += debug_span!("verbose").in_scope(pause_and_launch);
        }
    });
    assert_stalled(
        &guard.report(),
        &[("step/first", first), ("step/second", second), ("step", own)],
    );
}

#[test]
fn many_short_spans_between_two_launches_keep_their_time() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let mut inside = 0;
    with_default(&dispatch, || {
        let _step = info_span!("step").entered();
        kernel();
        let _load = info_span!("load").entered();
        for n in 0..200_000 {
            let _sample = info_span!("sample").entered();
            inside += if n % 50_000 == 1 { pause() } else { 0 };
            if n % 10_000 == 0 {
                synthetic::join();
            }
        }
        kernel();
    });
    let report = guard.report();
    assert_stalled(&report, &[("step/load/sample", inside)]);
    assert_eq!(report.unknown_stalled_ns, 0);
}

#[test]
fn steps_that_found_no_room_are_unknown_and_not_another_spans() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let mut lost = 0;
    with_default(&dispatch, || {
        info_span!("first").in_scope(kernel);
        let ticks = |count| (0..count).for_each(|_| info_span!("tick").in_scope(|| ()));
        ticks(140_000);
        lost = info_span!("load").in_scope(pause);
        ticks(1000);
        synthetic::join();
        info_span!("second").in_scope(kernel);
    });
    let report = guard.report();
    assert!(!stalls(&report).contains_key("load") && report.unknown_stalled_ns >= lost);
}

#[test]
fn paths_follow_the_rules_of_launches() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_max_level(Level::INFO));
    let mut least = Vec::new();
    with_default(&dispatch, || {
        kernel();
        let request = info_span!("request");
        let task = info_span!(parent: &request, "task");
        least.push(("request/task", task.in_scope(|| debug_span!("verbose").in_scope(pause))));
        let twice = info_span!("twice");
        least.push(("twice", twice.in_scope(|| twice.in_scope(pause))));

        let (outer, inner) =
            (info_span!("outer").entered(), info_span!(parent: None, "inner").entered());
        least.push(("outer/inner", pause()));
        drop(outer);
        least.push(("inner", pause()));
        drop(inner);

        let make = || with_default(&dispatch, || info_span!(parent: &request, "moved"));
        let moved = std::thread::scope(|threads| threads.spawn(make).join().unwrap());
        least.push(("request/moved", moved.in_scope(pause)));
        least.push(("", pause()));
        kernel();
    });
    assert_stalled(&guard.report(), &least);
}

#[test]
fn only_the_thread_that_launches_next_is_the_cause() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let mut waited = 0;
    with_default(&dispatch, || {
        let other =
            || with_default(&dispatch, || info_span!("other").in_scope(|| (kernel(), pause()).1));
        let wait = || std::thread::scope(|threads| threads.spawn(other).join().unwrap());
        waited = info_span!("wait").in_scope(wait);
        kernel();
    });
    let report = guard.report();
    assert_stalled(&report, &[("wait", waited)]);
    assert_eq!(stalls(&report)["other"], 0);
}

#[test]
fn carried_work_counts_as_the_carriers_even_after_its_spans_were_left() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    let (mut load, mut forward) = (0, 0);
    with_default(&dispatch, || {
        kernel();
        for is_fused in [false, true, true] {
            let step = info_span!("step").entered();
            load += info_span!("load").in_scope(|| (Context::current(), pause()).1);
            let (context, ns) = info_span!("forward").in_scope(|| (Context::current(), pause()));
            forward += ns;
            drop(step);
            let context = if is_fused { context.fused() } else { context };
            std::thread::spawn(move || context.in_scope(kernel)).join().unwrap();
        }
    });
    let report = guard.report();
    assert_stalled(&report, &[("step/load", load), ("step/forward", forward)]);
    for (path, least_ns) in [("step", load + forward), ("step/forward", forward)] {
        let span = report.span(path).unwrap();
        let occurrences = span.occurrences.as_ref().unwrap();
        assert_eq!((span.entries, occurrences.count, span.total.fused_kernels), (3, 3, 2));
        assert!(span.cpu_ns >= least_ns && occurrences.cpu_max_ns >= least_ns / 3);
    }
    assert!(report.span("step/load").is_none());
}

#[test]
fn a_chooser_says_whose_each_launch_is() {
    static NEXT: Mutex<Option<Context>> = Mutex::new(None);
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let contexts = with_default(&dispatch, || {
        [info_span!("a"), info_span!("b")].map(|span| span.in_scope(Context::current))
    });
    let serve = || {
        Context::choose_with(|_| lock(&NEXT).take().unwrap_or_default());
        let _own = with_default(&dispatch, || info_span!("own").entered());
        for context in contexts.map(Some).into_iter().chain([None]) {
            *lock(&NEXT) = context;
            kernel();
        }
    };
    std::thread::scope(|threads| drop(threads.spawn(serve)));
    guard.flush();
    assert_eq!(witness.paths(), ["a", "b", "own"]);
}
