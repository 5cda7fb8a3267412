//! `tracing-roctx doctor`
//!
//! Whatever loads AMD's libraries runs in a child process: a process can have only one tracer, and
//! a crash or a hang is then a finding.

use std::io::{Read, Seek};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tracing_roctx::hsa::{AgentKind, Runtime};
use tracing_roctx::run::Rocprofv3;
use tracing_roctx::{ActivityLayer, RoctxLayer, self_test};
use tracing_subscriber::prelude::*;

use crate::terminal::{self, BAD, DOUBTFUL, FAILED, GOOD, Result};

const EXAMPLES: &str = "\
Examples:
  tracing-roctx doctor
  ROCM_PATH=/opt/rocm tracing-roctx doctor --self-test
  HIP_VISIBLE_DEVICES=3 tracing-roctx doctor --self-test     Test another GPU than the first
  rocprofv3 --marker-trace -- tracing-roctx doctor           See what a profiled program finds

The self-test ends with 0 only if at least one tracer was tested, and none failed.";

/// The exit code of a child whose tracer, HIP or GPU is not there.
const NOT_AVAILABLE: u8 = 3;

/// Say what is installed here, and whether it measures right
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Run known work on the GPU with each tracer, and check the figures
    #[arg(long)]
    self_test: bool,
    /// How long each tracer's test may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    time_limit: u64,
    /// This is one of the child processes.
    #[arg(long, hide = true)]
    in_process: bool,
}

pub fn run(Arguments { self_test, time_limit, in_process }: Arguments) -> Result<ExitCode> {
    if in_process {
        return if self_test { test_in_process() } else { describe_in_process() };
    }
    let time_limit = Duration::from_secs(time_limit);
    let description = Child::run(None, time_limit)?;
    terminal::print(description.stdout.trim_end())?;
    let is_described = description.code() == Some(0);
    if !is_described {
        terminal::print(format_args!("{BAD}FAILED{BAD:#}: {}", description.how_it_failed()))?;
    }
    let is_well = (!self_test || test_each_tracer(time_limit)?) && is_described;
    Ok(ExitCode::from(if is_well { 0 } else { FAILED }))
}

/// Returns whether the self-test has passed.
fn test_each_tracer(time_limit: Duration) -> Result<bool> {
    let (mut passed, mut failed, mut reasons) = (Vec::new(), Vec::new(), Vec::new());
    for (backend, name) in [("sdk", "rocprofiler-sdk"), ("roctracer", "roctracer")] {
        let child = Child::run(Some(backend), time_limit)?;
        let mut details = child.stdout.trim_end().to_owned();
        let (style, result) = match child.code() {
            Some(0) => {
                passed.push(name);
                (GOOD, "passed")
            }
            Some(NOT_AVAILABLE) => {
                reasons.push(details.clone());
                (DOUBTFUL, "not run")
            }
            code => {
                failed.push(name);
                if code != Some(FAILED) {
                    details = format!("{details}\n{}", child.how_it_failed());
                }
                (BAD, "FAILED")
            }
        };
        let details = details.trim_start().replace('\n', "\n  ");
        terminal::print(format_args!(
            "\nSelf-test of {name}: {style}{result}{style:#}\n  {details}"
        ))?;
    }
    reasons.dedup();
    let verdict = match (&passed[..], &failed[..], &reasons[..]) {
        (_, [_, ..], _) => format!(
            "{BAD}FAILED{BAD:#} with {}. Please put all of this in a bug report.",
            failed.join(" and ")
        ),
        ([], _, [reason]) => format!("{BAD}NOT TESTED{BAD:#}: {reason}"),
        ([], ..) => format!("{BAD}NOT TESTED{BAD:#}: neither tracer can run here"),
        _ => format!("{GOOD}PASSED{GOOD:#} with {}", passed.join(" and ")),
    };
    terminal::print(format_args!("\nVerdict: {verdict}"))?;
    Ok(failed.is_empty() && !passed.is_empty())
}

