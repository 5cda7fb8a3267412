//! A total that may lack work says so, and a whole one does not.

use tracing::dispatcher::with_default;
use tracing::{Level, Span, info_span, trace_span};

use super::*;
use crate::activity::pipeline::Pipeline;
use crate::activity::source::{End, Expect};
use crate::activity::{Context, Report};
use crate::capture::{self, Window};
use crate::record::Kinds;

fn marked_rows(report: &Report) -> Vec<String> {
    let marked = report.spans.iter().filter(|span| span.total.incomplete);
    let mut paths: Vec<_> = marked.map(|span| span.path.join("/")).collect();
    paths.sort();
    paths
}

fn marked_totals(witness: &Witness) -> Vec<String> {
    let totals = witness.totals().into_iter();
    let mut paths: Vec<_> =
        totals.filter_map(|(path, is_marked)| is_marked.then_some(path)).collect();
    paths.sort();
    paths
}

#[test]
fn a_span_that_is_collected_in_part_is_marked_however_that_came_about() {
    type Body = fn(&Guard, &Span);
    let cases: [(&str, Body); 13] = [
        ("on half way", |guard, span| {
            guard.set_enabled(false);
            span.in_scope(|| [false, true].map(|on| (guard.set_enabled(on), run_kernel())));
        }),
        ("off half way", |guard, span| {
            span.in_scope(|| (run_kernel(), guard.set_enabled(false)));
        }),
        ("an exclusion", |_, span| span.in_scope(|| _ = (run_kernel(), capture::exclude()))),
        ("an earlier entry", |guard, span| {
            guard.set_enabled(false);
            span.in_scope(|| ());
            guard.set_enabled(true);
            span.in_scope(run_kernel);
        }),
        ("a pause within an earlier entry", |_, span| {
            span.in_scope(|| drop(capture::exclude()));
            span.in_scope(run_kernel);
        }),
        ("a later entry", |guard, span| {
            span.in_scope(run_kernel);
            guard.set_enabled(false);
            span.in_scope(|| ());
        }),
        ("a child alone", |guard, span| {
            span.in_scope(run_kernel);
            guard.set_enabled(false);
            info_span!(parent: span, "child").in_scope(|| ());
        }),
        ("a context", |guard, span| {
            span.in_scope(Context::current).in_scope(|| (run_kernel(), guard.set_enabled(false)));
        }),
        ("a child alone, inside a span that is too verbose", |guard, span| {
            span.in_scope(run_kernel);
            guard.set_enabled(false);
            trace_span!("poll").in_scope(|| info_span!(parent: span, "child").in_scope(|| ()));
        }),
        ("a child that was first entered inside another span", |guard, span| {
            let child = span.in_scope(|| (run_kernel(), info_span!("child")).1);
            guard.set_enabled(false);
            info_span!("other").in_scope(|| child.in_scope(|| ()));
            child.in_scope(|| ());
        }),
        ("an earlier entry on another thread", |guard, span| {
            guard.set_enabled(false);
            let dispatch = tracing::dispatcher::get_default(Dispatch::clone);
            let enter = || info_span!("other").in_scope(|| span.in_scope(|| ()));
            std::thread::scope(|scope| _ = scope.spawn(|| with_default(&dispatch, enter)));
            guard.set_enabled(true);
            span.in_scope(run_kernel);
        }),
        ("an earlier entry, among more marked spans than have room", |guard, span| {
            guard.set_enabled(false);
            let others = Vec::from_iter((0..20_000).map(|_| info_span!("other")));
            others.iter().chain([span]).for_each(|it| others[0].in_scope(|| it.in_scope(|| ())));
            drop(others);
            guard.set_enabled(true);
            span.in_scope(run_kernel);
        }),
        ("an exit on another thread", |guard, span| {
            let (id, dispatch) = span.with_subscriber(|(id, it)| (id.clone(), it.clone())).unwrap();
            dispatch.enter(&id);
            run_kernel();
            guard.set_enabled(false);
            guard.set_enabled(true);
            std::thread::scope(|scope| _ = scope.spawn(|| dispatch.exit(&id)));
            // The registry keeps the span on this thread's stack until it is left here too.
            dispatch.downcast_ref::<tracing_subscriber::Registry>().unwrap().exit(&id);
        }),
    ];
    let _turn = turn();
    // A layer's first mark is made differently from its later ones.
    let settings = [(Level::TRACE, false), (Level::TRACE, true), (Level::INFO, true)];
    for ((case, body), (level, has_marks)) in
        cases.into_iter().flat_map(|it| settings.map(|x| (it, x)))
    {
        if case.contains("verbose") && level == Level::TRACE {
            continue;
        }
        let (dispatch, guard, witness) = subscriber(ActivityLayer::builder().with_max_level(level));
        with_default(&dispatch, || {
            _ = has_marks.then(|| info_span!("marked").in_scope(|| drop(capture::exclude())));
            info_span!("before").in_scope(run_kernel);
            body(&guard, &info_span!("part"));
            guard.set_enabled(true);
            info_span!("after").in_scope(run_kernel);
        });
        guard.flush();
        assert_eq!(
            (marked_totals(&witness), witness.totals().len()),
            (vec!["part".into()], 3),
            "{case} {level} {has_marks}"
        );
        assert_eq!(marked_rows(&guard.report()), ["part"], "{case}");
    }
}

