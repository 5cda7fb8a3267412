//! GPU time by field value, and batches that share theirs among requests.

use tracing::dispatcher::with_default;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::*;

fn by_tenant() -> Builder {
    ActivityLayer::builder().with_group_by(["tenant"])
}

/// Each value's GPU time and kernels.
fn groups(guard: &Guard) -> BTreeMap<String, (u64, u64)> {
    let groups = guard.report().groups.into_iter();
    groups.map(|it| (it.value, (it.total.gpu_ns, it.total.kernels))).collect()
}

fn expect<const N: usize>(groups: [(&str, (u64, u64)); N]) -> BTreeMap<String, (u64, u64)> {
    groups.map(|(value, sums)| (value.into(), sums)).into()
}

fn batch_of(requests: &[Span]) -> Span {
    let batch = info_span!(parent: None, "batch");
    requests.iter().for_each(|request| _ = batch.follows_from(request));
    batch
}

fn shared_ns(witness: &Witness, span: Option<Id>) -> Option<u64> {
    let heard = witness.heard();
    let total = heard.totals.iter().find(|it| it.parent == span.as_ref().map(Id::into_u64))?;
    total.numbers.get("shared_ns").copied()
}

#[test]
fn work_counts_under_the_innermost_value_as_of_its_launch() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(by_tenant());
    with_default(&dispatch, || {
        info_span!("none").in_scope(|| run_for(1));
        let outer = info_span!("outer", tenant = "a").entered();
        run_for(2);
        info_span!("inner", tenant = %"b").in_scope(|| run_for(4));
        info_span!("never recorded", tenant = Empty).in_scope(|| run_for(8));
        outer.record("tenant", 7);
        run_for(16);
    });
    assert_eq!(groups(&guard), expect([("a", (10, 2)), ("b", (4, 1)), ("7", (16, 1))]));
}

#[test]
fn a_value_that_is_recorded_late_takes_the_work_before_it() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(by_tenant());
    with_default(&dispatch, || {
        let _outer = info_span!("server", tenant = "default").entered();
        let request = info_span!("request", tenant = Empty).entered();
        run_for(5);
        assert_eq!(groups(&guard), expect([("default", (5, 1))]));
        request.record("tenant", "a");
        run_for(6);
    });
    assert_eq!(groups(&guard), expect([("a", (11, 2))]));
}

#[test]
fn a_group_whose_work_is_missing_is_marked() {
    let _turn = turn();
    let (dispatch, guard, _) = subscriber(by_tenant());
    let id = with_default(&dispatch, || {
        info_span!("request", tenant = "b").in_scope(|| run_for(1));
        info_span!("request", tenant = "a").in_scope(|| (run_for(2), launch()).1)
    });
    let marks = || Vec::from_iter(guard.report().groups.iter().map(|it| it.total.incomplete));
    assert_eq!(marks(), [true, false]);
    finish([(id, 0, now_ns(), now_ns())]);
    assert_eq!(marks(), [false, false]);
}

#[test]
fn a_batch_is_shared_exactly_and_counted_once() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(by_tenant());
    let ids = with_default(&dispatch, || {
        let requests = ["a", "a", "b"].map(|tenant| info_span!("request", tenant));
        let batch = batch_of(&requests);
        batch.follows_from(&requests[0]);
        batch.in_scope(|| info_span!("layer").in_scope(|| (run_for(600), run_for(400))));
        batch_of(&requests[2..]).in_scope(|| run_for(50));
        requests.map(|request| request.id())
    });
    assert_eq!(groups(&guard), expect([("a", (667, 2)), ("b", (383, 3))]));
    assert_eq!(ids.map(|id| shared_ns(&witness, id)), [Some(333), Some(334), Some(383)]);
    assert_eq!(guard.report().total.gpu_ns, 1050);
    let heard = witness.heard();
    let mut requests = heard.totals.iter().filter(|total| total.path == "request");
    assert!(requests.all(|it| it.numbers["time_ns"] == 0 && it.numbers["incomplete"] == 0));
}

#[test]
fn weights_are_taken_at_the_link_and_a_late_request_gets_only_later_work() {
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(by_tenant().with_batch_weight("tokens"));
    let ids = with_default(&dispatch, || {
        let connection = info_span!("connection", tenant = "a");
        let first = info_span!(parent: &connection, "request", tokens = 30);
        let second = info_span!("request", tokens = 10.0, tenant = Empty);
        let batch = batch_of(std::slice::from_ref(&first)).entered();
        first.record("tokens", 1);
        run_for(7);
        batch.follows_from(&second);
        run_for(400);
        drop(batch);
        guard.flush();
        second.record("tenant", "b");
        [connection, first, second].map(|span| span.id())
    });
    assert_eq!(groups(&guard), expect([("a", (307, 2)), ("b", (100, 1))]));
    assert_eq!(ids.map(|id| shared_ns(&witness, id)), [Some(307), Some(307), Some(100)]);
    assert!(!guard.report().to_string().contains("shared equally"));
}

#[test]
fn a_missing_weight_is_said_and_missing_work_marks_the_requests() {
    let _turn = turn();
    let builder =
        ActivityLayer::builder().with_batch_weight("tokens").with_hold_limit(Duration::ZERO);
    let (dispatch, guard, witness) = subscriber(builder);
    with_default(&dispatch, || {
        let requests = [info_span!("request", tokens = 9), info_span!("request")];
        batch_of(&requests).in_scope(|| (run_for(10), launch()));
    });
    assert!(guard.report().notes.iter().any(|note| note.contains("shared equally")));
    let heard = witness.heard();
    let requests = heard.totals.iter().filter(|total| total.path == "request");
    let shares: Vec<_> =
        requests.map(|it| (it.numbers["shared_ns"], it.numbers["incomplete"])).collect();
    assert_eq!(shares, [(5, 1), (5, 1)]);
}

#[test]
fn spans_that_follow_for_other_reasons_still_close_and_get_no_total() {
    const CHAIN: usize = 40_000;
    let _turn = turn();
    let (dispatch, guard, witness) = subscriber(ActivityLayer::builder());
    with_default(&dispatch, || {
        let closed = info_span!("closed").id();
        let (outer, other) = (info_span!("outer"), info_span!("other"));
        outer
            .follows_from(closed)
            .follows_from(&outer)
            .follows_from(&info_span!(parent: &outer, "inner"));
        outer.follows_from(&other);
        other.follows_from(&outer);
        let mut last = info_span!("link");
        for _ in 1..CHAIN {
            last = batch_of(&[last]);
        }
        deliver(&guard);
        assert!(witness.heard().closed.len() > CHAIN / 2);
        info_span!("step").in_scope(run_kernel);
    });
    drop(guard);
    assert_eq!(witness.totals(), [("step".into(), false)]);
    assert_eq!(witness.heard().closed.len(), CHAIN + 5);
}
