//! Measures subscribers side by side: callgrind instructions, allocations and time per operation.
//!
//! A global subscriber is for life, so the program runs itself once per subject and workload.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashMap;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use tracing::{Span, info, info_span};
use tracing_roctx::capture::{Capture, Window};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry};

use crate::goal;

const WARM_UP: u64 = 20_000;
const BATCH: u64 = 4_000;
const WORKLOADS: [&str; 6] = ["span", "3 fields", "re-enter", "event", "8 threads", "depth 32"];

/// What a subject's process needs around it.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Bare,
    /// A roctx library whose calls do nothing.
    Roctx,
    SimulatedGpu,
}

pub struct Subject {
    pub name: &'static str,
    pub setting: Setting,
    pub install: fn(),
}

/// Our instructions in a workload, as a multiple of another subject's.
pub struct Goal {
    pub ours: &'static str,
    pub workload: &'static str,
    pub beside: &'static str,
    pub target: f64,
    pub limit: f64,
}

#[derive(Clone, Copy)]
struct Cost {
    instructions: f64,
    allocations: f64,
    ns: f64,
}

pub fn install(layer: impl Layer<Registry> + Send + Sync) {
    tracing_subscriber::registry().with(layer).init();
}

fn install_active(layer: RoctxLayer) {
    assert!(tracing_roctx::status().is_active(), "{}", tracing_roctx::status());
    install(layer);
}

fn install_activity(capture: Capture) {
    let (layer, guard) = ActivityLayer::builder().with_capture(capture).build();
    std::mem::forget(guard);
    install(layer);
    assert!(!info_span!("probe").is_disabled(), "{}", tracing_roctx::status());
    // As a launch does, this makes the thread one whose spans may explain the GPU's idle time.
    drop(info_span!("probe").in_scope(tracing_roctx::activity::Context::current));
}

pub fn our_subjects() -> Vec<Subject> {
    struct Empty;
    impl Layer<Registry> for Empty {}
    let subjects: [(_, _, fn()); 7] = [
        ("no subscriber", Setting::Bare, || ()),
        ("idle", Setting::Bare, || install(RoctxLayer::new())),
        ("empty layer", Setting::Bare, || install(Empty)),
        ("RoctxLayer", Setting::Roctx, || install_active(RoctxLayer::new())),
        ("with fields", Setting::Roctx, || install_active(RoctxLayer::new().with_fields(true))),
        ("ActivityLayer", Setting::SimulatedGpu, || install_activity(Capture::All)),
        ("between windows", Setting::SimulatedGpu, || {
            install_activity(Window::new("probe").into())
        }),
    ];
    subjects.map(|(name, setting, install)| Subject { name, setting, install }).into()
}

pub fn our_goals() -> Vec<Goal> {
    let beside_empty = [
        ("RoctxLayer", "span", 1.12, 1.15),
        ("RoctxLayer", "8 threads", 1.12, 1.15),
        ("RoctxLayer", "depth 32", 1.12, 1.15),
        ("RoctxLayer", "re-enter", 1.5, 1.6),
        ("ActivityLayer", "span", 1.15, 1.25),
        ("ActivityLayer", "8 threads", 1.15, 1.25),
        ("ActivityLayer", "depth 32", 1.15, 1.25),
    ];
    let active = beside_empty.map(|(ours, workload, target, limit)| Goal {
        ours,
        workload,
        beside: "empty layer",
        target,
        limit,
    });
    let idle = ["span", "3 fields", "re-enter", "event"].map(|workload| Goal {
        ours: "idle",
        workload,
        beside: "no subscriber",
        target: 1.0,
        limit: 1.0,
    });
    active.into_iter().chain(idle).collect()
}

/// Prints the table, and fails if a limit is passed. Arguments pick subjects by name.
pub fn main(repository: &Path, subjects: &[Subject], goals: &[Goal]) -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [flag, subject, workload, batches] = &arguments[..]
        && flag == "--child"
    {
        (subjects.iter().find(|it| it.name == subject).expect("a subject").install)();
        child(workload, batches.parse().expect("a count"));
        return ExitCode::SUCCESS;
    }
    let scratch = std::env::current_exe().expect("our own path").with_file_name("overhead-files");
    std::fs::create_dir_all(&scratch).expect("a scratch folder");
    let runner = Runner::new(repository, scratch);

    println!("instructions / allocations / ns per operation\n\n| | {} |", WORKLOADS.join(" | "));
    println!("|---{}|", "|---".repeat(WORKLOADS.len()));
    let mut costs = HashMap::new();
    for subject in
        subjects.iter().filter(|it| arguments.is_empty() || arguments.contains(&it.name.into()))
    {
        print!("| {} |", subject.name);
        for workload in WORKLOADS {
            let cost = runner.measure(subject, workload);
            print!(" {:.0} / {:.0} / {:.0} |", cost.instructions, cost.allocations.ceil(), cost.ns);
            costs.insert((subject.name, workload), cost);
        }
        println!();
    }
    println!("\n{}", goal::HEADER);
    let mut code = ExitCode::SUCCESS;
    for &Goal { ours, workload, beside, target, limit } in goals {
        let (Some(cost), Some(other)) =
            (costs.get(&(ours, workload)), costs.get(&(beside, workload)))
        else {
            continue;
        };
        let ratio = cost.instructions.round() / other.instructions.round();
        let what = format!("Instructions, {workload}: {ours} against {beside}");
        let allocations = format!("Allocations, {workload}: {ours}");
        if !goal::at_most(&what, ratio, target, limit)
            | (cost.allocations > 0.0 && !goal::at_most(&allocations, cost.allocations, 0.0, 0.0))
        {
            code = ExitCode::FAILURE;
        }
    }
    println!("\nProfiles for callgrind_annotate: {}", runner.scratch.display());
    code
}

