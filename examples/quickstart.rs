//! An instrumented program, unchanged but for its set-up.
//!
//! `cargo run --example quickstart` prints its ranges. To record them instead:
//! `rocprofv3 --marker-trace --output-format csv -- target/debug/examples/quickstart`

use std::time::Duration;

use tracing::{info, instrument};
use tracing_roctx::{Recorder, RoctxLayer};
use tracing_subscriber::prelude::*;

fn main() {
    let _guard = tracing_roctx::exit_guard();
    let recorder = (!tracing_roctx::status().is_active()).then(Recorder::new);
    let mut layer = RoctxLayer::new().with_fields(true);
    if let Some(recorder) = &recorder {
        layer = layer.with_recorder(recorder.clone());
    }
    tracing_subscriber::registry().with(layer).init();

    let loader = std::thread::Builder::new().name("loader".into()).spawn(|| load_batch(32));
    loader.expect("a thread").join().expect("the batch");
    (0..2).for_each(train_step);

    if let Some(recorder) = recorder {
        println!("No profiler is listening. This is what it would have received:\n\n{recorder}");
    }
}

#[instrument]
fn load_batch(rows: u32) {
    std::thread::sleep(Duration::from_millis(1));
}

#[instrument]
fn train_step(step: u32) {
    forward();
    backward();
    info!(loss = 1.0 / f64::from(step + 1), "step done");
}

#[instrument]
fn forward() {
    std::thread::sleep(Duration::from_millis(2));
}

#[instrument]
fn backward() {
    std::thread::sleep(Duration::from_millis(4));
}
