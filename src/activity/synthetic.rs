//! Plays the tracer and the joining thread by hand, for unit tests and benchmarks. It is not part of
//! any ordinary build.

use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::sync::Lazy;

use super::record::{Device, Expect, Kind, Kinds, Name, Record, Sink};
use super::{ActivityLayer, Builder, Guard, hub};

/// A layer with no tracer behind it.
pub fn build(builder: Builder) -> (ActivityLayer, Guard) {
    builder.build_on(Some(hub::start_bare()))
}

/// The records' clock.
pub fn now_ns() -> u64 {
    crate::sys::now_ns()
}

/// Launches a kernel from this thread, and returns its id.
pub fn launch() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    hub::start_bare().inbox.launched(id, Kinds::KERNELS, Expect::One);
    id
}

/// Reports kernels by their launch's id, device (0 or 1), start and end.
pub fn finish(kernels: impl IntoIterator<Item = (u64, usize, u64, u64)>) {
    static NAMES: Lazy<[Name; 8]> =
        Lazy::new(|| std::array::from_fn(|n| Name::new(&format!("kernel {n}"))));
    static DEVICES: [Device; 2] = [device(0), device(1)];
    let records = kernels.into_iter().map(|(launch, device, start_ns, end_ns)| Record {
        launch,
        correlation_id: launch,
        kind: Kind::Kernel,
        name: NAMES[launch as usize % NAMES.len()].clone(),
        device: &DEVICES[device],
        queue: 0,
        start_ns,
        end_ns,
        bytes: None,
        direction: None,
        shape: None,
    });
    hub::start_bare().inbox.finished(&mut records.collect());
}

/// Joins and totals what has been reported, on this thread.
pub fn join() {
    hub::start_bare().round(false, None);
}

const fn device(ordinal: u32) -> Device {
    Device { node: ordinal + 1, ordinal: Some(ordinal), pci_address: None, product: None }
}
