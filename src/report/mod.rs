//! The [`Report`] as a value: its types, the builder that makes it from records, merging and budgets.
//!
//! It reads no clock, environment or file, and starts no thread. It uses `record` and `base`.

mod budget;
pub(crate) mod builder;
#[cfg(feature = "json")]
mod code_id;
mod durations;
mod merge;
pub(crate) mod model;
mod process;
mod stats;

pub use budget::Budget;
pub(crate) use builder::ReportBuilder;
pub use model::{Device, Operation, Report, Slowest, Span, Totals};
pub use process::Process;
pub use stats::Stats;
