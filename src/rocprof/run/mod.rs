//! Makes records of one process's `Trace`: nests its ranges, ties its GPU work to them, and replays
//! it all in the order of time.
//!
//! It uses the `Trace`, `report`, `record`, and the list of HIP's functions in `sys`.

mod calls;
mod names;
mod nesting;
mod notes;
mod occurrences;
mod paths;
mod replay;
mod tie;

pub(super) use tie::Run;
