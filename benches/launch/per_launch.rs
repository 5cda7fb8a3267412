//! What one launch costs its thread. The subjects stay alive and take turns at short batches, so
//! that a busy machine slows all alike.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use fastrand::Rng;
use tracing_roctx::ActivityLayer;

use crate::goal::BesideLeast;
use crate::measure::{median_of, thread_cpu_ns};
use crate::subject::{self, Gpu, Setup};
use crate::{counter, goal};

const SUBJECTS: [&str; 8] = [
    "untraced",
    "stopped client",
    "switched off",
    "counting client",
    "ActivityLayer",
    "ActivityLayer, a span for each launch",
    "counting client, two streams in turn",
    "ActivityLayer, two streams in turn",
];
const WARM_UP_BATCHES: usize = 20;
const BATCHES: usize = 20;
/// A process is a few percent faster or slower for all its life, by where its memory happens to lie.
const PROCESSES: usize = 45;
const WARM_UP_LAUNCHES: u64 = 10;
const LAUNCHES: u64 = 500;

type Turn = [f64; SUBJECTS.len()];

/// Each subject's time in each turn, with one process for each.
fn take_turns(setup: &Setup, random: &mut Rng) -> Vec<Turn> {
    let mut children = SUBJECTS.map(|subject| {
        let mut command = setup.command(&[], subject);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap()).lines();
        (child, answers)
    });
    let mut order: [usize; SUBJECTS.len()] = std::array::from_fn(|at| at);
    let turn = |_| {
        // A subject is slowed by what the one before it left running.
        random.shuffle(&mut order);
        let mut times = Turn::default();
        for at in order {
            let (child, answers) = &mut children[at];
            writeln!(child.stdin.as_ref().unwrap()).unwrap();
            times[at] = answers.next().expect("a subject failed").unwrap().parse().unwrap();
        }
        times
    };
    let mut turns: Vec<Turn> = (0..WARM_UP_BATCHES + BATCHES).map(turn).collect();
    children.iter_mut().for_each(|(child, _)| assert!(child.wait().unwrap().success()));
    turns.split_off(WARM_UP_BATCHES)
}

pub fn measure(setup: &Setup) -> bool {
    let mut random = Rng::with_seed(1);
    let turns: Vec<Turn> = (0..PROCESSES).flat_map(|_| take_turns(setup, &mut random)).collect();
    let middle = |figure: &dyn Fn(Turn) -> f64| median_of(&turns, figure);
    let tracer = setup.tracer;
    println!("\nCPU time of a launch, {tracer}");
    for (at, subject) in SUBJECTS.iter().enumerate() {
        println!("{:8.0} ns  {subject}", middle(&|turn| turn[at]));
    }
    let on = format!("Launch, against a client that only counts: {tracer}");
    let when_off = format!("Launch with collection off, against untraced: {tracer}");
    let off = BesideLeast {
        ours: middle(&|[untraced, _, off, ..]| off / untraced),
        least: middle(&|[untraced, stopped, ..]| stopped / untraced),
        own_part: middle(&|[untraced, stopped, off, ..]| 1.0 + (off - stopped) / untraced),
    };
    goal::at_most(&on, middle(&|[_, _, _, counting, ours, ..]| ours / counting), 1.05, 1.1)
        & goal::at_most_if_in_reach(&when_off, off, 1.0, 1.1)
}

pub fn run(subject: &str) {
    let (client, pattern) = subject.split_once(", ").unwrap_or((subject, ""));
    let records: Box<dyn Fn() -> u64 + Sync> = match client {
        "untraced" => Box::new(|| 0),
        "stopped client" => counter::start(false),
        "counting client" => counter::start(true),
        _ => {
            let guard = subject::install(ActivityLayer::builder());
            guard.set_enabled(subject != "switched off");
            Box::new(move || guard.flush().delivered)
        }
    };
    let records_per_launch = u64::from(SUBJECTS[3..].contains(&subject));
    let gpu = Gpu::open();
    let second = (pattern == "two streams in turn").then(|| gpu.hip.stream());
    let streams = [gpu.stream, second.unwrap_or(gpu.stream)];
    let has_spans = pattern == "a span for each launch";
    let launch = |number: u64| {
        let _span = has_spans.then(|| tracing::info_span!("launch").entered());
        gpu.hip.launch(gpu.kernel, 1, streams[number as usize % 2]);
    };
    for (batch, _) in (1..).zip(std::io::stdin().lines()) {
        // The other subjects' turns have emptied the caches, so the first time is thrown away.
        let [_, ns] = [WARM_UP_LAUNCHES, LAUNCHES].map(|count| {
            let ns = tracing::info_span!("batch").in_scope(|| {
                let start = thread_cpu_ns();
                (0..count).for_each(launch);
                thread_cpu_ns() - start
            });
            second.into_iter().chain([gpu.stream]).for_each(|stream| gpu.hip.wait_for(stream));
            ns
        });
        let expected = batch * (WARM_UP_LAUNCHES + LAUNCHES) * records_per_launch;
        let wait_for_records = || {
            let has_all = (0..10_000).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                records() == expected
            });
            assert!(has_all, "{subject} has {} records of {expected}", records());
        };
        // A program leaves the joining to another thread. Done here, it would stir up HIP's heap.
        std::thread::scope(|scope| _ = scope.spawn(wait_for_records));
        println!("{}", ns as f64 / LAUNCHES as f64);
    }
}
