//! Seeded random HIP programs, whose every figure is checked against the simulator's log.
//!
//! `TEST_SEEDS=0..500` or `TEST_SEEDS=17` chooses the seeds. With `TEST_SHORTEN=1`, a program that
//! fails is printed, without the steps that it fails without too.

mod check;
mod machine;
mod program;
mod run;

use std::ops::Range;
use std::time::Duration;

use crate::support::gpu::{Sim, Source};
use check::{Counts, check};
use program::{DEVICES, Program};
use run::run;

/// Starting HIP takes longer than a program does.
const SEEDS_PER_PROCESS: usize = 10;

on_every_source!(every_total_agrees_with_the_log);

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("TEST_SEEDS") else { return 0..20 };
    let number = |text: &str| text.trim().parse().expect("TEST_SEEDS is like 17 or 0..500");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

fn every_total_agrees_with_the_log(source: Source) {
    let (mut failures, mut sums) = (Vec::new(), [0; 2]);
    for seeds in Vec::from_iter(seeds()).chunks(SEEDS_PER_PROCESS) {
        let sim = Sim::case(source, seeds).gpus(DEVICES as u32).timeout(Duration::from_secs(240));
        let Some(run) = sim.run_unchecked(|| run_seeds(seeds, source)) else { continue };
        print!("{}{}", run.stdout, run.stderr);
        let counts = run.stdout.lines().find_map(|line| line.strip_prefix("ambiguous: "));
        let counts = counts
            .into_iter()
            .flat_map(|line| line.split(" of ").map(|it| it.parse::<u64>().unwrap()));
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        if !run.status.success() {
            failures.push(format!("seeds {seeds:?}: {}", run.status));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    let [ambiguous, all] = sums;
    assert!(
        ambiguous == 0 || ambiguous * 100 < all,
        "{ambiguous} of {all} operations lost their span"
    );
}

fn run_seeds(seeds: &[u64], source: Source) {
    let (mut counts, mut failed) = (Counts::default(), Vec::new());
    for &seed in seeds {
        // Should the process die, this line tells in which seed.
        println!("seed {seed}");
        let program = Program::from_seed(seed);
        if let Err(fault) = check(&run(&program), source.is_sdk(), &mut counts) {
            eprintln!("seed {seed} fails: {fault}");
            if std::env::var_os("TEST_SHORTEN").is_some() {
                let (program, fault) = shorten(program, fault, source);
                eprintln!("  shortened to {program:?}\n  which fails: {fault}");
            }
            failed.push(seed);
        }
    }
    println!("{counts:?}\nambiguous: {} of {}", counts.ambiguous, counts.operations);
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn shorten(mut program: Program, mut fault: String, source: Source) -> (Program, String) {
    let mut nth = 0;
    while let Some(shorter) = program.without_step(nth) {
        match check(&run(&shorter), source.is_sdk(), &mut Counts::default()) {
            Err(its_fault) => (program, fault) = (shorter, its_fault),
            Ok(()) => nth += 1,
        }
    }
    (program, fault)
}
