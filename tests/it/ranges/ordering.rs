//! Spans that do not behave like a stack.

use std::collections::HashSet;

use tracing::{Dispatch, Instrument, dispatcher, info, info_span};
use tracing_roctx::Recorder;
use tracing_roctx::roctx::Call;
use tracing_subscriber::prelude::*;

use crate::ranges::harness::*;
use crate::support::Child;

#[test]
fn an_exit_out_of_order_ends_its_own_range_and_keeps_those_above() {
    let run = || {
        let [a, b, c] = [info_span!("a", n = 1), info_span!("b", n = 2), info_span!("c", n = 3)];
        let (a, b, c) = (a.entered(), b.entered(), c.entered());
        drop(a);
        info!("K");
        drop((b, c));
    };
    assert_eq!(calls_of(|layer| layer, run), "+a +b +c - - - +b +c *K - - +c -");
    assert_eq!(
        calls_of(|layer| layer.with_fields(true), run),
        "+a{n=1} +b{n=2} +c{n=3} - - - +b{n=2} +c{n=3} *K - - +c{n=3} -"
    );
}

#[test]
fn every_entry_is_a_range() {
    let run = || {
        let (a, b) = (info_span!("a"), info_span!("b"));
        a.in_scope(|| b.in_scope(|| a.in_scope(|| ())));
        a.in_scope(|| ());
    };
    assert_eq!(calls_of(|layer| layer, run), "+a +b +a - - - +a -");
}

#[test]
fn a_panic_ends_its_ranges() {
    let run = || {
        let fail =
            || info_span!("a").in_scope(|| info_span!("b").in_scope(|| panic!("on purpose")));
        assert!(std::panic::catch_unwind(fail).is_err());
    };
    assert_eq!(calls_of(|layer| layer, run), "+a +b - -");
}

#[test]
fn a_forgotten_guards_range_ends_when_its_span_closes() {
    let run = || {
        let a = info_span!("a");
        a.in_scope(|| ());
        std::mem::forget(a.enter());
        let _b = info_span!(parent: None, "b").entered();
        drop(a);
    };
    assert_eq!(calls_of(|layer| layer, run), "+a - +a +b - - +b -");
}

#[test]
fn an_exit_on_another_thread_is_popped_by_the_thread_that_pushed() {
    let run = || {
        let span = info_span!("moved");
        let guard = span.enter();
        on_thread("other", move || drop(guard));
        info_span!("next").in_scope(|| ());
    };
    assert_eq!(calls_of(|layer| layer, run), "+moved - +next -");
}

#[test]
fn reused_ids_never_bring_an_old_label() {
    let (layer, recorder) = recorded();
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer));
    let _second = Dispatch::new(tracing_subscriber::registry());
    let make = |n: usize| if n.is_multiple_of(3) { info_span!("x") } else { info_span!("y") };
    let (send, receive) = std::sync::mpsc::sync_channel::<tracing::Span>(0);
    std::thread::scope(|scope| {
        scope.spawn(|| receive.into_iter().for_each(|span| span.in_scope(|| ())));
        dispatcher::with_default(&dispatch, move || {
            (0..20_000).for_each(|n| send.send(make(n)).unwrap())
        });
    });
    let expected = (0..20_000).map(|n| if n % 3 == 0 { "+x -" } else { "+y -" });
    assert!(spelled(&recorder.calls()) == expected.collect::<Vec<_>>().join(" "));
}

fn workers() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap()
}

#[test]
fn a_future_polled_across_workers_and_cancelled_is_balanced() {
    Child::new().run(|| {
        let recorder = Recorder::new();
        install(|layer| layer.with_recorder(recorder.clone()).with_lifetime_ranges(true));
        let runtime = workers();
        let mut future = Box::pin(std::future::pending::<()>().instrument(info_span!("task")));
        for _ in 0..200 {
            let poll = runtime.spawn(async move {
                let mut context = std::task::Context::from_waker(std::task::Waker::noop());
                assert!(future.as_mut().poll(&mut context).is_pending());
                (future,)
            });
            (future,) = runtime.block_on(poll).unwrap();
        }
        drop(future);

        recorder.calls_by_thread().iter().for_each(|calls| assert_eq!(assert_balanced(calls), 1));
        let calls = recorder.calls();
        let expected = format!("Start(1, \"task\") {}Stop(1)", "+task - ".repeat(201));
        assert_eq!(spelled(&calls), expected);
    });
}

#[test]
fn guards_held_over_await_keep_stacks_bounded() {
    Child::new().run(|| {
        let recorder = Recorder::new();
        install(|layer| layer.with_recorder(recorder.clone()));
        let runtime = workers();
        let task = || async {
            let mut threads = HashSet::new();
            for _ in 0..30 {
                // With no parent, as the registry's own idea of the current span goes stale.
                let span = info_span!(parent: None, "held");
                let _guard = span.enter();
                threads.insert(std::thread::current().id());
                tokio::time::sleep(std::time::Duration::from_micros(100)).await;
            }
            threads.len()
        };
        let tasks: Vec<_> = (0..100).map(|_| runtime.spawn(task())).collect();
        let moved =
            tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).filter(|&n| n > 1);
        assert!(moved.count() > 0, "no task changed thread");
        // Each worker catches up at its next call.
        let barrier = std::sync::Arc::new(std::sync::Barrier::new(4));
        let last = [(); 4].map(|()| barrier.clone()).map(|barrier| {
            runtime.spawn(async move {
                barrier.wait();
                info!("last");
            })
        });
        last.into_iter().for_each(|task| runtime.block_on(task).unwrap());

        for calls in recorder.calls_by_thread() {
            assert!(assert_balanced(&calls) <= 100);
            assert_eq!(calls.last(), Some(&Call::Mark("last".into())));
        }
    });
}