fn describe_in_process() -> Result<ExitCode> {
    let (gpu, _guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(gpu).with(RoctxLayer::new()).init();
    // The span lets a profiler's trace show that ranges arrive.
    let _span = tracing::info_span!("doctor").entered();
    terminal::print(tracing_roctx::status())?;
    let line = |name: &str, value: &str| terminal::print(format_args!("  {name:<9} {value}"));
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    line("system:", format!("{arch} {os} {release}").trim_end())?;
    let rocprofv3 = Rocprofv3::find().map(|found| found.path().display().to_string());
    line("tool:", &rocprofv3.unwrap_or_else(|error| error.to_string()))?;
    match gpus() {
        Ok(gpus) if gpus.is_empty() => line("GPU:", "none")?,
        Ok(gpus) => gpus.iter().try_for_each(|gpu| line("GPU:", gpu))?,
        Err(error) => line("GPU:", &format!("none: {error}"))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn gpus() -> Result<Vec<String>> {
    let mut gpus = Vec::new();
    for gpu in Runtime::start()?.agents()?.iter().filter(|it| it.kind() == AgentKind::Gpu) {
        let ordinal = gpu.hip_ordinal()?.map(|ordinal| format!("HIP device {ordinal}"));
        let facts = [Some(gpu.name()?), gpu.product()?, gpu.pci_address()?, ordinal];
        gpus.push(Vec::from_iter(facts.into_iter().flatten()).join(", "));
    }
    Ok(gpus)
}

fn test_in_process() -> Result<ExitCode> {
    let (text, code) = match self_test::run() {
        Ok(outcome) => (outcome.to_string(), if outcome.passed() { 0 } else { FAILED }),
        Err(error) if error.is_unavailable() => (error.to_string(), NOT_AVAILABLE),
        Err(error) => (error.to_string(), FAILED),
    };
    terminal::print(text)?;
    Ok(ExitCode::from(code))
}

/// A child process that has ended.
struct Child {
    /// `None` if it was killed at its time limit.
    status: Option<ExitStatus>,
    stdout: String,
    stderr: String,
}

impl Child {
    /// Tests the tracer that `backend` names, or with none describes the machine.
    fn run(backend: Option<&str>, time_limit: Duration) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["doctor", "--in-process"]);
        // The user's reports must not be overwritten.
        command.env_remove("TRACING_ROCTX_REPORT");
        if let Some(backend) = backend {
            command.arg("--self-test").env("TRACING_ROCTX_BACKEND", backend);
            command.env_remove("TRACING_ROCTX_CAPTURE");
        }
        // Unlike a pipe, a file never makes the child wait.
        let new_file =
            || tempfile::tempfile().map_err(|error| format!("no temporary file: {error}"));
        let mut files = [new_file()?, new_file()?];
        command.stdin(Stdio::null()).stdout(files[0].try_clone()?).stderr(files[1].try_clone()?);
        let (mut child, started) = (command.spawn()?, Instant::now());
        while child.try_wait()?.is_none() && started.elapsed() < time_limit {
            std::thread::sleep(Duration::from_millis(10));
        }
        let status = child.try_wait()?;
        // It is not waited for, as a process that is stuck in the GPU's driver outlives SIGKILL.
        child.kill()?;
        let mut texts = [Vec::new(), Vec::new()];
        for (file, text) in files.iter_mut().zip(&mut texts) {
            file.rewind()?;
            file.read_to_end(text)?;
        }
        let [stdout, stderr] = texts.map(|text| String::from_utf8_lossy(&text).into_owned());
        Ok(Self { status, stdout, stderr })
    }

    fn code(&self) -> Option<u8> {
        self.status?.code()?.try_into().ok()
    }

    fn how_it_failed(&self) -> String {
        const MAX_LINES: usize = 20;
        let mut text = match self.status {
            Some(status) => format!("the process ended with {status}"),
            None => "the process hung, or needs a longer --time-limit".into(),
        };
        let lines = Vec::from_iter(self.stderr.lines());
        for line in &lines[lines.len().saturating_sub(MAX_LINES)..] {
            text += &format!("\nstderr:   {line}");
        }
        text
    }
}
