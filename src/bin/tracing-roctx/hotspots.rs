//! `tracing-roctx hotspots`

use std::path::PathBuf;
use std::process::ExitCode;

use tracing_roctx::thread_trace::Decoder;

use crate::terminal::{self, Progress, Result};

const EXAMPLES: &str = "\
Examples:
  rocprofv3 --att --kernel-trace --marker-trace --kernel-rename -f csv -d out -- ./app
  tracing-roctx hotspots out --top 3

It needs AMD's librocprof-trace-decoder.so: in ROCm, or named by ROCPROF_ATT_LIBRARY_PATH.
The exit code is 2 if a trace is refused, or if the summary is incomplete.";

/// List the slowest instructions of the kernels in a thread trace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The output folder of `rocprofv3 --att`, or one .att file
    input: PathBuf,
    /// How many instructions to list for each kernel
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

pub fn run(Arguments { input, top }: Arguments) -> Result<ExitCode> {
    let mut progress = Progress::default();
    let summary = Decoder::load()?.summarize_path_with_progress(input, |so_far| {
        progress.update(format_args!(
            "decoding trace {} of {}: {} of {} MB, {} instructions",
            so_far.files_done + 1,
            so_far.files,
            so_far.bytes_done / 1_000_000,
            so_far.bytes.div_ceil(1_000_000),
            so_far.instructions,
        ));
    })?;
    drop(progress);
    terminal::print(summary.table(top))?;
    Ok(ExitCode::from(if summary.is_complete() { 0 } else { terminal::BAD_INPUT }))
}
