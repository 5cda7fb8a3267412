//! Idle time by its cause, against a plain model that keeps every position.

use std::collections::{BTreeMap, BTreeSet};

use super::super::stalls::{MAX_HISTORY, MAX_THREADS};
use super::*;
use crate::record::Gap;
use crate::report::Span;

const PATHS: [&str; 6] = ["", "a", "a/b", "a/load", "d", "wait/inner"];

/// Each path's own stalled time, where it has any. `?` has the unknown.
fn stalls(report: &Report) -> BTreeMap<String, u64> {
    let own = report.all_spans().map(|span| (span.path.join("/"), span.stalled_ns.unwrap()));
    let all: BTreeMap<_, _> =
        own.chain([("?".into(), report.unknown_stalled_ns)]).filter(|it| it.1 > 0).collect();
    assert_eq!(all.values().sum::<u64>(), report.devices.iter().map(|it| it.idle_ns).sum::<u64>());
    all
}

#[track_caller]
fn check(feed: &Feed, expected: &[(&str, u64)]) {
    let expected = expected.iter().map(|&(path, ns)| (path.to_owned(), ns)).collect();
    assert_eq!(stalls(&feed.report(0)), expected);
}

fn size(feed: &Feed) -> (usize, usize) {
    feed.consumer.overlap.sums.stalls.size()
}

/// Alternates between two spans, `count` times each, for 1 and 2 ns. Returns the end.
fn alternate(feed: &mut Feed, from_ns: u64, count: usize, is_settled: bool) -> u64 {
    let (paths, thread) = (["x", "y"].map(|name| path(name).unwrap()), &feed.thread);
    (0..count).fold(from_ns, |ns, _| {
        for (path, from_ns) in paths.iter().zip(ns..) {
            let position = Position { thread, from_ns, place: Place::Span(path) };
            feed.consumer.add(&Record::Position(position));
        }
        if is_settled {
            feed.consumer.settle(ns);
        }
        ns + 3
    })
}

#[test]
fn a_gap_goes_to_the_spans_that_the_next_launcher_was_in() {
    let mut feed = Feed::covered();
    feed.position("step/forward", 1);
    feed.launch("step/forward", 5, &kernel("k", 10, 20));
    for (span, ns) in [("step", 22), ("step/load/read", 25), ("", 90), ("step/forward", 94)] {
        feed.position(span, ns);
    }
    feed.position("quiet", 101);
    feed.launch("step/forward", 97, &kernel("k", 100, 110));
    feed.thread.id = 2;
    feed.position("elsewhere", 1);
    check(&feed, &[("step/forward", 2 + 3 + 3), ("step", 3), ("step/load/read", 65), ("", 4)]);

    let report = feed.report(0);
    let names = |spans: &[Span]| spans.iter().map(Span::full_name).collect::<Vec<_>>();
    assert_eq!(names(&report.spans), ["step", "step/forward"]);
    assert_eq!(names(&report.host_spans), ["step/load", "step/load/read"]);
    let forward = report.span("step/forward").unwrap();
    assert_eq!((forward.stalls, forward.total.idle_ns), (1, 80));
    assert_eq!((forward.first_ns, forward.last_ns), (10, 110));
}

#[test]
fn with_no_launch_time_or_no_positions_the_cause_is_unknown() {
    let mut feed = Feed::new();
    feed.position("a", 1);
    feed.launch("a", 5, &kernel("k", 10, 20));
    feed.op(&kernel("k", 23, 30));
    feed.launch("a", 0, &kernel("k", 34, 40));
    let position = Position { thread: &feed.thread, from_ns: 42, place: Place::Unknown };
    feed.consumer.add(&Record::Position(position));
    feed.launch("a", 49, &kernel("k", 50, 60));
    let report = feed.report(0);
    assert!(report.all_spans().all(|span| span.stalled_ns.is_none()));
    assert_eq!((report.unknown_stalled_ns, report.total.waits), (17, 2));
    feed.cover();
    check(&feed, &[("?", 3 + 4 + 7), ("a", 3)]);
}

#[test]
fn uncollected_time_is_no_stall() {
    let mut feed = Feed::covered();
    feed.position("a", 1);
    feed.launch("a", 5, &kernel("k", 10, 20));
    feed.consumer.add(&Record::Gap(Gap::Ran(DEVICES[0], 22..93)));
    feed.position("b", 90);
    feed.launch("b", 99, &kernel("k", 100, 110));
    feed.consumer.add(&Record::Gap(Gap::Launched(120..130)));
    feed.launch("b", 199, &kernel("k", 200, 210));
    check(&feed, &[("b", 7)]);
}

