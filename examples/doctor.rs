//! Prints what tracing-roctx finds here. Run it the way you run your program:
//! `rocprofv3 --marker-trace -- target/debug/examples/doctor`, or with `TRACING_ROCTX=on` to look
//! for the roctx library with no profiler.

use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

fn main() {
    let (gpu, _guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(gpu).with(RoctxLayer::new()).init();
    tracing::info_span!("doctor").in_scope(|| println!("{}", tracing_roctx::status()));
}
