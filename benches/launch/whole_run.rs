//! How long a program takes from its start to its finished report, beside rocprofv3.

use std::time::Instant;

use tracing_roctx::capture::Window;
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

use crate::measure::median;
use crate::subject::{self, Gpu, STEP_LAUNCHES, Setup};
use crate::{counter, goal};

const SUBJECTS: [&str; 6] =
    ["untraced", "stopped client", "sampled", "counting client", "ActivityLayer", "rocprofv3"];
const LAUNCHES: u64 = 300_000;
const SAMPLED_ONE_IN: u64 = 100;
const RUNS: usize = 5;

pub fn measure(setup: &Setup) -> bool {
    let rocprofv3 = subject::rocm().join("bin/rocprofv3");
    let under_rocprofv3 =
        [rocprofv3.to_str().unwrap(), "--kernel-trace", "--marker-trace", "-d", "out", "--"];
    let mut times = SUBJECTS.map(|_| Vec::new());
    for _ in 0..RUNS {
        for (&subject, times) in SUBJECTS.iter().zip(&mut times) {
            let wrapper = if subject == "rocprofv3" { &under_rocprofv3[..] } else { &[] };
            let start = Instant::now();
            let output = setup.command(wrapper, subject).output().unwrap();
            times.push(start.elapsed().as_secs_f64());
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        std::fs::remove_dir_all(setup.folder.path().join("out")).expect("rocprofv3's files");
    }
    let (medians, tracer) = (times.map(median), setup.tracer);
    let [untraced, _, sampled, _, ours, theirs] = medians;
    println!("\nTime of a run of {LAUNCHES} launches, {tracer}");
    SUBJECTS.iter().zip(medians).for_each(|(subject, s)| println!("{s:8.3} s  {subject}"));
    let added = format!("Time added to 300,000 launches, against rocprofv3: {tracer}");
    let when_sampled = format!("Run with 1 step in 100 sampled, against untraced: {tracer}");
    goal::at_most(&added, (ours - untraced) / (theirs - untraced), 0.1, 0.2)
        & goal::at_most(&when_sampled, sampled / untraced, 1.02, 1.1)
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
        "stopped client" => {
            let count = counter::start(false);
            work();
            assert_eq!(count(), 0);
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
