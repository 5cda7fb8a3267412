//! Profile Rust programs on AMD GPUs, through the [`tracing`] spans that they already have.
//!
//! The crate has two layers. Pick one, or add both and choose when you run.
//!
//! **[`RoctxLayer`] shows your spans in AMD's profiler, `rocprofv3`,** beside the GPU's kernels. It
//! sends them through roctx, AMD's API for naming time ranges in a profile.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//!
//! // At the start of `main`. Run with: rocprofv3 --marker-trace --kernel-trace -- ./app
//! let _guard = tracing_roctx::exit_guard();
//! tracing_subscriber::registry().with(tracing_roctx::RoctxLayer::new()).init();
//! ```
//!
//! **[`ActivityLayer`] measures each span's GPU time,** with no external tool.
//!
//! ```
//! use tracing_subscriber::prelude::*;
//! # fn run() {}
//!
//! let (gpu, guard) = tracing_roctx::ActivityLayer::new();
//! tracing_subscriber::registry().with(gpu).init();
//! run();
//! println!("{}", guard.report());
//! ```
//!
//! Building needs none of AMD's software (ROCm), as its libraries are loaded at run time. Neither
//! layer can fail, and with no profiler or GPU each is idle and free. If a result is empty, print
//! [`status()`], which says what was found and what to do.
//!
//! | To | Use |
//! |---|---|
//! | Get GPU work as `tracing` events, or follow it across threads | [`activity`] |
//! | Print, save or merge reports of GPU time | [`activity::report`] |
//! | Record only some steps or requests | [`capture`] |
//! | Keep the trace when threads outlive `main` | [`exit_guard`] |
//! | Test your instrumentation with no GPU | [`Recorder`] |
//! | Make ranges without spans | [`roctx`] |
//! | Describe devices, or time queues of HSA, the runtime below HIP | [`hsa`] |
//! | Find a kernel's slow instructions | `thread_trace` |
//! | Measure another program, or check the figures on this GPU | `run`, `self_test` |
//!
//! # Features
//!
//! | Feature | Meaning |
//! |---|---|
//! | `enable` (default) | Talk to AMD's libraries. Without it, and on targets other than Linux, the whole API compiles and does nothing. Libraries should use `default-features = false`. |
//! | `disable` | For binaries: wins over `enable`, whoever switched that on. |
//! | `json` (default) | Saved reports and timelines. |
//! | `flamegraph` | Flame graphs of GPU time. |
//! | `rocprof` | `Report::from_rocprof`, which reads the files of `rocprofv3`, on any OS. It builds SQLite, and so needs a C compiler. |
//! | `metrics` | Totals through the `metrics` facade: see `Builder::with_metrics`. |
//! | `thread-trace` | The `thread_trace` module. It implies `enable`. |
//! | `cli` | The `tracing-roctx` program, and the modules `run` and `self_test`. It implies `flamegraph`, `rocprof` and `thread-trace`. |
//!
//! # Environment
//!
//! **The variables configure the layers, and have no effect until the program adds one.**
//!
//! A variable overrides the code's setting. Switches take `1/0`, `on/off`, `true/false` or `yes/no`,
//! in any case. A bad value is named on stderr and ignored.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TRACING_ROCTX` | Off: load nothing, do nothing. On: emit ranges even with no profiler detected, and say on stderr what is missing. |
//! | `TRACING_ROCTX_LIB` | The roctx library to use, and no other. |
//! | `TRACING_ROCTX_FILTER` | Which spans and events become ranges and marks, as in `my_app=debug,info`. |
//! | `TRACING_ROCTX_FIELDS` | Show fields in labels. |
//! | `TRACING_ROCTX_CAPTURE` | `regions`, `all`, or a window such as `train_step:skip=100,take=5`. |
//! | `TRACING_ROCTX_BACKEND` | The library that reports GPU work to `ActivityLayer`: `sdk` (rocprofiler-sdk) or `roctracer`. |
//! | `TRACING_ROCTX_REPORT` | Where `ActivityLayer` writes its report: paths separated by `:`, or `-` for stderr. |
//! | `TRACING_ROCTX_REPORT_FIELDS` | Span fields that name an occurrence in the report and the timeline, as in `step,id`. |
//! | `TRACING_ROCTX_GROUP_BY` | Span fields by whose values GPU time is summed, as in `tenant,model`. |
//! | `TRACING_ROCTX_QUANTITIES` | Numeric span fields to sum, as in `tokens,flops`. |
//! | `TRACING_ROCTX_HOST_CALLS` | Off: leave out the calls that wait for the GPU, or allocate or free its memory. |
//! | `TRACING_ROCTX_LOG` | Print the status as each layer is built. |

#![deny(unsafe_code, missing_docs)]
#![warn(unreachable_pub, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod base;
mod export;
#[cfg(feature = "metrics")]
mod metrics;
mod record;
mod report;
#[cfg(feature = "rocprof")]
mod rocprof;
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
#[cfg(feature = "cli")]
pub mod run;
#[cfg(feature = "cli")]
pub mod self_test;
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
