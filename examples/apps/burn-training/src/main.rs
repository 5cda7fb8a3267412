//! Training steps of a small burn model, with GPU time on their forward, backward and update spans.

mod training;

use burn::prelude::*;
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use training::Trainer;

const STEPS: usize = 10;

fn main() {
    let _ranges = tracing_roctx::exit_guard();
    let (activity, guard) = ActivityLayer::new();
    // `RUST_LOG=tracing_roctx::gpu=debug` logs each operation.
    let log = fmt::layer().with_writer(std::io::stderr).with_filter(EnvFilter::from_default_env());
    tracing_subscriber::registry()
        .with(activity)
        .with(log)
        .with(RoctxLayer::new())
        .with(tracing_roctx_burn::layer([0]))
        .init();

    let device = Device::rocm(0).autodiff();
    let mut trainer = Trainer::new(&device);
    guard.reset();
    for _ in 0..STEPS {
        trainer.step();
    }

    device.sync().expect("a working GPU");
    println!("{}", guard.report());
}
