//! The layer on cubecl's real queues and burn's real fusion, with a small backend in place of ROCm's.
//!
//! The tests on burn's own ROCm backend are in `examples/apps`.

#[path = "../../../../tests/it/support/mod.rs"]
#[macro_use]
#[allow(unused_imports, reason = "these tests use a part")]
mod support;

mod backend;
mod ranges;
mod report;
mod set_up;
