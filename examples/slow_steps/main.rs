//! Plants a fault in a training loop, and prints the report that names it.
//!
//! ```sh
//! cargo run --example slow_steps -- loader
//! ```
//!
//! With no argument it lists the faults, and the three healthy programs.

#[path = "../hip/mod.rs"]
mod hip;
mod programs;

use std::process::ExitCode;

use programs::{Gpu, KERNELS, Program};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

fn main() -> ExitCode {
    let name = std::env::args().nth(1).unwrap_or_default();
    let Some(&(_, program, _)) = Program::ALL.iter().find(|(it, ..)| *it == name) else {
        eprintln!("Name one of these programs:");
        Program::ALL.iter().for_each(|(name, _, what)| eprintln!("  {name:<14} {what}"));
        return ExitCode::from(2);
    };
    let _exit = tracing_roctx::exit_guard();
    let (layer, guard) = ActivityLayer::new();
    // `RoctxLayer` is for `tracing-roctx run --rocprof`.
    tracing_subscriber::registry().with(layer).with(RoctxLayer::new()).init();

    let hip = hip::Hip::open();
    program.run(Gpu::new(hip, hip.compile(KERNELS), 1));
    println!("{}", guard.report());
    ExitCode::SUCCESS
}
