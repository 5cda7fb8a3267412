//! cubecl on two GPUs at once, with each GPU's kernels under the spans of the thread that feeds it.

use cubecl::hip::{AmdDevice, HipRuntime};
use cubecl::prelude::*;
use tracing::info_span;
use tracing_roctx::{ActivityLayer, activity};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

const GPUS: usize = 2;
const STEPS: usize = 5;
const WORKGROUP: usize = 100;

#[cube(launch)]
fn scale(values: &mut Array<f32>) {
    values[ABSOLUTE_POS] *= 2.0;
}

#[cube(launch)]
fn shift(values: &mut Array<f32>) {
    values[ABSOLUTE_POS] += 1.0;
}

fn main() {
    let (layer, guard) = ActivityLayer::new();
    // `RUST_LOG=tracing_roctx::gpu=debug` logs each operation.
    let log = fmt::layer().with_writer(std::io::stderr).with_filter(EnvFilter::from_default_env());
    tracing_subscriber::registry().with(layer).with(log).init();

    std::thread::scope(|scope| {
        for gpu in 0..GPUS {
            scope.spawn(move || feed(gpu));
        }
    });
    guard.flush();
    println!("{}", guard.report());
}

fn feed(gpu: usize) {
    let client = HipRuntime::client(&AmdDevice::new(gpu));
    // cubecl launches from a thread of its own for each GPU. While the guard lives, what that
    // thread launches belongs to the spans that are entered here.
    let adopt = || {
        let client = client.clone();
        activity::adopt(&format!("DSD-0-{gpu}"), move || client.flush().expect("a working GPU"))
    };

    let length = 100_000 * (gpu + 1);
    let values = info_span!("upload").in_scope(|| {
        let _adopted = adopt();
        client.create_from_slice(f32::as_bytes(&vec![1.0; length]))
    });
    let count = || CubeCount::Static((length / WORKGROUP) as u32, 1, 1);
    let size = CubeDim::new_1d(WORKGROUP as u32);
    // SAFETY: the handle holds `length` values.
    let array = || unsafe { ArrayArg::from_raw_parts(values.clone(), length) };

    for _ in 0..STEPS {
        let _step = info_span!("step").entered();
        info_span!("scale").in_scope(|| {
            let _adopted = adopt();
            scale::launch(&client, count(), size, array());
        });
        info_span!("shift_twice").in_scope(|| {
            let _adopted = adopt();
            shift::launch(&client, count(), size, array());
            shift::launch(&client, count(), size, array());
        });
    }

    let _span = info_span!("download").entered();
    let _adopted = adopt();
    client.read_one(values).expect("a working GPU");
}