struct Runner {
    simulator: PathBuf,
    roctx: PathBuf,
    scratch: PathBuf,
}

impl Runner {
    fn new(repository: &Path, scratch: PathBuf) -> Self {
        let roctx = scratch.join("librocprofiler-sdk-roctx.so.1");
        let mut compile = Command::new("cc");
        compile.args(["-shared", "-fPIC", "-O2", "-o"]).arg(&roctx);
        output_of(compile.arg(repository.join("benches/overhead/silent_roctx.c")));
        Self { simulator: repository.join("tests/simgpu/run"), roctx, scratch }
    }

    fn measure(&self, subject: &Subject, workload: &str) -> Cost {
        let run = |wrapper: &[&str], batches: &str| {
            let is_simulated = subject.setting == Setting::SimulatedGpu;
            let mut command =
                Command::new(if is_simulated { &self.simulator } else { Path::new("env") });
            command.args(wrapper).arg(std::env::current_exe().expect("our own path"));
            if subject.setting == Setting::Roctx {
                command.env("TRACING_ROCTX_LIB", &self.roctx);
            }
            output_of(command.args(["--child", subject.name, workload, batches]))
        };
        let profile = self.scratch.join(format!("{}-{workload}", subject.name).replace(' ', "_"));
        let to_profile = format!("--callgrind-out-file={}", profile.display());
        let only_measured = "--toggle-collect=*harness::measured*";
        run(
            &["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes", only_measured, &to_profile],
            "1",
        );
        let profile = std::fs::read_to_string(profile).expect("callgrind's output");
        let total =
            profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
        let instructions = total.filter(|&total| total > 0.0).expect("a count") / BATCH as f64;

        let native = run(&[], "100");
        let [allocations, ns] = [0, 1].map(|at| {
            native.split_whitespace().nth(at).and_then(|it| it.parse().ok()).expect("two figures")
        });
        Cost { instructions, allocations, ns }
    }
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Prints allocations per operation, and the time of the best batch.
fn child(workload: &str, batches: u64) {
    let (body, threads, depth): (fn(&Span, u64), u32, usize) = match workload {
        "span" => (span, 1, 0),
        "3 fields" => (three_fields, 1, 0),
        "re-enter" => (|span, _| drop(span.enter()), 1, 0),
        "event" => (|_, n| info!(n, "step done"), 1, 0),
        "8 threads" => (span, 8, 0),
        _ => (span, 1, 32),
    };
    for _ in 1..threads {
        std::thread::spawn(|| {
            loop {
                (0..100).for_each(|n| span(&Span::none(), n));
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
    }
    let _outer: Vec<_> = (0..depth).map(|_| info_span!("outer").entered()).collect();
    let long_lived = info_span!("long-lived");
    (0..WARM_UP).for_each(|n| body(&long_lived, n));
    let before = ALLOCATIONS.get();
    let best = (0..batches).map(|_| {
        let start = Instant::now();
        measured(black_box(body), &long_lived);
        start.elapsed()
    });
    let ns = best.min().unwrap_or_default().as_nanos() as f64 / BATCH as f64;
    println!("{} {ns}", (ALLOCATIONS.get() - before) as f64 / (batches * BATCH) as f64);
    // Some peers take long to wind down.
    std::process::exit(0);
}

#[inline(never)]
fn measured(body: fn(&Span, u64), long_lived: &Span) {
    (0..BATCH).for_each(|n| body(long_lived, n));
}

fn span(_: &Span, _: u64) {
    let _entered = info_span!("forward").entered();
}

fn three_fields(_: &Span, n: u64) {
    let _entered = info_span!("forward", n, model = "bert-base", rate = black_box(0.125)).entered();
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every request is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
