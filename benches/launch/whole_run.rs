//! How long a program takes from its start to its finished report, beside rocprofv3.

use std::time::Instant;

use fastrand::Rng;
use tracing_roctx::capture::Window;
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

use crate::goal::BesideLeast;
use crate::measure::median_of;
use crate::subject::{self, Gpu, STEP_LAUNCHES, Setup};
use crate::{counter, goal};

const LAUNCHES: u64 = 300_000;
const SAMPLED_ONE_IN: u64 = 100;
const WHOLE_RUNS: usize = 5;
/// These differ by less than one run does from the next.
const SAMPLED_RUNS: usize = 61;

pub fn measure(setup: &Setup) -> bool {
    let tracer = setup.tracer;
    let whole = ["untraced", "counting client", "ActivityLayer", "rocprofv3"];
    let turns = take_turns(setup, whole, WHOLE_RUNS);
    let part_of_theirs = |seconds: fn([f64; 4]) -> f64| {
        median_of(&turns, |turn @ [untraced, .., theirs]| seconds(turn) / (theirs - untraced))
    };
    let added = BesideLeast {
        ours: part_of_theirs(|[untraced, _, ours, _]| ours - untraced),
        least: part_of_theirs(|[untraced, counting, ..]| counting - untraced),
        own_part: part_of_theirs(|[_, counting, ours, _]| ours - counting),
    };
    let what = format!("Time added to 300,000 launches, against rocprofv3: {tracer}");
    let is_met = goal::at_most_if_in_reach(&what, added, 0.1, 0.2);

    let sampled = ["untraced", "sampling client", "sampled"];
    let turns = take_turns(setup, sampled, SAMPLED_RUNS);
    let sampled = BesideLeast {
        ours: median_of(&turns, |[untraced, _, ours]| ours / untraced),
        least: median_of(&turns, |[untraced, sampling, _]| sampling / untraced),
        own_part: median_of(&turns, |[untraced, sampling, ours]| {
            1.0 + (ours - sampling) / untraced
        }),
    };
    let what = format!("Run with 1 step in 100 sampled, against untraced: {tracer}");
    is_met & goal::at_most_if_in_reach(&what, sampled, 1.02, 1.1)
}

/// Each subject's seconds in each turn. Within a turn they run in a random order.
fn take_turns<const N: usize>(setup: &Setup, subjects: [&str; N], runs: usize) -> Vec<[f64; N]> {
    let (mut turns, mut random) = (vec![[0.0; N]; runs], Rng::with_seed(1));
    let mut order: [usize; N] = std::array::from_fn(|at| at);
    for turn in &mut turns {
        random.shuffle(&mut order);
        order.iter().for_each(|&at| turn[at] = time(setup, subjects[at]));
    }
    println!("\nTime of a run of {LAUNCHES} launches, {}", setup.tracer);
    for (at, subject) in subjects.iter().enumerate() {
        println!("{:8.3} s  {subject}", median_of(&turns, |turn| turn[at]));
    }
    turns
}

fn time(setup: &Setup, subject: &str) -> f64 {
    let rocprofv3 = subject::rocm().join("bin/rocprofv3");
    let under_rocprofv3 =
        [rocprofv3.to_str().unwrap(), "--kernel-trace", "--marker-trace", "-d", "out", "--"];
    let wrapper = if subject == "rocprofv3" { &under_rocprofv3[..] } else { &[] };
    let start = Instant::now();
    let output = setup.command(wrapper, subject).output().unwrap();
    let seconds = start.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    if !wrapper.is_empty() {
        std::fs::remove_dir_all(setup.folder.path().join("out")).expect("rocprofv3's files");
    }
    seconds
}

pub fn run(subject: &str) {
    let work = || {
        let gpu = Gpu::open();
        (0..LAUNCHES / STEP_LAUNCHES).for_each(|number| gpu.step(number));
    };
    let collect = |builder, expected| {
        let guard = subject::install(builder);
        work();
        let report = guard.report();
        assert_eq!(report.span("step").map(|it| it.total.kernels), Some(expected), "{report}");
        std::fs::write("report.txt", report.to_string()).unwrap();
    };
    match subject {
        "untraced" => work(),
        "sampling client" => {
            let (count, gpu) = (counter::start(false), Gpu::open());
            for number in 0..LAUNCHES / STEP_LAUNCHES {
                if number % SAMPLED_ONE_IN != 0 {
                    gpu.step(number);
                    continue;
                }
                let (expected, start) = (count() + STEP_LAUNCHES, Instant::now());
                counter::switch(true);
                gpu.step(number);
                // HIP reports to roctracer just after the wait, and a stop would lose that.
                while count() < expected {
                    assert!(start.elapsed().as_secs() < 10, "{} records of {expected}", count());
                    std::thread::yield_now();
                }
                counter::switch(false);
            }
        }
        "counting client" => {
            let count = counter::start(true);
            work();
            assert!(count() > LAUNCHES / 2);
        }
        "rocprofv3" => {
            let _guard = tracing_roctx::exit_guard();
            tracing_subscriber::registry().with(RoctxLayer::new()).init();
            assert!(tracing_roctx::status().is_active());
            work();
        }
        "sampled" => {
            let window = Window::new("step").every(SAMPLED_ONE_IN);
            collect(ActivityLayer::builder().with_capture(window), LAUNCHES / SAMPLED_ONE_IN);
        }
        _ => collect(ActivityLayer::builder(), LAUNCHES),
    }
}
