//! The [`Report`] as a value: its types, the builder that makes it from records, merging and budgets.
//!
//! It reads no clock, environment or file, and starts no thread. It uses `record` and `base`.

mod budget;
pub(crate) mod builder;
#[cfg(feature = "json")]
mod code_id;
mod combine;
mod conclude;
pub(crate) mod diff;
pub(crate) mod durations;
pub(crate) mod findings;
mod merge;
pub(crate) mod model;
mod narrow;
mod process;
mod stats;
#[cfg(feature = "json")]
mod validate;

pub use budget::Budget;
pub(crate) use builder::ReportBuilder;
pub use diff::{Basis, Diff, KernelChange, Outcome, SpanChange, Verdict};
pub use model::{
    Call, Captured, Counter, Device, Finding, FindingKind, Group, GroupTotals, Occurrence,
    Occurrences, Operation, Report, Resources, Slowest, Span, TopKernel, Totals,
};
pub use process::Process;
pub use stats::Stats;
