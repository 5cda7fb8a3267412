//! `tracing-roctx diff`

use std::path::PathBuf;
use std::process::ExitCode;

use tracing_roctx::activity::report::{Diff, Format, Verdict};

use crate::input;
use crate::terminal::{self, BAD_INPUT, FAILED, Result};

const EXAMPLES: &str = "\
Examples:
  tracing-roctx diff old.json new.json
  tracing-roctx diff main/ branch/ --fail-above 5% --format markdown > comment.md

With --fail-above, the exit code is 1 if a span is slower by more than that and by more than the
noise, and 2 if the data is incomplete or was not measured.";

/// Compare each span's GPU time per occurrence in two runs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A saved report, a file that rocprofv3 wrote, or a folder of either
    old: PathBuf,
    /// The same, of the run to judge
    new: PathBuf,
    /// Fail if a span has become slower by more than this, as 5%
    #[arg(long, value_name = "PERCENT", value_parser = percent, allow_hyphen_values = true)]
    fail_above: Option<f64>,
    /// table, markdown or json
    #[arg(short, long, value_parser = diff_format, default_value = "table")]
    format: Format,
    /// Only this span and those inside it, as train_step/forward
    #[arg(long, value_name = "PATH")]
    span: Option<String>,
    /// Show every span and every kernel
    #[arg(long)]
    all: bool,
}

fn percent(text: &str) -> std::result::Result<f64, String> {
    let (text, example) = (text.trim(), "write a percentage such as 5% or 2.5%");
    let number: f64 = text.trim_end_matches('%').trim_end().parse().map_err(|_| example)?;
    if !number.is_finite() || number < 0.0 {
        Err(example.into())
    } else if !text.ends_with('%') && number > 0.0 && number < 1.0 {
        Err(format!("it could mean {number}% or {}%: add the % sign", (number * 1e8).round() / 1e6))
    } else {
        Ok(number)
    }
}

fn diff_format(text: &str) -> std::result::Result<Format, &'static str> {
    let is_known = |it: &Format| matches!(it, Format::Table | Format::Markdown | Format::Json);
    text.parse().ok().filter(is_known).ok_or("use table, markdown or json")
}

pub fn run(Arguments { old, new, fail_above, format, span, all }: Arguments) -> Result<ExitCode> {
    let old = input::read(&[old], span.as_deref())?;
    let new = input::read(&[new], span.as_deref())?;
    let mut diff = Diff::new(&old, &new);
    if let Some(percent) = fail_above {
        diff = diff.with_threshold(percent)?;
    }
    terminal::write(
        |out| if all { diff.write(format, out) } else { diff.write_summary(format, out) },
    )?;
    // The reason for the exit code is on stderr too, as stdout often goes to a file.
    Ok(match diff.verdict {
        None | Some(Verdict::Passed) => ExitCode::SUCCESS,
        Some(Verdict::Regressed) => {
            terminal::error("GPU time has grown by more than --fail-above allows");
            ExitCode::from(FAILED)
        }
        Some(_) => {
            let problems = terminal::printable(&diff.problems.join(" "));
            terminal::error(format_args!("the runs cannot be judged. {problems}"));
            ExitCode::from(BAD_INPUT)
        }
    })
}
