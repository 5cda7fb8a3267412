//! Runs part of a test on simulated GPUs, and compares events with the simulator's own log.
//!
//! The environment chooses the libraries, each level more real than the one before:
//!
//! | Set | HIP | Tracers |
//! |---|---|---|
//! | nothing | `tests/standins/hip` | `tests/standins/tracers` |
//! | `TEST_HIP_DIR` | AMD's, on `tests/simgpu` | `tests/standins/tracers` |
//! | `TEST_ROCM_DIR` too | AMD's, on `tests/simgpu` | AMD's |

#[macro_use]
mod cases;
mod device;
#[path = "../../../../examples/hip/mod.rs"]
pub mod hip;
mod install;
mod sim;
mod truth;

pub use super::cache::{scratch, write_whole};
pub use super::events::{Event, Events};
pub use device::*;
pub use install::*;
pub use sim::*;
pub use truth::*;
