//! What happens at each bound.

use tracing::dispatcher::with_default;
use tracing::info_span;

use super::*;
use crate::activity::attribution::LayerState;

#[test]
fn a_late_record_has_its_path_and_reaches_spans_that_are_still_open() {
    let _turn = turn();
    let (dispatch, guard, witness) =
        subscriber(ActivityLayer::builder().with_hold_limit(Duration::ZERO));
    with_default(&dispatch, || {
        let outer = info_span!("outer").entered();
        let id = info_span!("inner").in_scope(launch);
        let stats = guard.flush();
        assert_eq!((stats.unanswered, stats.pending), (1, 0));
        finish([(id, 0, now_ns(), now_ns() + 5)]);
        let stats = guard.flush();
        assert_eq!(
            (stats.launches, stats.delivered, stats.unanswered, stats.unattributed),
            (1, 1, 0, 0)
        );
        drop(outer);
    });
    deliver(&guard);
    let heard = witness.heard();
    assert_eq!((&*heard.ops[0].path, heard.ops[0].parent), ("outer/inner", None));
    let totals =
        heard.totals.iter().map(|it| (&*it.path, it.numbers["kernels"], it.numbers["unanswered"]));
    assert_eq!(totals.collect::<Vec<_>>(), [("outer/inner", 0, 1), ("outer", 1, 0)]);
}

#[test]
fn too_many_pending_launches_release_the_oldest_spans() {
    let _turn = turn();
    let (dispatch, guard, witness) =
        subscriber(ActivityLayer::builder().with_hold_limit(Duration::MAX));
    let mut ids = Vec::new();
    with_default(&dispatch, || {
        ids.push(info_span!("oldest").in_scope(launch));
        info_span!("flood").in_scope(|| ids.extend((0..140_000).map(|_| launch())));
    });
    deliver(&guard);
    assert_eq!(witness.heard().totals.iter().map(|it| &*it.path).collect::<Vec<_>>(), ["oldest"]);
    let stats = guard.stats();
    assert!(stats.unanswered == 140_001 && stats.pending <= 131_072, "{stats:?}");
    finish(ids.into_iter().map(|id| (id, 0, 1, 2)));
    let stats = guard.stats();
    assert_eq!((stats.delivered, stats.unanswered, stats.unattributed), (140_001, 0, 0));
}

#[test]
fn a_full_inbox_shows_in_the_total_and_the_report() {
    const ROOM: u64 = 262_144;
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        // The inner span's end needs no room, as it follows a launch in that span.
        let flood = || info_span!("flood").in_scope(|| (0..ROOM + 10).map(|_| launch()).collect());
        let ids: Vec<_> = info_span!("outer").in_scope(flood);
        for batch in ids.chunks(ROOM as usize) {
            finish(batch.iter().map(|&id| (id, 0, 1, 2)));
            synthetic::join();
        }
    });
    deliver(&guard);
    let total = witness.heard().totals[0].numbers.clone();
    assert_eq!((total["kernels"], total["unanswered"]), (ROOM, 10));
    let report = guard.report();
    assert_eq!((report.unattributed.total.kernels, report.missed_entries), (10, 1));
    assert!(report.to_string().contains("CPU times are too low"), "{report}");
}

#[test]
#[cfg(feature = "json")]
fn spans_that_flood_a_timeline_are_counted_and_cost_no_launch_its_span() {
    const SPANS: usize = 270_000;
    let _turn = turn();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.trace.json");
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_report(&file));
    with_default(&dispatch, || {
        (0..SPANS).for_each(|_| info_span!("tick").in_scope(|| ()));
        info_span!("step").in_scope(run_kernel);
    });
    let report = guard.report();
    let step = report.span("step").unwrap();
    assert_eq!((step.entries, step.total.kernels, report.missed_entries), (1, 1, 0));
    drop(guard);
    let text = std::fs::read_to_string(file).unwrap();
    let dropped = SPANS - text.matches("\"tick\"").count();
    assert!(text.contains(&format!("end: {dropped} spans and operations were dropped")));
}

