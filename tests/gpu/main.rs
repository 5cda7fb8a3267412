//! `ActivityLayer` on simulated GPUs, under the real HIP runtime and each of the tracers.
#![cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]

#[path = "../support/gpu.rs"]
mod gpu;
#[path = "../support/mod.rs"]
mod support;

#[test]
#[ignore = "needs TEST_HIP_DIR"]
fn the_simulator_logs_what_hip_launches() {
    let sim = gpu::Sim::new(gpu::Source::Roctracer);
    let body = || {
        let gpu = gpu::Gpu::open();
        gpu.work(7);
        gpu.wait_for_device();
    };
    let Some(_) = sim.run(body) else { return };
    assert_eq!(sim.truth().iter().map(|line| line.duration_ns).collect::<Vec<_>>(), [7000]);
}
