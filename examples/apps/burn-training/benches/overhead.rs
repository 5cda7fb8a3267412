//! The CPU time of a training step with `ActivityLayer` alone, and with the burn layer too.
//!
//! The two take turns, so that the load on the machine falls on both alike. It fails above 5%.

#[path = "../src/training.rs"]
mod training;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use burn::prelude::*;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use training::Trainer;

const ROUNDS: usize = 21;
const STEPS: u32 = 20;
const CHILD: &str = "BENCH_WITH_LAYER";

fn main() {
    if let Ok(has_layer) = std::env::var(CHILD) {
        return train_when_asked(has_layer == "true");
    }
    let mut children = [false, true].map(|has_layer| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(CHILD, has_layer.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.spawn().unwrap()
    });
    let mut round = || {
        let [without, with] = children.each_mut().map(|child| {
            writeln!(child.stdin.as_mut().unwrap()).unwrap();
            let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
            line.unwrap().unwrap().parse::<f64>().unwrap() / 1e3
        });
        println!("{without:8.0} µs a step without the layer, {with:8.0} µs with it");
        100.0 * (with / without - 1.0)
    };
    // This one compiles the last kernels.
    round();
    let mut percents = Vec::from_iter((0..ROUNDS).map(|_| round()));
    children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    percents.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| percents[quarter * ROUNDS / 4]);
    println!("median {median:+.1}%, quartiles {low:+.1}% and {high:+.1}%");
    assert!(median <= 5.0);
}

/// For each line on stdin, takes some steps and prints the ns of CPU time of one.
fn train_when_asked(has_layer: bool) {
    let (activity, guard) = ActivityLayer::new();
    let burn = has_layer.then(|| tracing_roctx_burn::layer([0]));
    tracing_subscriber::registry().with(activity).with(burn).init();
    let device = Device::rocm(0).autodiff();
    let mut trainer = Trainer::new(&device);
    for _ in std::io::stdin().lines() {
        let before = cpu_time();
        (0..STEPS).for_each(|_| trainer.step());
        device.sync().unwrap();
        guard.flush();
        println!("{}", ((cpu_time() - before) / STEPS).as_nanos());
    }
    let report = guard.report();
    assert!(report.total.kernels > 0, "{report}");
    assert_eq!(report.span("step/backward").is_some(), has_layer);
}

/// Of this thread, burn's and cubecl's, and those of tracing-roctx and the layer.
fn cpu_time() -> Duration {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let nanos = threads.filter_map(|thread| {
        let read = |file| std::fs::read_to_string(thread.path().join(file)).ok();
        let name = read("comm")?;
        let is_counted = ["DS", "gpu-", "burn-"].iter().any(|start| name.starts_with(start))
            || thread.file_name() == *std::process::id().to_string();
        read("schedstat").filter(|_| is_counted)?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanos.sum())
}
