//! The programs of `examples/slow_steps`, each in a process of its own.
//!
//! With `TEST_REPEATS=20`, each must give its findings in 20 of 20 runs.

#[path = "../../../examples/slow_steps/programs.rs"]
#[allow(dead_code, reason = "only the example lists the programs")]
mod programs;

use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::Report;
use tracing_subscriber::prelude::*;

use self::programs::{Gpu, KERNELS, Program};
use crate::support::gpu::{Sim, Source, has_real_hip, hip, repeats, scratch, write_whole};

/// The report of one run. The child gets `None`.
fn run(source: Source, program: Program, rank: u32, slowdown: u32) -> Option<Report> {
    let sim = Sim::case(source, (program, rank)).env("RANK", rank.to_string());
    let sim = sim.env("TEST_SLOWDOWN", slowdown.to_string());
    let run = sim.run(|| {
        let (layer, guard) = ActivityLayer::new();
        tracing_subscriber::registry().with(layer).init();
        let hip = hip::Hip::open();
        // Compiling takes a second, so the children share the result.
        let cache = scratch("kernels", (KERNELS, has_real_hip()));
        let code = std::fs::read(&cache).unwrap_or_else(|_| {
            let code = hip.compile(KERNELS);
            write_whole(&cache, &code);
            code
        });
        program.run(Gpu::new(hip, code, std::env::var("TEST_SLOWDOWN").unwrap().parse().unwrap()));
        guard.flush_timeout(std::time::Duration::from_secs(60));
        println!("report: {}", guard.report().to_json());
    })?;
    let json = run.stdout.lines().find_map(|line| line.strip_prefix("report: ")).unwrap();
    Some(Report::from_json(json).unwrap())
}

/// One run of all ranks.
fn merged(source: Source, program: Program, slowdown: u32) -> Option<Report> {
    let ranks = 0..if program == Program::Straggler { 2 } else { 1 };
    let reports = Vec::from_iter(ranks.map(|rank| run(source, program, rank, slowdown)));
    let mut report = Report::default();
    for rank in reports {
        report.merge(&rank?).unwrap();
    }
    // A report that lacks the evidence has no findings either.
    let is_whole = !report.total.incomplete && report.total.kernels >= 12;
    let has_calls = report.total.blocking_calls >= Some(12);
    assert!(is_whole && has_calls && report.unattributed.stalled_ns.is_some(), "{report:#}");
    Some(report)
}

/// `expected` is the first finding's kind and span, or `None` for no finding at all.
fn check(source: Source, program: Program, expected: Option<(&str, &str)>) {
    // On a machine that starves the program, the GPU does wait for the CPU. Longer steps outweigh
    // that. Runs that are counted get no second try.
    let slowdowns: &[u32] = if repeats(0) == 0 { &[1, 4, 12] } else { &[1] };
    let (mut wrong, mut alone) = (Vec::new(), 0);
    for _ in 0..repeats(1) {
        for (tried, &slowdown) in (1..).zip(slowdowns) {
            let Some(report) = merged(source, program, slowdown) else { return };
            if report.findings.first().map(|it| (it.kind.as_str(), &*it.span)) == expected {
                alone += usize::from(report.findings.len() <= 1);
                break;
            }
            wrong.extend((tried == slowdowns.len()).then(|| format!("{report:#}")));
        }
    }
    let (runs, right) = (repeats(1), repeats(1) - wrong.len());
    println!(
        "{program:?} on {source:?}: right in {right} of {runs}, {alone} with no other finding"
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

macro_rules! cases {
    ($($test:ident: $program:ident => $expected:expr,)+) => {
        $(fn $test(source: Source) {
            check(source, Program::$program, $expected);
        })+
        on_every_source!($($test),+);
    };
}

cases! {
    a_slow_loader: Loader => Some(("host_bound", "train_step/load_batch")),
    a_hidden_wait: Sync => Some(("blocking_call", "train_step/forward")),
    a_free_in_the_loop: Free => Some(("allocation_in_loop", "train_step/forward")),
    tiny_kernels: TinyKernels => Some(("launch_bound", "train_step/normalize")),
    one_slow_step: Outlier => Some(("outlier", "train_step/backward")),
    a_leak: Leak => Some(("leak", "train_step/forward")),
    a_pageable_batch: Pageable => Some(("pageable_copy", "train_step/upload")),
    an_exposed_all_reduce: AllReduce => Some(("exposed_communication", "train_step/all_reduce")),
    a_slow_rank: Straggler => Some(("straggler", "train_step/backward")),
    a_healthy_training_loop: Training => None,
    a_healthy_pipelined_loader: Pipelined => None,
    a_healthy_server: Server => None,
}
