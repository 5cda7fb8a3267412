//! The `hsa` module and the raw HSA source, on the real HSA runtime over simulated GPUs.
#![cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]

#[path = "../../examples/raw_hsa/driver.rs"]
mod driver;
#[path = "../support/gpu.rs"]
mod gpu;
#[path = "../support/mod.rs"]
mod support;

mod agents;
mod rig;
mod signals;
mod watching;
