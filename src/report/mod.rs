//! The [`Report`] as a value: its types, the builder that makes it from records, and merging.
//!
//! It reads no clock, environment or file, and starts no thread. It uses `record` and `base`.

pub(crate) mod builder;
mod durations;
mod merge;
pub(crate) mod model;
mod process;
mod stats;

pub(crate) use builder::ReportBuilder;
pub use model::{Device, Operation, Report, Slowest, Span, Totals};
pub use process::Process;
pub use stats::Stats;
