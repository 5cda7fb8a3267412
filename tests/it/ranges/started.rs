//! Lifetime ranges and `roctx::start`, which end in any order and on any thread.

use tracing::info_span;
use tracing_roctx::{capture, exit_guard, roctx};

use crate::ranges::harness::*;

/// The starts and ends of all rows in order of time, as `+a +b -a -b`.
fn edges(trace: &Trace) -> String {
    let edges = trace.rows.iter().flat_map(|row| {
        [(row.start, format!("+{}", row.label)), (row.end, format!("-{}", row.label))]
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort();
    edges.into_iter().map(|(_, edge)| edge).collect::<Vec<_>>().join(" ")
}

fn lifetimes_end_out_of_order_and_on_another_thread(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_lifetime_ranges(true));
        let (a, b) = (info_span!("A"), info_span!("B"));
        drop(a);
        on_thread("other", || drop(b));
    }) else {
        return;
    };
    assert_eq!(edges(&trace), "+A +B -A -B");
}

fn started_ranges_cross_pushed_ones_and_outlive_their_thread(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        let outer = roctx::push("outer");
        let crossing = roctx::start("crossing");
        outer.pop();
        let orphan = on_thread("short-lived", || roctx::start("orphan"));
        let inner = roctx::push("inner");
        drop((crossing, orphan, inner));
    }) else {
        return;
    };
    assert_eq!(edges(&trace), "+outer +crossing -outer +orphan +inner -crossing -orphan -inner");
}

fn pauses_and_the_guard_cut_started_ranges(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        let guard = exit_guard();
        let (_around, ends_unseen) = (roctx::start("around"), roctx::start("short"));
        drop(capture::exclude());
        let pause = capture::exclude();
        drop((ends_unseen, pause));
        drop(guard);
    }) else {
        return;
    };
    let both = "+around +short -short -around";
    assert_eq!(edges(&trace), format!("{both} {both} +around -around"));
}

#[test]
fn started_ranges_stay_whole_around_a_pause_before_rocm_7() {
    let Some(trace) = Profile::new(Tool::OldStandIn).run(|| {
        let _around = roctx::start("around");
        drop(capture::exclude());
    }) else {
        return;
    };
    assert_eq!(edges(&trace), "+around -around");
    assert!(trace.log.contains(" start 1 around"), "{}", trace.log);
}

under_each_tool!(and_legacy
    lifetimes_end_out_of_order_and_on_another_thread,
    started_ranges_cross_pushed_ones_and_outlive_their_thread,
);

mod as_marks {
    use super::pauses_and_the_guard_cut_started_ranges;
    under_each_tool!(from_rocm_7 pauses_and_the_guard_cut_started_ranges);
}
