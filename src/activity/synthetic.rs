//! Plays the tracer and the joining thread by hand, for unit tests and benchmarks. It is not part of
//! any ordinary build.

use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::sync::Lazy;

use super::builder::Builder;
use super::handle::Guard;
use super::layer::ActivityLayer;
use super::pipeline::Pipeline;
use super::source::Expect;
use crate::record::{DeviceId, DeviceInfo, Kinds, Name, OperationKind, RawOp};

/// A layer with no tracer behind it, and two devices.
pub fn build(builder: Builder) -> (ActivityLayer, Guard) {
    for ordinal in [0, 1] {
        let info = DeviceInfo { ordinal: Some(ordinal), ..DeviceInfo::default() };
        Pipeline::get().add_device(DeviceId(ordinal + 1), info);
    }
    builder.build_on(Ok(Pipeline::get()))
}

/// The operations' clock.
pub fn now_ns() -> u64 {
    crate::base::os::now_ns()
}

/// Launches a kernel from this thread, and returns its id.
pub fn launch() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    Pipeline::get().sink().launched(id, Kinds::KERNELS, Expect::One);
    id
}

/// Reports kernels by their launch's id, device (0 or 1), start and end.
pub fn finish(kernels: impl IntoIterator<Item = (u64, usize, u64, u64)>) {
    static NAMES: Lazy<[Name; 8]> =
        Lazy::new(|| std::array::from_fn(|n| Name::new(&format!("kernel {n}")).lasting()));
    let ops = kernels.into_iter().map(|(launch, device, start_ns, end_ns)| {
        let name = NAMES[launch as usize % NAMES.len()].clone();
        let op = RawOp::new(OperationKind::Kernel, name, start_ns, end_ns);
        RawOp { launch, correlation_id: launch, device: DeviceId(device as u32 + 1), ..op }
    });
    Pipeline::get().sink().finished(&mut ops.collect());
}

/// Joins and totals what has been reported, on this thread.
pub fn join() {
    Pipeline::get().catch_up();
}

/// Waits until the spans that [`join`] has released have closed.
#[cfg(tracing_roctx_synthetic)]
pub fn wait_for_events(guard: &Guard) {
    use super::pipeline::flush::{self, Timeout};
    guard.0.0.iter().for_each(|collector| flush::events(collector, Timeout::USUAL));
}
