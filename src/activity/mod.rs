//! Kernels and copies as `tracing` events on the spans that launched them.

mod device;
mod path;
mod record;
pub mod report;
mod source;
mod stats;

pub use stats::Stats;
