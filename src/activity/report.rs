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

pub use crate::export::Format;
#[cfg(fuzzing)]
pub use crate::export::labels::fuzz_kernel_name;
#[cfg(feature = "json")]
pub use crate::export::load::Limits;
#[cfg(all(fuzzing, feature = "json"))]
pub use crate::export::load::fuzz_saved_report;
pub use crate::record::OperationKind;
pub use crate::report::{Basis, Diff, KernelChange, Outcome, SpanChange, Verdict};
pub use crate::report::{
    Budget, Call, Captured, Counter, Device, Finding, FindingKind, Group, GroupTotals, Occurrence,
    Occurrences, Operation, Process, Report, Resources, Slowest, Span, TopKernel, Totals,
};
#[cfg(feature = "rocprof")]
pub use crate::rocprof::Reader;
#[cfg(all(fuzzing, feature = "rocprof"))]
pub use crate::rocprof::{fuzz_rocprof_csv, fuzz_rocprof_json};