#[test]
fn a_parent_is_marked_through_a_span_that_a_filter_hides() {
    let _turn = turn();
    let ((layer, guard), witness) =
        (synthetic::build(ActivityLayer::builder()), Witness::default());
    let layer = layer.with_filter(tracing::level_filters::LevelFilter::INFO);
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer).with(witness.clone()));
    with_default(&dispatch, || {
        info_span!("marked").in_scope(|| drop(capture::exclude()));
        let request = info_span!("request");
        request.in_scope(run_kernel);
        guard.set_enabled(false);
        trace_span!(parent: &request, "task").in_scope(|| info_span!("child").in_scope(|| ()));
    });
    guard.flush();
    assert_eq!(marked_totals(&witness), ["request"]);
}

#[test]
fn a_mark_ends_with_its_span() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        guard.set_enabled(false);
        // The registry gives an id again after 8,192 spans.
        let id = info_span!("off").entered().id();
        guard.set_enabled(true);
        let mut spans = (0..1 << 16).map(|_| info_span!("on"));
        spans.find(|span| span.id() == id).expect("an id that is used again").in_scope(run_kernel);
    });
    guard.flush();
    assert_eq!(witness.totals(), [("on".into(), false)]);
}

#[test]
fn a_span_that_is_still_entered_is_marked_in_the_report_and_in_the_last_one() {
    let _turn = turn();
    for is_paused in [false, true] {
        let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
        let expected = &["open"][..is_paused.into()];
        with_default(&dispatch, || {
            let _open = info_span!("open").entered();
            info_span!("inner").in_scope(run_kernel);
            guard.set_enabled(!is_paused);
            assert_eq!(marked_rows(&guard.report()), expected);
            let handle = guard.handle();
            drop(guard);
            assert_eq!(marked_rows(&handle.report()), expected);
        });
    }
}

