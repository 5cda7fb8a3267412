//! Checks on this machine's GPU that [`ActivityLayer`](crate::ActivityLayer) measures right.
//!
//! It runs known kernels, copies and a graph with branches, and compares the report with the known
//! counts and with HIP's own timing of events. `tracing-roctx doctor --self-test` does so once for
//! each tracer.
//!
//! ```no_run
//! let result = tracing_roctx::self_test::run()?;
//! assert!(result.passed(), "{result}");
//! # Ok::<(), tracing_roctx::Error>(())
//! ```

// `workload` gives the GPU its work, `cases` judges the reports, and `outcome` shows the result.
// It uses `activity`, `hsa` and `sys`.
mod cases;
mod outcome;
mod session;
mod workload;

pub use outcome::Outcome;
pub use session::run;
