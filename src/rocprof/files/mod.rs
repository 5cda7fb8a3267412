//! A reader for each of rocprofv3's formats. Each gives a `Trace` for every process in its files.
//!
//! It uses the `Trace`, `record` and `base`.

mod agent;
pub(super) mod csv;
pub(super) mod database;
pub(super) mod json;
mod leftovers;
