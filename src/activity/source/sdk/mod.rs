//! Records from rocprofiler-sdk, which carry an id of ours for each kernel and copy.
//!
//! It uses `sys::tracer::sdk`, `record`, `base` and the sources' common parts.

mod external_id;
mod kernels;
mod reader;
mod replays;
mod tracer;

#[cfg(fuzzing)]
pub use reader::fuzz_sdk_records;
pub(super) use tracer::Sdk;
