//! How fast records are joined and totalled on one core, and whether memory stays flat.
//! The tracer is played by hand, so nothing but our own work is measured.

#[path = "../../../goal.rs"]
mod goal;
#[path = "../../../measure.rs"]
mod measure;

use std::process::ExitCode;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Event, info_span};
use tracing_roctx::activity::synthetic::{self, finish, launch, now_ns};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry};

/// What the joining thread meets in one round at about 400,000 launches a second.
const ROUND: u64 = 4_000;
const SAMPLES: u64 = 200;
const ROUNDS_IN_SAMPLE: u64 = 12;
/// Growth that still counts as flat.
const SLACK_MIB: f64 = 8.0;

fn main() -> ExitCode {
    let is_met = match std::env::args().nth(1).as_deref() {
        Some("speed") => speed(),
        Some("spans") => soak_spans(),
        Some("launches") => soak_launches(false),
        Some("stalled") => soak_launches(true),
        _ => panic!("usage: pipeline speed|spans|launches|stalled"),
    };
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Launches a round's kernels three spans deep, and reports all but one in `answered`.
fn launch_round(per_span: u64, answered: u64) {
    let mut kernels = Vec::new();
    let _step = info_span!("step").entered();
    let _forward = info_span!("forward").entered();
    for _ in 0..ROUND / per_span {
        let _layer = info_span!("layer").entered();
        kernels.extend((0..per_span).map(|_| (launch(), now_ns())));
    }
    let ran = kernels.into_iter().filter(|(id, _)| id % answered != 0);
    finish(ran.map(|(id, at_ns)| (id, 0, at_ns + 1, at_ns + 10 + id % 20)));
}

fn speed() -> bool {
    let (layer, guard) = synthetic::build(ActivityLayer::builder());
    registry().with(layer).with(LevelFilter::INFO).init();
    let rates = [100, 10, 1].map(|per_span| {
        let round = || {
            launch_round(per_span, u64::MAX);
            let start = measure::thread_cpu_ns();
            synthetic::join();
            let ns = (measure::thread_cpu_ns() - start) as f64;
            // The spans close on another thread, and the next join takes them as occurrences.
            synthetic::wait_for_events(&guard);
            ns
        };
        // The idle gaps are worked out every few rounds, so a sample spans several.
        let sample = |_| (0..ROUNDS_IN_SAMPLE).map(|_| round()).sum::<f64>();
        let before_ns = measure::other_threads_cpu_ns();
        let ns = measure::median((0..SAMPLES).map(sample).collect());
        let rate = (ROUNDS_IN_SAMPLE * ROUND) as f64 / ns * 1e3;
        let spans = SAMPLES * ROUNDS_IN_SAMPLE * ROUND / per_span;
        let close_ns = (measure::other_threads_cpu_ns() - before_ns) as u64 / spans;
        println!("{per_span:3} kernels a span: {rate:.1} million records a second; {close_ns} ns to close a span");
        rate
    });
    assert_eq!(guard.stats().delivered, 3 * SAMPLES * ROUNDS_IN_SAMPLE * ROUND);
    goal::at_least("Million records joined a second, at one kernel per span", rates[2], 8.0, 5.0)
}

fn soak_spans() -> bool {
    let (layer, _guard) = synthetic::build(ActivityLayer::builder());
    registry().with(layer).with(RoctxLayer::new().with_fields(true)).init();
    assert!(tracing_roctx::status().is_active(), "{}", tracing_roctx::status());
    is_flat("spans", 50_000_000, 1_000_000, || {
        // A thread for each batch, so that what threads leave behind would show too.
        let batch = || {
            (0..500_000)
                .for_each(|n| info_span!("a", n).in_scope(|| drop(info_span!("b").entered())))
        };
        std::thread::spawn(batch).join().expect("the batch");
    })
}

fn soak_launches(is_stalled: bool) -> bool {
    struct Stalled;
    impl<S: tracing::Subscriber> Layer<S> for Stalled {
        fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
            std::thread::sleep(Duration::MAX);
        }
    }
    // At this pace the count of launches, not their age, is what would reach a limit.
    let builder = ActivityLayer::builder().with_hold_limit(Duration::from_millis(100));
    let (layer, guard) = synthetic::build(builder);
    registry().with(layer).with(is_stalled.then_some(Stalled)).init();
    let what = if is_stalled { "launches, 1% unanswered, subscriber stalled" } else { "launches" };
    let is_flat = is_flat(what, if is_stalled { 20_000_000 } else { 10_000_000 }, ROUND, || {
        launch_round(10, if is_stalled { 100 } else { u64::MAX });
        if is_stalled { synthetic::join() } else { _ = guard.flush() }
    });
    println!("  {:?}", guard.stats());
    is_flat
}

/// Prints resident memory after each tenth of the run, and judges its second half.
fn is_flat(what: &str, count: u64, per_step: u64, mut step: impl FnMut()) -> bool {
    let tenths = [(); 10].map(|()| {
        (0..count / per_step / 10).for_each(|_| step());
        measure::process_bytes("VmHWM") as f64 / measure::MIB
    });
    println!("{} million {what}: peak MiB after each tenth {tenths:.0?}", count / 1_000_000);
    tenths[9] - tenths[4] <= SLACK_MIB
}
