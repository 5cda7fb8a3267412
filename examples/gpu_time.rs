//! Where a training loop spends its GPU time, with no external tool.
//!
//! ```sh
//! cargo run --example gpu_time
//! ```

mod hip;

use hip::{Hip, Route, Stream};
use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

const KERNELS: &str = r#"
extern "C" __global__ void matmul() {}
extern "C" __global__ void relu() {}
extern "C" __global__ void adam() {}
"#;

fn main() {
    let (gpu, guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(gpu).init();

    let hip = Hip::open();
    let module = hip.load(hip.compile(KERNELS));
    let [matmul, relu, adam] = ["matmul", "relu", "adam"].map(|name| hip.kernel(module, name));
    let (batch, input) = (hip.pinned_memory(2_000_000), hip.device_memory(2_000_000));
    let stream = Stream::DEFAULT;

    for _ in 0..20 {
        let _step = info_span!("train_step").entered();
        info_span!("load").in_scope(|| hip.copy(batch, input, Route::HostToDevice, stream));
        info_span!("forward").in_scope(|| {
            for _ in 0..3 {
                hip.launch(matmul, 400, stream);
                hip.launch(relu, 50, stream);
            }
        });
        info_span!("backward").in_scope(|| (0..6).for_each(|_| hip.launch(matmul, 400, stream)));
        info_span!("optimizer").in_scope(|| hip.launch(adam, 250, stream));
        hip.wait_for(stream);
    }
    println!("{}", guard.report());
}
