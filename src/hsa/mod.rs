//! The HSA runtime as a profiler sees it.

mod agent;
mod ordinal;
mod runtime;

pub use agent::Agent;
pub(crate) use ordinal::hip_ordinal;
pub use runtime::Runtime;
