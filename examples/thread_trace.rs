//! Prints where the kernels that `rocprofv3 --att` traced spent their cycles.
//!
//! `cargo run --release --features thread-trace --example thread_trace -- out`

use std::error::Error;
use std::ffi::OsString;
use std::io::{ErrorKind, Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tracing_roctx::thread_trace::{Decoder, Progress};

const USAGE: &str = "\
usage: thread_trace [--top N] PATH

  PATH     the output directory of `rocprofv3 --att`, or one .att file
  --top N  how many instructions to list for each kernel (10)

Exits with 0, with 1 on an error, or with 2 if the summary is incomplete.";

fn main() -> ExitCode {
    run(std::env::args_os().skip(1)).unwrap_or_else(|error| {
        let _ = writeln!(stderr(), "thread_trace: {error}");
        ExitCode::FAILURE
    })
}

pub(crate) fn run(
    mut arguments: impl Iterator<Item = OsString>,
) -> Result<ExitCode, Box<dyn Error>> {
    let (mut path, mut top) = (None, 10);
    while let Some(argument) = arguments.next() {
        match argument.to_str() {
            Some("-h" | "--help") => return print(USAGE).map(|()| ExitCode::SUCCESS),
            Some("--top") => {
                let count = arguments.next().and_then(|it| it.to_str()?.parse().ok());
                top = count.ok_or("--top needs a whole number")?;
            }
            word if path.is_some() || word.is_some_and(|word| word.starts_with('-')) => {
                return Err(format!("unexpected argument {argument:?}\n{USAGE}").into());
            }
            _ => path = Some(PathBuf::from(argument)),
        }
    }
    let path = path.ok_or(format!("no path given\n{USAGE}"))?;

    let mut last_shown = Instant::now();
    let summary = Decoder::load()?.summarize_path_with_progress(path, |progress| {
        if last_shown.elapsed() >= Duration::from_secs(1) {
            last_shown = Instant::now();
            show(progress);
        }
    })?;
    print(summary.table(top))?;
    Ok(ExitCode::from(if summary.is_complete() { 0 } else { 2 }))
}

fn show(Progress { files_done, files, bytes_done, bytes, instructions, .. }: Progress<'_>) {
    let _ = writeln!(
        stderr(),
        "decoding trace {} of {files}: {} of {} MB done, {instructions} instructions so far",
        files_done + 1,
        bytes_done / 1_000_000,
        bytes.div_ceil(1_000_000),
    );
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> Result<(), Box<dyn Error>> {
    match writeln!(stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
