//! [`RoctxLayer`], which turns spans and events into ranges and marks.
//!
//! It uses `base`, `sys`, `spans`, `roctx` and `capture`.

mod active;
mod callsite;
mod diagnose;
mod fields;
mod label_cache;
mod layer;

#[cfg(fuzzing)]
pub(crate) use callsite::parse_filter;
pub use layer::RoctxLayer;
