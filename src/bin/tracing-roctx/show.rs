//! `tracing-roctx show`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use tracing_roctx::activity::report::{Format, Reader};

use crate::input;
use crate::terminal::{self, Result, UntilClosed};

const EXAMPLES: &str = "\
Examples:
  tracing-roctx show 4242_results.db                  rocprofv3's database, JSON or CSV
  tracing-roctx show gpu-*.json                       The reports of all ranks as one
  tracing-roctx show out/ --span train_step/forward --all
  tracing-roctx show out/ --format markdown >> \"$GITHUB_STEP_SUMMARY\"
  tracing-roctx show out/ -o gpu.svg                  A flame graph
  tracing-roctx show out/ -o gpu.trace.json           A timeline for Perfetto";

/// Show the GPU time per span of saved reports or rocprofv3's files
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved report, a file that rocprofv3 wrote, or a folder of either. Several are merged. `-` is a saved report on stdin
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// table, markdown, json, csv, folded, svg or pprof; for rocprofv3's files also timeline
    #[arg(short, long)]
    format: Option<Format>,
    /// Write to this file. Without --format, its extension chooses the format
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only this span and those inside it, as train_step/forward
    #[arg(long, value_name = "PATH")]
    span: Option<String>,
    /// Show every table and every kernel, as a file always does
    #[arg(long)]
    all: bool,
}

pub fn run(Arguments { inputs, format, output, span, all }: Arguments) -> Result<ExitCode> {
    let output = output.filter(|path| path.as_os_str() != "-");
    let format = match (format, &output) {
        (Some(format), _) => format,
        (None, Some(path)) => Format::from_path(path)?,
        (None, None) => Format::Table,
    };
    if let Some(path) = &output {
        let file = path.canonicalize().ok();
        if file.is_some() && inputs.iter().any(|input| input.canonicalize().ok() == file) {
            return Err(format!("{} is an input, and would be overwritten", path.display()).into());
        }
    } else if format == Format::Pprof && std::io::stdout().is_terminal() {
        return Err("pprof is a binary format: write it to a file with -o gpu.pprof".into());
    }

    let report = if format == Format::Timeline {
        if span.is_some() {
            return Err("a timeline has all spans: leave out --span".into());
        }
        let reader = match &output {
            Some(path) => Reader::new().with_timeline(path),
            None => Reader::new().with_timeline_writer(UntilClosed(std::io::stdout())),
        };
        input::read_with(reader, &inputs)?
    } else {
        let report = input::read(&inputs, span.as_deref())?;
        match &output {
            Some(path) => report.save_as(path, format)?,
            None if all => terminal::write(|stdout| report.write(format, stdout))?,
            None => terminal::write(|stdout| report.write_summary(format, stdout))?,
        }
        report
    };
    // Otherwise they have just been shown.
    if output.is_some() || format != Format::Table || !std::io::stdout().is_terminal() {
        input::warn_of_missing_work(&report);
    }
    Ok(ExitCode::SUCCESS)
}
