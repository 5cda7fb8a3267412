//! Compares two reports span by span, and decides whether the newer one is a regression.
//!
//! `pairs` matches the spans, `sample` does the statistics, `compare` makes the rows and `gate` the
//! verdict. It uses the report's types and `base`.

mod compare;
mod gate;
mod model;
mod notes;
mod pairs;
mod sample;
#[cfg(test)]
pub(crate) mod tests;

pub use model::{Basis, Diff, KernelChange, Outcome, SpanChange, Verdict};
