//! The `tracing-roctx` program: a file for each command, on the library's public API alone.

#![forbid(unsafe_code)]

mod diff;
mod doctor;
mod hotspots;
mod input;
mod run;
mod show;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

const EXAMPLES: &str = "\
Examples:
  tracing-roctx doctor --self-test                    Does this machine measure right?
  tracing-roctx run -o new.json -- ./app              Where does the GPU time go?
  tracing-roctx show rocprof-output/                  The same, from rocprofv3's files
  tracing-roctx diff old.json new.json --fail-above 5%

The exit code is 0, 1 for a regression or a failed self-test, and 2 for bad input.
`run` ends with its program's code.";

/// Shows and compares the GPU time of each span of a program on AMD GPUs
#[derive(Parser)]
#[command(name = "tracing-roctx", version, after_help = EXAMPLES)]
enum Command {
    Doctor(doctor::Arguments),
    Run(run::Arguments),
    Show(show::Arguments),
    Diff(diff::Arguments),
    Hotspots(hotspots::Arguments),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Show(arguments) => show::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Hotspots(arguments) => hotspots::run(arguments),
    };
    result.unwrap_or_else(|error| {
        terminal::error(error);
        ExitCode::from(terminal::BAD_INPUT)
    })
}
