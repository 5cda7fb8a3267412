//! The integration tests that can share one binary.
#![cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]

mod gpu;
mod hsa;
mod ranges;
#[cfg(feature = "json")]
mod report;
mod support;
#[cfg(feature = "thread-trace")]
mod thread_trace;
