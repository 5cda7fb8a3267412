//! The report as a typed value: its types, and the order of its lists.
//!
//! It uses `record`, and the report's histograms, process and counters.

mod device;
mod finding;
mod group;
mod host;
mod occurrences;
mod operation;
mod order;
mod report;
mod span;
mod sums;
mod totals;

pub use device::Device;
pub use finding::{Finding, FindingKind};
pub use group::{Group, GroupTotals};
pub use host::Call;
pub(crate) use host::{CallClass, Holding};
pub use occurrences::{Occurrence, Occurrences, TopKernel};
pub use operation::{Counter, Operation, Resources};
pub use report::Report;
pub use span::{Captured, Slowest, Span};
pub(crate) use span::{ProcessTime, UNATTRIBUTED};
pub(crate) use sums::{OTHER, add, add_float, add_known, share};
pub use totals::Totals;
