//! What both tracers learn from HIP's calls, apart from launches: the calls that block or change
//! memory, and the spans in which a graph's nodes were captured.
//!
//! It uses `sys::tracer`, `record` and the source's interface.

mod captures;
mod held_memory;
mod host;
mod pairing;

pub(super) use captures::Captures;
pub(super) use host::HostCalls;
#[cfg(test)]
pub(super) use pairing::tests as literal;
pub(super) use pairing::{Pairing, Plan};
