//! Where the GPU time went: totals for each span path, and their saved forms.
//!
//! A [`Report`] prints as a table, and its fields hold the same numbers. Loading and merging need
//! no GPU, and work on any target and in a build without `enable`.
//!
//! ```
//! use tracing_roctx::activity::report::Report;
//!
//! fn explain(report: &Report) {
//!     println!("{report}");
//!     if let Some(step) = report.span("train/step") {
//!         println!("the GPU waited {} ns for the steps' launches", step.total.idle_ns);
//!     }
//! }
//! # explain(&Report::default());
//! ```

mod columns;
mod destination;
mod durations;
#[cfg(feature = "flamegraph")]
mod flame;
#[cfg(feature = "json")]
mod json;
mod ledger;
mod merge;
mod model;
mod names;
mod output;
mod overlap;
mod process;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

#[cfg(all(fuzzing, feature = "json"))]
pub use json::fuzz_saved_report;
pub(crate) use ledger::{Launch, Ledger};
pub use model::{Device, Operation, OperationKind, Report, Slowest, Span, Totals};
#[cfg(fuzzing)]
pub use names::fuzz_kernel_name;
pub(crate) use output::Output;
pub use process::Process;
