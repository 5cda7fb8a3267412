//! The HSA runtime (`libhsa-runtime64`), the layer below HIP, behind wrappers that are safe to call.
//!
//! It may use `base` and the rest of `sys`. The public API on top of it is `crate::hsa`.

mod agent;
mod api;
mod consts;
mod executable;
mod memory;
mod queue;
mod reference;
mod signal;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub(crate) use agent::Agent;
pub(crate) use api::{is_started, started};
pub(crate) use consts::*;
pub use executable::Kernel;
pub use memory::{Memory, Segment};
pub(crate) use queue::Queue;
pub(crate) use reference::{Reference, without_shutting_down};
pub(crate) use signal::Signal;
