//! The sources of GPU work: AMD's two tracers, and the signals of a program's own HSA queues.
//!
//! Each gives its launches and operations to a [`Sink`]. It uses `record`, `hsa`, `sys` and `base`.

mod choice;
pub(super) mod device;
mod hip_calls;
mod plain_names;
mod roctracer;
mod sdk;
pub(super) mod signals;
mod sources;
mod tracer;

#[cfg(fuzzing)]
pub use sdk::fuzz_sdk_records;
pub(super) use sources::Sources;
pub(super) use tracer::{End, Expect, Sink, Urgency};
