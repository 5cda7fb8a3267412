//! Merges saved reports, and prints or saves the result. It needs no GPU.
//!
//! ```sh
//! cargo run --example merge_reports -- gpu-*.json
//! cargo run --example merge_reports --features flamegraph -- gpu-*.json --out all.svg
//! ```

use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use tracing_roctx::activity::report::Report;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let (inputs, output) = match &arguments[..] {
        [inputs @ .., flag, output] if flag == "--out" => (inputs, Some(output)),
        inputs => (inputs, None),
    };
    if inputs.is_empty() || inputs.iter().any(|input| input.to_string_lossy().starts_with('-')) {
        return Err("usage: merge_reports REPORT.json... [--out FILE.{txt,json,svg}]".into());
    }

    let mut all = Report::default();
    for input in inputs.iter().map(Path::new) {
        let report = Report::load(input)?;
        all.merge(&report).map_err(|error| format!("{}: {error}", input.display()))?;
    }
    match output {
        Some(path) => all.save(path)?,
        None => writeln!(std::io::stdout(), "{all}")?,
    }
    Ok(())
}
