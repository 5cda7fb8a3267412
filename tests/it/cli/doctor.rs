//! `doctor`, and its self-test on honest and on faulty tracers.

use std::path::Path;

use super::program::{assert_says, ends_with, on_gpu, program};
use crate::support::gpu::{self, Source};

const SELF_TEST: [&str; 4] = ["doctor", "--self-test", "--time-limit", "600"];

fn has_driver() -> bool {
    ["/dev/kfd", "/dev/dxg"].iter().any(|it| Path::new(it).exists())
}

#[test]
fn it_names_the_tracer_and_the_gpus_and_leaves_reports_alone() {
    let report = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&report, "an earlier run").unwrap();
    let mut doctor = on_gpu(Source::Roctracer.most_real(), &["doctor"]);
    doctor.env("SIMGPU_COUNT", "2").env("TRACING_ROCTX_BACKEND", "roctracer");
    let run = ends_with(0, doctor.env("TRACING_ROCTX_REPORT", report.path()));
    assert_says(&run.stdout, &["GPU time: from roctracer", "gfx90a", "0000:02:00.0, HIP device 1"]);
    assert_eq!(std::fs::read_to_string(&report).unwrap(), "an earlier run");
}

#[test]
fn both_tracers_pass_whatever_is_set_for_the_users_program() {
    let mut doctor = on_gpu(Source::Sdk.most_real(), &SELF_TEST);
    let run = ends_with(0, doctor.env("TRACING_ROCTX_CAPTURE", "train_step:take=1"));
    let tracers = ["from rocprofiler-sdk", "from roctracer"];
    assert_says(&run.stdout, &tracers);
    assert_says(&run.stdout, &["Verdict: PASSED with rocprofiler-sdk and roctracer", "gfx90a"]);
    for check in ["kernels: GPU time", "copies: bytes", "graph: busy time", "burst: self_test_side"]
    {
        let rows = run.stdout.lines().filter(|line| line.contains(check) && line.ends_with(" ok"));
        assert_eq!(rows.count(), 2, "{check}:\n{}", run.stdout);
    }
    assert!(!run.stdout.contains('\x1b'), "colour in a pipe");
}

/// Asserts that both tracers fail over `fault`, each with a line that has all of `parts`.
fn assert_found(fault: &str, parts: &[&str]) {
    let run = ends_with(1, on_gpu(Source::Sdk, &SELF_TEST).env("STANDIN_SPOIL", fault));
    assert_says(&run.stdout, &["Verdict: FAILED with rocprofiler-sdk and roctracer"]);
    let lines = run.stdout.lines().filter(|line| parts.iter().all(|it| line.contains(it)));
    assert_eq!(lines.count(), 2, "{}", run.stdout);
}

#[test]
fn times_that_are_too_long_fail() {
    assert_found("doubled", &["kernels: GPU time", "WRONG"]);
}

#[test]
fn times_that_are_too_short_fail() {
    assert_found("halved", &["kernels: GPU time", "WRONG"]);
}

#[test]
fn times_of_another_clock_fail() {
    assert_found("late", &["kernels: ", "WRONG", "wait to start"]);
}

#[test]
fn impossible_times_fail() {
    assert_found("backwards", &["graph: lost or impossible records", "WRONG"]);
}

#[test]
fn a_crash_fails() {
    assert_found("crash", &["the process ended with", "SIGABRT"]);
}

#[test]
fn a_test_that_passes_its_time_limit_fails() {
    // With the SDK, a flush waits 2 s for records that never come.
    let mut doctor = on_gpu(Source::Sdk, &["doctor", "--self-test", "--time-limit", "1"]);
    let run = ends_with(1, doctor.env("STANDIN_SPOIL", "withheld"));
    assert_says(
        &run.stdout,
        &["sdk: FAILED\n  the process hung", "Verdict: FAILED with rocprofiler-sdk and roctracer"],
    );
}

#[test]
fn a_tracer_that_is_not_installed_is_no_failure() {
    let mut doctor = on_gpu(Source::Roctracer, &SELF_TEST);
    doctor.env("ROCM_PATH", gpu::install_with(&[gpu::stand_in_roctracer()]));
    let run = ends_with(0, doctor.env_remove("HSA_TOOLS_LIB"));
    let missing = "rocprofiler-sdk: not run\n  rocprofiler-sdk is not installed";
    assert_says(&run.stdout, &[missing, "Verdict: PASSED with roctracer\n"]);
}

#[test]
fn without_a_gpu_it_says_so_and_does_not_pass() {
    let mut hidden = on_gpu(Source::Roctracer, &SELF_TEST);
    let run = ends_with(1, hidden.env("HIP_VISIBLE_DEVICES", "7"));
    assert_says(&run.stdout, &["HIP finds no GPU", "Verdict: NOT TESTED"]);
    if !has_driver() {
        let why = "there is no AMD GPU driver (no /dev/kfd)";
        assert_says(&ends_with(0, &mut program(["doctor"])).stdout, &[why]);
        let verdict = format!("Verdict: NOT TESTED: {why}");
        assert_says(&ends_with(1, &mut program(SELF_TEST)).stdout, &[&verdict]);
    }
}
