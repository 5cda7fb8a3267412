//! The `hsa` module and the raw HSA source, on the real HSA runtime over simulated GPUs.

mod agents;
pub mod rig;
mod signals;
mod watching;
