//! `tracing-roctx run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use tracing_roctx::run::{Rocprofv3, Run};

use crate::terminal::{self, Progress, Result};

const EXAMPLES: &str = "\
Examples:
  tracing-roctx run -- ./app --steps 100
  tracing-roctx run -o gpu.json -o gpu.svg -o gpu.trace.json -- cargo run --release
  tracing-roctx run -- mpirun -n 4 ./app                    One report of all ranks
  tracing-roctx run --rocprof -- ./app                      AMD's files too, in rocprof/run-1
  tracing-roctx run --rocprof --rocprof-arg=--disable-signal-handlers -- ./server

The program needs ActivityLayer, or with --rocprof RoctxLayer. Signals are passed on to it, and
`run` ends with its exit code.";

/// Run a program, and show where its GPU time went
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Measure with AMD's rocprofv3, and keep its files too
    #[arg(long)]
    rocprof: bool,
    /// Where each run gets a new folder for rocprofv3's files [default: rocprof]
    #[arg(long, value_name = "FOLDER", requires = "rocprof")]
    rocprof_dir: Option<PathBuf>,
    /// One more word for rocprofv3's command line
    #[arg(long, value_name = "WORD", requires = "rocprof", allow_hyphen_values = true)]
    rocprof_arg: Vec<OsString>,
    /// Also save the report: .txt, .md, .json, .csv, .folded, .svg, .pprof, or .trace.json for a timeline
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Show every table and every kernel
    #[arg(long)]
    all: bool,
    /// The program to run
    program: PathBuf,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut run = Run::new(&arguments.program, arguments.arguments);
    // `-` is stdout, where the report goes in any case.
    for path in arguments.output.into_iter().filter(|path| path.as_os_str() != "-") {
        run = run.with_output(path);
    }
    if arguments.rocprof {
        let mut tool = Rocprofv3::find()?.with_arguments(arguments.rocprof_arg);
        if let Some(folder) = arguments.rocprof_dir {
            tool = tool.with_folder(folder);
        }
        run = run.with_rocprofv3(tool);
    }
    let mut progress = Progress::default();
    let finished = run.wait_with_progress(|file, done| progress.reading(file, done))?;
    drop(progress);
    if finished.status.code().is_none() {
        terminal::warn(format_args!(
            "{} ended with {}",
            arguments.program.display(),
            finished.status
        ));
    }
    let report = &finished.report;
    if !report.processes.is_empty() {
        let table = if arguments.all { format!("{report:#}") } else { report.to_string() };
        terminal::print(table).unwrap_or_else(terminal::error);
    }
    finished.problems.iter().for_each(terminal::warn);
    if let Some(folder) = &finished.rocprof_folder {
        terminal::note(format_args!("rocprofv3's files are in {}", folder.display()));
    }
    finished.exit()
}
