//! The examples' numbers are the simulator's. `cargo test` builds them, but `--test it` does not.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::support::gpu::{self, Source, Truth};

on_every_source!(the_server_logs_each_requests_gpu_time, the_training_loop_reports_its_gpu_time);

fn run_example(name: &str, source: Source) -> (String, Vec<Truth>) {
    let tests = std::env::current_exe().unwrap();
    let program = tests.parent().and_then(Path::parent).unwrap().join("examples").join(name);
    assert!(program.exists(), "run `cargo build --example {name}` first");
    let log = tempfile::NamedTempFile::new().unwrap();
    let simulator = gpu::simulator();
    let mut command = Command::new(&simulator[0]);
    command.args(&simulator[1..]).arg(program);
    command.env("SIMGPU_LOG", log.path()).env("NO_COLOR", "1").env("ROCM_PATH", source.install());
    command.env("TRACING_ROCTX_BACKEND", source.name());
    command.envs((!source.is_registered()).then(|| ("HSA_TOOLS_LIB", gpu::bridge())));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    (String::from_utf8(output.stdout).unwrap(), gpu::read_log(log.path()))
}

fn the_server_logs_each_requests_gpu_time(source: Source) {
    let (log, truth) = run_example("gpu_server", source);
    let number = |line: &str, key: &str| -> u64 {
        let rest = line.split_once(key).unwrap_or_else(|| panic!("no {key} in {line}")).1;
        rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    };
    let totals = log.lines().filter(|line| line.contains("gpu::total"));
    let mut logged: Vec<_> =
        totals.map(|line| (number(line, "tokens="), number(line, "gpu.time_ns="))).collect();
    logged.sort_unstable();

    // Every request has another number of tokens, and 100 work-items for each.
    let mut real = BTreeMap::new();
    truth.iter().for_each(|line| *real.entry(line.size / 100).or_insert(0) += line.duration_ns);
    assert_eq!(real.len(), 8);
    assert_eq!(logged, Vec::from_iter(real), "{log}");
}

fn the_training_loop_reports_its_gpu_time(source: Source) {
    let (report, truth) = run_example("gpu_time", source);
    let millis = truth.iter().map(|line| line.duration_ns).sum::<u64>() as f64 / 1e6;
    for part in ["train_step", "forward", "backward", "matmul", &format!("{millis:.1} ms")] {
        assert!(report.contains(part), "no {part} in\n{report}");
    }
}
