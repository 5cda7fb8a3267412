//! Training steps of a small burn model, with GPU time on their forward, backward and update spans.

use burn::backend::rocm::RocmDevice;
use burn::backend::{Autodiff, Rocm};
use burn::nn::loss::{MseLoss, Reduction};
use burn::nn::{Linear, LinearConfig};
use burn::optim::{GradientsParams, Optimizer, SgdConfig};
use burn::prelude::*;
use burn::tensor::activation::relu;
use cubecl::Runtime;
use cubecl::hip::HipRuntime;
use tracing::{Span, info_span};
use tracing_roctx::{ActivityLayer, activity};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

type Gpu = Autodiff<Rocm>;

const STEPS: usize = 3;
const BATCH: usize = 64;
const WIDTH: usize = 128;
const LEARNING_RATE: f64 = 0.01;

#[derive(Module, Debug)]
struct Model<B: Backend> {
    hidden: Linear<B>,
    output: Linear<B>,
}

/// Runs `body` in `span`, to which the work of the GPU's launching thread then belongs.
fn on_gpu<T>(device: &RocmDevice, span: Span, body: impl FnOnce() -> T) -> T {
    let client = HipRuntime::client(device);
    let _entered = span.enter();
    let thread = format!("DSD-0-{}", device.index);
    let _adopted = activity::adopt(&thread, move || client.flush().expect("a working GPU"));
    body()
}

fn main() {
    let (layer, guard) = ActivityLayer::new();
    // `RUST_LOG=tracing_roctx::gpu=debug` logs each operation.
    let log = fmt::layer().with_writer(std::io::stderr).with_filter(EnvFilter::from_default_env());
    tracing_subscriber::registry().with(layer).with(log).init();

    let device = &RocmDevice::default();
    let mut model = Model::<Gpu> {
        hidden: LinearConfig::new(WIDTH, WIDTH).init(device),
        output: LinearConfig::new(WIDTH, WIDTH).init(device),
    };
    let mut optimizer = SgdConfig::new().init();

    for step in 0..=STEPS {
        // The first step also makes the weights, and tries out many kernels to tune itself.
        let _step =
            if step == 0 { info_span!("warm_up") } else { info_span!("train_step") }.entered();
        let loss = on_gpu(device, info_span!("forward"), || {
            let batch = Tensor::<Gpu, 2>::ones([BATCH, WIDTH], device);
            let prediction = model.output.forward(relu(model.hidden.forward(batch.clone())));
            MseLoss::new().forward(prediction, batch, Reduction::Mean)
        });
        let gradients = on_gpu(device, info_span!("backward"), || {
            GradientsParams::from_grads(loss.backward(), &model)
        });
        model = on_gpu(device, info_span!("update"), || {
            optimizer.step(LEARNING_RATE, model, gradients)
        });
    }

    Gpu::sync(device).expect("a working GPU");
    guard.flush();
    println!("{}", guard.report());
}
