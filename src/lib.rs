//! Profile Rust programs on AMD GPUs.

#![deny(unsafe_code, missing_docs)]
#![warn(unreachable_pub, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod env;
mod error;
mod status;
mod sync;
#[allow(unsafe_code, reason = "the boundary to C")]
mod sys;
mod text;

pub mod activity;
pub mod hsa;
#[cfg(feature = "thread-trace")]
pub mod thread_trace;

pub use error::Error;
pub use status::{Attempt, Status};