#[test]
fn a_call_is_charged_with_the_gaps_that_begin_in_it_by_how_far_the_thread_then_left() {
    let mut feed = Feed::covered();
    feed.position("step/loss", 1);
    // The second kernel was queued in time, so the wait is not to blame for the gap before it.
    feed.launch("step/loss", 2, &kernel("k", 10, 20));
    feed.launch("step/loss", 3, &kernel("k", 22, 30));
    feed.call("step/loss", 0, &sync(4..31));
    feed.position("step", 33);
    feed.position("step/loss", 33);
    feed.launch("step/loss", 35, &kernel("k", 40, 50));
    feed.call("step/loss", 1, &sync(36..51));
    feed.position("", 52);
    feed.position("step/loss", 2_000_000);
    feed.launch("step/loss", 3_000_000, &kernel("k", 3_000_050, 3_000_060));
    let report = feed.report(0);
    let loss = report.span("step/loss").unwrap();
    assert_eq!(loss.calls[0].idle_after_by_depth, [(1, 3_000_000), (1, 10)]);
    assert_eq!((loss.stalls, loss.long_stalls, loss.long_stalled_ns), (3, 1, 1_000_002));
}

/// What a thread does at a time.
enum Step {
    Move(&'static str),
    Launch(&'static str, RawOp),
}

/// Three threads on two devices, of which the second rests for long. Starts are distinct.
fn workload(
    random: &mut fastrand::Rng,
    count: usize,
    moves_per_launch: u32,
) -> Vec<(u64, u64, Step)> {
    let (mut now_ns, mut places, mut starts) = (1000, [""; 3], BTreeSet::new());
    let mut step = |index| {
        now_ns += random.u64(..40);
        let thread = random.usize(..3);
        if random.u32(..=moves_per_launch) > 0 {
            places[thread] = random.choice(PATHS).unwrap();
            return (now_ns, thread as u64, Step::Move(places[thread]));
        }
        let start_ns = (now_ns + random.u64(1..300)..).find(|&ns| starts.insert(ns)).unwrap();
        let device = DEVICES[usize::from(index % (count / 2) < count / 50 && random.bool())];
        let op = RawOp { device, ..kernel("k", start_ns, start_ns + random.u64(..100)) };
        (now_ns, thread as u64, Step::Launch(places[thread], op))
    };
    (0..count).map(&mut step).collect()
}

fn model(steps: &[(u64, u64, Step)]) -> BTreeMap<String, u64> {
    let (mut moves, mut ops) = ([(); 3].map(|()| vec![(0, "")]), Vec::new());
    for (ns, thread, step) in steps {
        match step {
            Step::Move(path) => moves[*thread as usize].push((*ns, *path)),
            Step::Launch(path, op) => ops.push((*ns, *thread as usize, *path, op)),
        }
    }
    moves.iter_mut().for_each(|moves| moves.push((u64::MAX, "")));
    ops.sort_by_key(|it| it.3.start_ns);
    let (mut sums, mut ends) = (BTreeMap::<&str, u64>::new(), BTreeMap::new());
    for (launch_ns, thread, path, op) in ops {
        let end_ns = ends.entry(op.device).or_insert(op.start_ns);
        *sums.entry(path).or_default() += op.start_ns.saturating_sub(launch_ns.max(*end_ns));
        let first = moves[thread].partition_point(|it| it.0 <= *end_ns) - 1;
        for stay in moves[thread][first..].windows(2).take_while(|stay| stay[0].0 < launch_ns) {
            let ns = stay[1].0.min(launch_ns).saturating_sub(stay[0].0.max(*end_ns));
            *sums.entry(stay[0].1).or_default() += ns;
        }
        *end_ns = op.end_ns.max(*end_ns);
    }
    sums.into_iter().filter(|it| it.1 > 0).map(|(path, ns)| (path.into(), ns)).collect()
}

#[test]
fn work_in_any_order_gives_the_models_stalls() {
    // The last two condense their positions: one after ordinary sweeps, and one for want of room.
    for (seed, count, moves) in
        [(1, 300, 1), (2, 3000, 5), (3, 90_000, 1), (4, MAX_HISTORY * 9 / 8, 400)]
    {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps = workload(&mut random, count, moves);
        let paths: BTreeMap<_, _> = PATHS.into_iter().map(|it| (it, path(it))).collect();
        let (mut feed, mut waiting) = (Feed::covered(), Vec::new());
        for (index, (ns, id, step)) in steps.iter().enumerate() {
            feed.thread.id = *id;
            match step {
                Step::Move(span) => {
                    let place = paths[span].as_ref().map_or(Place::NoSpan, Place::Span);
                    let position = Position { thread: &feed.thread, from_ns: *ns, place };
                    feed.consumer.add(&Record::Position(position));
                }
                Step::Launch(span, op) => waiting.push((*ns, *id, span, op)),
            }
            let is_last = index + 1 == count;
            if is_last || waiting.len() >= 40 {
                random.shuffle(&mut waiting);
                while let Some((ns, id, span, op)) =
                    waiting.pop_if(|_| is_last || random.u8(..30) > 0)
                {
                    feed.thread.id = id;
                    feed.launch_from(paths[span].clone(), ns, op);
                }
                feed.consumer.settle(waiting.iter().map(|it| it.0).min().unwrap_or(*ns));
            }
        }
        assert!(count < 10_000 || size(&feed).1 < count / 3, "{seed}: {:?}", size(&feed));
        assert_eq!(stalls(&feed.report(0)), model(&steps), "{seed}");
    }
}

#[test]
fn more_positions_than_fit_between_two_launches_are_condensed_exactly() {
    let mut feed = Feed::covered();
    feed.position("x", 1);
    feed.launch("x", 1, &kernel("k", 5, 10));
    feed.call("x", 0, &sync(2..10));
    let end_ns = alternate(&mut feed, 10, MAX_HISTORY / 2 + 9, true);
    assert!(size(&feed).1 < 100);
    feed.launch("y", end_ns, &kernel("k", end_ns, end_ns + 1));
    let count = (end_ns - 10) / 3;
    check(&feed, &[("x", count), ("y", 2 * count)]);
    assert_eq!(feed.report(0).span("x").unwrap().calls[0].idle_after_by_depth[1], (1, 3 * count));
}

#[test]
fn positions_that_must_be_dropped_leave_the_cause_unknown() {
    let mut feed = Feed::covered();
    feed.launch("x", 1, &kernel("k", 5, 10));
    let end_ns = alternate(&mut feed, 10, MAX_HISTORY / 2 + 9, false);
    assert!(size(&feed).1 < MAX_HISTORY);
    feed.launch("y", end_ns, &kernel("k", end_ns, end_ns + 1));
    let found = stalls(&feed.report(0));
    assert!(found["?"] > end_ns / 3 && found["y"].abs_diff(2 * found["x"]) <= 2, "{found:?}");
}

#[test]
fn threads_that_have_gone_are_forgotten_before_one_that_is_in_a_span() {
    let mut feed = Feed::covered();
    feed.position("main", 1);
    feed.launch("main", 1, &kernel("k", 5, 10));
    feed.launch("main", 1, &RawOp { device: DEVICES[1], ..kernel("k", 5, 10) });
    for id in 10..10 + 2 * MAX_THREADS as u64 {
        feed.thread.id = id;
        feed.position("request", 2 * id);
        feed.position("", 2 * id + 1);
        feed.consumer.settle(2 * id);
    }
    assert!(size(&feed).0 <= MAX_THREADS);
    feed.thread.id = 1;
    feed.launch("main", 100_010, &kernel("k", 100_010, 100_020));
    check(&feed, &[("main", 100_000)]);

    feed.thread.id = 10;
    feed.launch("", 100_010, &RawOp { device: DEVICES[1], ..kernel("k", 100_010, 100_020) });
    let found = stalls(&feed.report(0));
    assert!(found["?"] > MAX_THREADS as u64 && found[""] > 60_000, "{found:?}");
}

#[test]
fn a_restart_remembers_where_each_thread_is() {
    let mut feed = Feed::covered();
    feed.position("old", 1);
    feed.launch("old", 1, &kernel("k", 5, 10));
    feed.position("train/load", 11);
    feed.consumer.restart(process(0), 20);
    feed.thread.id = 2;
    feed.launch("", 21, &kernel("k", 25, 30));
    feed.thread.id = 1;
    feed.position("train", 70);
    feed.launch("train", 75, &kernel("k", 80, 90));
    check(&feed, &[("train/load", 40), ("train", 10)]);
    assert_eq!(feed.report(0).devices[0].ordinal, Some(0));
}
