//! The forms of a report (table, JSON, flame graph), the timeline, and the files that they go to.
//!
//! It uses `report`, `record` and `base`.

mod destination;
#[cfg(feature = "flamegraph")]
mod flame;
#[cfg(feature = "json")]
pub(crate) mod json;
pub(crate) mod names;
mod output;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

pub(crate) use output::Output;
pub(crate) use timeline::Timeline;
