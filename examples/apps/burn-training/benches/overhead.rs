//! What a training step costs with `ActivityLayer` alone, and with the burn layer too.
//!
//! It fails if the layer adds over 5% to the instructions, which callgrind counts. CPU time is only
//! printed: cubecl's threads spin while they wait for each other, so it follows the machine's load.

#[path = "../src/training.rs"]
mod training;

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use burn::prelude::*;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use training::Trainer;

const LIMIT_PERCENT: f64 = 5.0;
/// The median leaves out the rounds that compile a kernel.
const ROUNDS: usize = 7;
const STEPS: u32 = 20;
const CHILD: &str = "BENCH_WITH_LAYER";
/// The two ends of cubecl's queue, which spin.
const SPINNING: [&str; 2] = ["DeviceClient::enqueue", "custom_channel::Server::start"];
/// callgrind counts an instruction for each byte of the buffers that a flush clears.
const CLEARING: &str = "__memset";
/// HSA polls the GPU, and the simulator stands for it.
const POLLING: [&str; 2] = ["libhsa-runtime", "libsimgpu"];

fn main() {
    if let Ok(has_layer) = std::env::var(CHILD) {
        return train_when_asked(has_layer == "true");
    }
    let (program, folder) = (std::env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    println!("A step            no layer      layer");
    let counts = [false, true].map(|has_layer| folder.path().join(has_layer.to_string()));
    take_turns(counts.each_ref().map(|file| {
        let mut callgrind = Command::new("valgrind");
        callgrind.args(["-q", "--tool=callgrind", "--fair-sched=yes", "--instr-atstart=no"]);
        callgrind.args(["--compress-strings=no", "--compress-pos=no", "--vgdb=no"]);
        callgrind.arg(format!("--callgrind-out-file={}", file.display())).arg(&program);
        callgrind
    }));
    let rounds = (1..=ROUNDS).map(|round| {
        counts.each_ref().map(|file| instructions(&file.with_extension(round.to_string())))
    });
    let percent = compare("instructions", &Vec::from_iter(rounds));
    compare("µs of CPU time", &take_turns([&program; 2].map(Command::new)));
    assert!(percent <= LIMIT_PERCENT, "the layer adds over {LIMIT_PERCENT}% of instructions");
}

/// Runs the first without the layer and the second with it. Returns each round's µs of CPU time.
fn take_turns([without, with]: [Command; 2]) -> Vec<[f64; 2]> {
    let mut children = [(without, "false"), (with, "true")].map(|(mut command, has_layer)| {
        let child = command.env(CHILD, has_layer).stdin(Stdio::piped()).stdout(Stdio::piped());
        child.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()))
    });
    let round = |child: &mut Child| {
        writeln!(child.stdin.as_mut().unwrap()).unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        line.expect("a child has ended").unwrap().parse().unwrap()
    };
    let rounds = (0..ROUNDS).map(|_| children.each_mut().map(round)).collect();
    children.iter_mut().for_each(|child| assert!(child.wait().unwrap().success()));
    rounds
}

/// Prints the medians for a step, and returns the percentage that the layer adds.
fn compare(name: &str, rounds: &[[f64; 2]]) -> f64 {
    let [without, with] = [0, 1].map(|side| {
        let mut values = Vec::from_iter(rounds.iter().map(|round| round[side]));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2] / f64::from(STEPS)
    });
    let percent = 100.0 * (with / without - 1.0);
    println!("{name:15} {without:10.0} {with:10.0} {percent:+6.1}%");
    percent
}

/// Of all threads in one of callgrind's dumps, but for those that are spent waiting.
fn instructions(dump: &Path) -> f64 {
    let text = std::fs::read_to_string(dump).unwrap();
    // Waiting that passed for work would hide the layer's share.
    for name in SPINNING {
        assert!(text.contains(name), "{name} did not run: has cubecl renamed it?");
    }
    let (mut object, mut function, mut all, mut work) = ("", "", 0, 0);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        match line.split_once('=') {
            Some(("ob", name)) => object = name,
            Some(("fn", name)) => function = name,
            // The next line repeats the cost of the function that is called.
            Some(("calls", _)) => _ = lines.next(),
            None if line.starts_with(char::is_numeric) => {
                let count: u64 = line.split(' ').nth(1).map_or(0, |it| it.parse().unwrap());
                let is_left_out = POLLING.iter().any(|it| object.contains(it))
                    || SPINNING.iter().chain([&CLEARING]).any(|it| function.contains(it));
                all += count;
                work += if is_left_out { 0 } else { count };
            }
            _ => {}
        }
    }
    assert!(text.lines().any(|line| line == format!("totals: {all}")), "{dump:?} is misread");
    work as f64
}

/// For each line on stdin, takes some steps and prints their µs of CPU time.
fn train_when_asked(has_layer: bool) {
    let (activity, guard) = ActivityLayer::new();
    let burn = has_layer.then(|| tracing_roctx_burn::layer([0]));
    tracing_subscriber::registry().with(activity).with(burn).init();
    let device = Device::rocm(0).autodiff();
    let mut trainer = Trainer::new(&device);
    tell_callgrind(Request::StartInstrumenting);
    for _ in std::io::stdin().lines() {
        let before = cpu_time();
        tell_callgrind(Request::Zero);
        (0..STEPS).for_each(|_| trainer.step());
        device.sync().unwrap();
        guard.flush();
        tell_callgrind(Request::Dump);
        println!("{}", (cpu_time() - before).as_micros());
    }
    let report = guard.report();
    assert!(report.total.kernels > 0, "{report}");
    assert_eq!(report.span("step/backward").is_some(), has_layer);
}

/// From `valgrind/callgrind.h`.
enum Request {
    Dump = 0x4354_0000,
    Zero = 0x4354_0001,
    StartInstrumenting = 0x4354_0004,
}

fn tell_callgrind(request: Request) {
    let words = [request as u64, 0, 0, 0, 0, 0];
    // SAFETY: the rotations add up to two whole turns, so only valgrind makes anything of them.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &words, inout("rdx") 0u64 => _, inout("rdi") 0u64 => _,
        );
    }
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