#[test]
fn sampled_steps_are_whole_and_the_span_around_them_is_not() {
    let _turn = turn();
    for (per_entry, waits) in [(false, false), (false, true), (true, false)] {
        let window = Window::new("step").every(3);
        let window = if per_entry { window.per_entry() } else { window };
        let (dispatch, guard, witness) = subscriber(ActivityLayer::builder().with_capture(window));
        with_default(&dispatch, || {
            // As in candle, the model's spans are made once.
            let attention = info_span!("attention");
            let kept = per_entry.then(|| info_span!("step"));
            let _train = info_span!("train").entered();
            for _ in 0..9 {
                let step = kept.clone().unwrap_or_else(|| info_span!("step")).entered();
                attention.in_scope(run_kernel);
                drop(step);
                _ = waits.then(|| guard.flush());
            }
        });
        guard.flush();
        let report = guard.report();
        assert_eq!(report.span("train/step/attention").unwrap().total.kernels, 3);
        assert_eq!(marked_rows(&report), ["train"], "{per_entry} {waits}");
        let expected = ["train", "train/step", "train/step/attention"].into_iter();
        let expected: Vec<_> = expected.filter(|it| per_entry || *it != "train/step").collect();
        assert_eq!(marked_totals(&witness), expected, "{per_entry} {waits}");
    }
}

#[test]
fn a_launch_of_several_operations_ends_only_when_its_source_says_so() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let (sink, [whole, cut, empty]) = (Pipeline::get().sink(), [1, 2, 3].map(|n| (1 << 50) + n));
    with_default(&dispatch, || {
        info_span!("whole").in_scope(|| sink.launched(whole, Kinds::ALL, Expect::Several));
        info_span!("cut").in_scope(|| sink.launched(cut, Kinds::ALL, Expect::Several));
        info_span!("empty").in_scope(|| sink.launched(empty, Kinds::ALL, Expect::Several));
    });
    finish([whole, cut].map(|id| (id, 0, now_ns(), now_ns() + 5)));
    let stats = guard.flush_timeout(Duration::from_millis(300));
    assert_eq!((stats.launches, stats.unanswered, stats.pending), (3, 3, 3));
    assert_eq!(marked_rows(&guard.report()), ["cut", "empty", "whole"]);
    assert!(witness.heard().closed.is_empty());

    finish([(whole, 0, now_ns(), now_ns() + 5)]);
    for (id, end) in [(whole, End::Whole), (cut, End::Incomplete), (empty, End::Whole)] {
        sink.ended(id, end);
    }
    let stats = guard.flush();
    assert_eq!((stats.launches, stats.delivered, stats.unanswered, stats.pending), (2, 3, 1, 0));
    assert_eq!(witness.totals(), [("whole".into(), false), ("cut".into(), true)]);
    assert_eq!(marked_rows(&guard.report()), ["cut"]);
}

#[test]
fn impossible_times_and_a_late_answer_are_marked_for_as_long_as_they_hold() {
    let _turn = turn();
    let (dispatch, guard, witness) =
        subscriber(ActivityLayer::builder().with_hold_limit(Duration::ZERO));
    let late = with_default(&dispatch, || {
        finish([(info_span!("bad").in_scope(launch), 0, 200, 150)]);
        info_span!("late").in_scope(launch)
    });
    assert_eq!(marked_rows(&guard.report()), ["bad", "late"]);
    deliver(&guard);
    assert_eq!(marked_totals(&witness), ["bad", "late"]);
    finish([(late, 0, now_ns(), now_ns() + 5)]);
    assert_eq!(marked_rows(&guard.report()), ["bad"]);
}

#[test]
fn the_work_of_a_warm_up_or_of_another_layer_is_not_idle_time() {
    let _turn = turn();
    let (ours, guard, _) = subscriber(ActivityLayer::builder());
    let (theirs, _other_guard, _) = subscriber(ActivityLayer::builder());
    let warm_up = with_default(&ours, launch);
    guard.reset();
    let ids = [&ours, &theirs, &ours].map(|dispatch| with_default(dispatch, launch));
    let at = now_ns();
    let ran = [(ids[0], 0, 10), (ids[1], 10, 50), (warm_up, 50, 90), (ids[2], 93, 100)];
    finish(ran.map(|(id, start, end)| (id, 0, at + start, at + end)));
    let device = &guard.report().devices[0];
    assert_eq!((device.busy_ns, device.idle_ns, device.uncollected_ns), (17, 3, 80));
}
