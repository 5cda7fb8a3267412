//! Runs a program and gets its [`Report`](crate::activity::Report), as `tracing-roctx run` does.
//!
//! ```no_run
//! use tracing_roctx::run::Run;
//!
//! let finished = Run::new("./app", ["--steps", "20"]).with_output("gpu.svg").wait()?;
//! println!("{}, {}", finished.status, finished.report);
//! # Ok::<(), tracing_roctx::Error>(())
//! ```

// `live` and `rocprofv3` are the two ways to measure, `outputs` writes the files, and `program`
// puts them together. It uses `rocprof`, `export` and `sys`.
mod live;
mod outputs;
mod program;
mod rocprofv3;

pub use program::{Finished, Run};
pub use rocprofv3::Rocprofv3;
