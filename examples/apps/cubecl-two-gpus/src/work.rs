//! Two kernels, and a loop that launches them in spans.

use cubecl::Device;
use cubecl::prelude::*;
use tracing::info_span;

pub const STEPS: usize = 5;
const WORKGROUP: usize = 100;

#[cube(launch)]
fn scale(values: &mut [f32]) {
    values[ABSOLUTE_POS] *= 2.0;
}

#[cube(launch)]
fn shift(values: &mut [f32]) {
    values[ABSOLUTE_POS] += 1.0;
}

/// `length` is a multiple of the workgroup's size.
pub fn feed(gpu: usize, length: usize) {
    let client = Device::rocm(gpu).expect("a GPU").client();
    let values = info_span!("upload")
        .in_scope(|| client.create_from_slice(f32::as_bytes(&vec![1.0; length])));
    let count = || CubeCount::Static((length / WORKGROUP) as u32, 1, 1);
    let size = CubeDim::new_1d(WORKGROUP as u32);
    // SAFETY: the handle holds `length` values.
    let buffer = || unsafe { BufferArg::from_raw_parts(values.clone(), length) };

    for _ in 0..STEPS {
        let _step = info_span!("step").entered();
        info_span!("scale").in_scope(|| scale::launch(&client, count(), size, buffer()));
        info_span!("shift_twice").in_scope(|| {
            shift::launch(&client, count(), size, buffer());
            shift::launch(&client, count(), size, buffer());
        });
    }

    info_span!("download").in_scope(|| client.read_one(values).expect("a working GPU"));
}
