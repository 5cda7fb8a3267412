//! `run`, on programs that measure themselves.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::Report;
use tracing_subscriber::prelude::*;

use super::program::{PROGRAM, assert_says, ends_with, program, refuses};
use crate::support::gpu::{Gpu, Sim, Source};

/// Three steps of 500 µs on the GPU.
pub fn train(gpu: Gpu) {
    for _ in 0..3 {
        let _step = info_span!("step").entered();
        info_span!("forward").in_scope(|| gpu.work(200));
        gpu.work(300);
        gpu.wait_for_device();
    }
}

/// A test that is run under `run` with these options, in `folder`.
fn under_run(folder: &tempfile::TempDir, options: &[&str]) -> Sim {
    let sim = Sim::new(Source::Roctracer.most_real());
    let sim = sim.under(["env", "-C", folder.path().to_str().unwrap(), &PROGRAM, "run"]);
    sim.under(options).under(["--"])
}

fn measured_training() {
    let (layer, _guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(layer).init();
    train(Gpu::open());
}

#[test]
fn it_shows_and_saves_the_report_and_ends_with_the_programs_code() {
    let out = tempfile::tempdir().unwrap();
    let options =
        ["-o", "new/gpu.json", "-o", "gpu.svg", "-o", "gpu.trace.json", "-o", "{rank}.txt"];
    let sim = under_run(&out, &options).env("TRACING_ROCTX_REPORT", "mine.json");
    let Some(run) = sim.run_unchecked(|| {
        measured_training();
        std::process::exit(7);
    }) else {
        return;
    };
    assert_eq!(run.status.code(), Some(7), "{}", run.stderr);
    assert_says(&run.stdout, &["step", "forward", "1.50 ms"]);
    assert_eq!(run.warnings(), [""; 0]);
    for name in ["new/gpu.json", "mine.json"] {
        let report = Report::load(out.path().join(name)).unwrap();
        assert_eq!(report.span("step/forward").unwrap().total.gpu_ns, 600_000);
        assert!(!report.total.incomplete);
    }
    for (name, part) in [("gpu.svg", "</svg>"), ("gpu.trace.json", "forward"), ("0.txt", "1.50 ms")]
    {
        assert_says(&std::fs::read_to_string(out.path().join(name)).unwrap(), &[part]);
    }
}

#[test]
fn the_processes_of_a_program_are_merged() {
    let out = tempfile::tempdir().unwrap();
    let sim = under_run(&out, &["-o", "gpu.json"]).under(["sh", "-c", r#""$@" && "$@""#, "sh"]);
    let Some(_) = sim.run(measured_training) else { return };
    let report = Report::load(out.path().join("gpu.json")).unwrap();
    assert_eq!(report.processes.len(), 2);
    assert_eq!(report.span("step").unwrap().total.gpu_ns, 3_000_000);
}

#[test]
fn each_rank_that_a_launcher_starts_it_in_gets_its_own_file() {
    let out = tempfile::tempdir().unwrap();
    let sim = under_run(&out, &["-o", "gpu.json"]).env("PMI_RANK", "3").env("PMI_SIZE", "4");
    let Some(_) = sim.run(measured_training) else { return };
    assert_eq!(Report::load(out.path().join("gpu.rank3.json")).unwrap().processes[0].rank, Some(3));
    assert!(!out.path().join("gpu.json").exists());
}

#[test]
fn the_report_of_a_killed_program_is_marked() {
    let out = tempfile::tempdir().unwrap();
    let sim = under_run(&out, &["-o", "gpu.json"]).env("TRACING_ROCTX_REPORT", "so-far.json");
    let Some(run) = sim.run_unchecked(|| {
        let (layer, _guard) = ActivityLayer::new();
        tracing_subscriber::registry().with(layer).init();
        train(Gpu::open());
        // This file is written after that of `run`.
        while !Report::load("so-far.json").is_ok_and(|it| it.total.gpu_ns == 1_500_000) {
            std::thread::sleep(Duration::from_millis(50));
        }
        // SAFETY: the call has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }) else {
        return;
    };
    assert_eq!(run.status.code(), Some(128 + libc::SIGKILL));
    assert_says(&run.stderr, &["ended with signal: 9"]);
    let report = Report::load(out.path().join("gpu.json")).unwrap();
    assert!(report.span("step").unwrap().total.incomplete);
    assert_says(&report.notes.join("\n"), &["A process was killed"]);
}

#[test]
fn a_program_with_no_layer_is_told_so_and_leaves_no_earlier_figures() {
    let out = tempfile::tempdir().unwrap();
    std::fs::write(out.path().join("gpu.trace.json"), "an earlier run").unwrap();
    let script = r#"printf '%s|' "$@" "$GREETING""#;
    let words =
        ["run", "-o", "gpu.json", "-o", "gpu.trace.json", "sh", "-c", script, "sh", "-o", "a b"];
    let run = ends_with(0, program(words).env("GREETING", "hello").current_dir(&out));
    assert_eq!(run.stdout, "-o|a b|hello|");
    assert_says(&run.stderr, &["sh wrote no report, so it has no ActivityLayer", "--rocprof"]);
    assert!(Report::load(out.path().join("gpu.json")).unwrap().not_measured.is_some());
    assert!(!out.path().join("gpu.trace.json").exists());
}

#[test]
fn what_cannot_work_is_refused_before_the_program_runs() {
    let out = tempfile::tempdir().unwrap();
    std::fs::write(out.path().join("app"), "").unwrap();
    for (words, why) in [
        (&["-o", "gpu.xlsx", "echo"][..], "gpu.xlsx"),
        (&["-o", "app/gpu.json", "echo"], "cannot write app/gpu.json"),
        (&["-o", ".", "echo"], "it is a folder"),
        (&["-o", "a:b.trace.json", "echo"], "a:b.trace.json"),
        (&["app"], "write ./app"),
        (&["./app"], "cannot run ./app: Permission denied"),
        (&["--rocprof-dir", "out", "echo"], "--rocprof"),
        (&[], "<PROGRAM>"),
    ] {
        refuses(program([&["run"], words].concat()).current_dir(&out), &[why]);
    }
}

/// Starts `run` on a script, and gives the process id that the script prints first.
fn start(mut command: Command, script: &str) -> (Child, i32) {
    command.args(["run", "--", "bash", "-c", script]).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut run, mut line) = (command.spawn().unwrap(), String::new());
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (run, line.trim().parse().unwrap())
}

fn send(signal: i32, run: &Child) {
    // SAFETY: the call has no preconditions, and the child has not been waited for.
    assert_eq!(unsafe { libc::kill(run.id() as i32, signal) }, 0);
}

/// The program with every signal's default action, whatever the tests were started with.
fn with_default_signals(options: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.arg("--default-signal").args(options).arg(&*PROGRAM);
    command
}

#[test]
fn signals_are_passed_on() {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
        let script =
            format!("trap 'exit 42' {signal}; echo $$; for i in {{1..3000}}; do sleep .02; done");
        let (mut run, _) = start(with_default_signals(&[]), &script);
        send(signal, &run);
        assert_eq!(run.wait().unwrap().code(), Some(42), "signal {signal}");
    }
}

#[test]
fn it_ends_by_the_signal_that_ended_the_program_and_keeps_ignored_ones_ignored() {
    let (mut run, _) =
        start(with_default_signals(&["--ignore-signal=HUP"]), "echo $$; exec sleep 60");
    send(libc::SIGHUP, &run);
    send(libc::SIGTERM, &run);
    assert_eq!(run.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn the_program_does_not_outlive_a_kill() {
    // A killed `run` cannot remove its temporary folder.
    let (mut command, folder) = (with_default_signals(&[]), tempfile::tempdir().unwrap());
    command.env("TMPDIR", folder.path());
    let (mut run, script) = start(command, "echo $$; exec sleep 60");
    run.kill().unwrap();
    run.wait().unwrap();
    let (started, state) = (Instant::now(), format!("/proc/{script}/status"));
    while std::fs::read_to_string(&state).is_ok_and(|it| !it.contains("zombie")) {
        assert!(started.elapsed() < Duration::from_secs(30), "the program still runs");
        std::thread::sleep(Duration::from_millis(10));
    }
}
