//! Profile Rust programs on AMD GPUs.

#![deny(unsafe_code, missing_docs)]
#![warn(unreachable_pub, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod env;
mod error;
mod idle;
mod layer;
mod spans;
mod status;
mod sync;
#[allow(unsafe_code, reason = "the boundary to C")]
mod sys;
mod text;

pub mod activity;
pub mod capture;
#[cfg(fuzzing)]
pub mod fuzz;
pub mod hsa;
pub mod roctx;
#[cfg(feature = "thread-trace")]
pub mod thread_trace;

pub use activity::ActivityLayer;
pub use capture::Capture;
pub use error::Error;
pub use layer::RoctxLayer;
pub use roctx::Recorder;
pub use status::{Attempt, Status};

/// What the crate found, chose and refused in this process, and what to do about it.
///
/// If no layer has been built yet, this looks for a profiler as [`RoctxLayer::new`] would.
///
/// ```
/// println!("{}", tracing_roctx::status());
/// ```
pub fn status() -> Status {
    let why_idle = roctx::session::profiler().err().map(Error::to_string);
    let mut status = status::snapshot();
    status.why_idle = why_idle;
    status
}

/// Prints the status as a layer is built, if `TRACING_ROCTX_LOG` asks for it.
fn log_status_if_asked() {
    if sys::ENABLED && env::switch("TRACING_ROCTX_LOG") == Some(true) {
        status::print(&format!("{}\n", status()));
    }
}
