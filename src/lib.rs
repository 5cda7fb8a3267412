//! Profile Rust programs on AMD GPUs, through the [`tracing`] spans that they already have.
//!
//! ```
//! use tracing_roctx::{ActivityLayer, RoctxLayer};
//! use tracing_subscriber::prelude::*;
//! # fn run() {}
//!
//! let (gpu, guard) = ActivityLayer::new();
//! tracing_subscriber::registry().with(gpu).with(RoctxLayer::new()).init();
//! run();
//! println!("{}", guard.report());
//! ```
//!
//! AMD's libraries are loaded at run time. Neither layer can fail, and with no profiler or GPU each
//! is idle and free. [`status()`] says what was found and what to do.
//!
//! | To | Use |
//! |---|---|
//! | See spans, events and thread names in rocprofv3 | [`RoctxLayer`] |
//! | Get each span's GPU time, with no external tool | [`ActivityLayer`] and [`activity`] |
//! | See where the GPU time went | [`activity::report`] |
//! | Record only some steps or requests | [`capture`] |
//! | Test your instrumentation | [`Recorder`] |
//! | Make ranges without spans | [`roctx`] |
//! | Describe devices, or time your own HSA queues | [`hsa`] |
//! | Find a kernel's slow instructions | `thread_trace` |
//!
//! # Features
//!
//! | Feature | Meaning |
//! |---|---|
//! | `enable` (default) | Talk to AMD's libraries. Without it, and on targets other than Linux, the whole API compiles and does nothing. Libraries should use `default-features = false`. |
//! | `disable` | For binaries: wins over `enable`, whoever switched that on. |
//! | `json` (default) | Saved reports and timelines. |
//! | `flamegraph` | Flame graphs of GPU time. |
//! | `thread-trace` | The `thread_trace` module. It implies `enable`. |
//!
//! # Environment
//!
//! A variable beats the code's setting. Switches take `1/0`, `on/off`, `true/false` or `yes/no`, in
//! any case. A bad value is named on stderr and ignored.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TRACING_ROCTX` | Off: load nothing, do nothing. On: emit ranges even with no profiler detected, and say on stderr what is missing. |
//! | `TRACING_ROCTX_LIB` | The roctx library to use, and no other. |
//! | `TRACING_ROCTX_FILTER` | Which spans and events become ranges and marks, as in `my_app=debug,info`. |
//! | `TRACING_ROCTX_FIELDS` | Show fields in labels. |
//! | `TRACING_ROCTX_CAPTURE` | `regions`, `all`, or a window such as `train_step:skip=100,take=5`. |
//! | `TRACING_ROCTX_BACKEND` | `sdk` or `roctracer`. |
//! | `TRACING_ROCTX_REPORT` | Where to write the report: paths separated by `:`, or `-` for stderr. |
//! | `TRACING_ROCTX_LOG` | Print the status as each layer is built. |

#![deny(unsafe_code, missing_docs)]
#![warn(unreachable_pub, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod base;
mod export;
mod record;
mod report;
mod roctx_layer;
mod spans;
#[allow(unsafe_code, reason = "the boundary to C")]
mod sys;

pub mod activity;
pub mod capture;
#[cfg(fuzzing)]
pub mod fuzz;
pub mod hsa;
pub mod roctx;
#[cfg(feature = "thread-trace")]
pub mod thread_trace;

pub use activity::ActivityLayer;
pub use base::Error;
pub use base::status::{Attempt, Status};
pub use capture::Capture;
pub use roctx::Recorder;
pub use roctx::exit_guard::{ExitGuard, exit_guard};
pub use roctx_layer::RoctxLayer;

/// What the crate found, chose and refused in this process, and what to do about it.
///
/// If no layer has been built yet, this looks for a profiler as [`RoctxLayer::new`] would.
///
/// ```
/// println!("{}", tracing_roctx::status());
/// ```
pub fn status() -> Status {
    roctx::session::status()
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
