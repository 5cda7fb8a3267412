//! The forms of a report (table, JSON, flame graph), the timeline, and the files that they go to.
//!
//! It uses `report`, `record` and `base`.

mod destination;
mod file;
#[cfg(feature = "flamegraph")]
mod flame;
mod form;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
pub(crate) mod load;
pub(crate) mod names;
mod output;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod writer;

pub(crate) use output::Output;
pub(crate) use timeline::Timeline;
