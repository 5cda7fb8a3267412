//! cubecl on two GPUs at once, with each GPU's kernels under the spans of the thread that feeds it.

mod work;

use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

const GPUS: usize = 2;

fn main() {
    let _ranges = tracing_roctx::exit_guard();
    let (activity, guard) = ActivityLayer::new();
    // `RUST_LOG=tracing_roctx::gpu=debug` logs each operation.
    let log = fmt::layer().with_writer(std::io::stderr).with_filter(EnvFilter::from_default_env());
    tracing_subscriber::registry()
        .with(activity)
        .with(log)
        .with(RoctxLayer::new())
        .with(tracing_roctx_burn::layer(0..GPUS))
        .init();

    std::thread::scope(|scope| {
        for gpu in 0..GPUS {
            scope.spawn(move || {
                // Needed only under rocprofv3.
                tracing_roctx_burn::bind_thread(gpu);
                work::feed(gpu, 100_000 * (gpu + 1));
            });
        }
    });
    println!("{}", guard.report());
}
