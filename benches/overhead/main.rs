//! Our layers beside an empty one. It needs valgrind, a C compiler and libdrm's headers.
//! `benches/run` adds the peers.

#[path = "../goal.rs"]
mod goal;
mod harness;

use std::path::Path;
use std::process::ExitCode;

fn main() -> ExitCode {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness::main(repository, &harness::our_subjects(), &harness::our_goals())
}
