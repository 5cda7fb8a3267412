//! The integration tests that can share one binary.
#![cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]

// First, for its macros.
#[macro_use]
mod support;

#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "json")]
mod findings;
mod gpu;
mod hsa;
mod imports;
mod ranges;
#[cfg(feature = "json")]
mod report;
#[cfg(feature = "rocprof")]
mod rocprof;
#[cfg(feature = "thread-trace")]
mod thread_trace;