#[test]
fn a_stalled_subscriber_costs_events_but_no_totals_and_spans_still_close() {
    const SPANS: u64 = 70_000;
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    let stall = witness.stall.write();
    with_default(&dispatch, || {
        for n in 0..SPANS {
            info_span!("request").in_scope(|| (0..3).for_each(|_| run_kernel()));
            if n % 1000 == 0 {
                synthetic::join();
            }
        }
    });
    assert_eq!(witness.heard().closed.len() as u64, SPANS - 65_536);
    assert_eq!(guard.stats().delivered, 3 * SPANS);
    drop(stall);
    deliver(&guard);
    let heard = witness.heard();
    assert_eq!(heard.closed.len() as u64, SPANS);
    assert!(
        heard.totals.len() == 65_536
            && heard.totals.iter().all(|total| total.numbers["kernels"] == 3)
    );
    assert!(heard.ops.len() <= 131_072);
    assert_eq!(
        (heard.ops.len() + heard.totals.len()) as u64 + guard.stats().dropped_events,
        4 * SPANS
    );
}

#[test]
fn a_span_that_closes_during_a_stall_does_not_wait_for_the_subscriber() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        let kept = info_span!("kept");
        kept.in_scope(run_kernel);
        deliver(&guard);
        let stall = witness.stall.write();
        run_kernel();
        while !guard.0.0.as_ref().unwrap().layer.events.is_stalled() {
            guard.flush_timeout(Duration::from_millis(10));
        }
        drop(kept);
        drop(stall);
    });
    deliver(&guard);
    assert_eq!(witness.heard().totals[0].path, "kept");
}

#[test]
fn a_subscriber_that_is_only_slow_to_close_spans_is_not_stalled() {
    /// No close is a stall, but those that are released together take longer than one.
    struct Slow(Arc<LayerState>, Arc<Mutex<Vec<bool>>>);
    impl<S: Subscriber> Layer<S> for Slow {
        fn on_close(&self, _: Id, _: Context<'_, S>) {
            lock(&self.1).push(self.0.events.is_stalled());
            std::thread::sleep(Duration::from_millis(25));
        }
    }
    let _turn = turn();
    let ((layer, guard), stalls) = (synthetic::build(ActivityLayer::builder()), Arc::default());
    let slow = Slow(Arc::clone(&guard.0.0.as_ref().unwrap().layer), Arc::clone(&stalls));
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer).with(slow));
    with_default(&dispatch, || (0..16).for_each(|_| info_span!("step").in_scope(run_kernel)));
    deliver(&guard);
    assert_eq!(*lock(&stalls), [false; 16]);
}

#[test]
fn reset_leaves_out_work_that_is_still_in_flight() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        let warm_up = info_span!("warm-up").in_scope(launch);
        guard.reset();
        finish([(warm_up, 0, now_ns(), now_ns() + 5)]);
        info_span!("step").in_scope(run_kernel);
    });
    let stats = guard.flush();
    assert_eq!((stats.launches, stats.delivered, stats.unanswered), (1, 1, 0));
    assert_eq!(witness.paths(), ["warm-up", "step"]);
    assert!(!guard.report().to_string().contains("warm-up"));
}

#[test]
#[cfg(feature = "json")]
fn the_timeline_keeps_work_that_was_in_flight_at_a_reset() {
    let _turn = turn();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.trace.json");
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_report(&file));
    let id = with_default(&dispatch, launch);
    guard.reset();
    finish([(id, 0, now_ns(), now_ns() + 5)]);
    assert_eq!(guard.report().total.kernels, 0);
    drop(guard);
    assert_eq!(std::fs::read_to_string(file).unwrap().matches(r#""cat":"kernel""#).count(), 1);
}

#[test]
fn a_reset_makes_room_for_new_paths() {
    fn fill(depth: u32) {
        if depth == 0 {
            return run_kernel();
        }
        info_span!("left").in_scope(|| fill(depth - 1));
        info_span!("right").in_scope(|| fill(depth - 1));
    }
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder().with_op_events(false));
    let new_path = || {
        with_default(&dispatch, || info_span!("new").in_scope(run_kernel));
        guard.report().span("new").is_some()
    };
    with_default(&dispatch, || fill(12));
    assert!(!new_path());
    guard.reset();
    assert!(new_path());
}

#[test]
fn the_report_stands_still_once_the_guard_is_gone() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, run_kernel);
    let handle = guard.handle();
    drop(guard);
    let last = handle.report();
    std::thread::sleep(Duration::from_millis(2));
    assert_eq!((last.total.kernels, &last), (1, &handle.report()));
}
