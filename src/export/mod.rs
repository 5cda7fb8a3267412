//! The forms of a report (table, JSON, flame graph), the timeline, and the files that they go to.
//!
//! A new form needs a file here and a variant in `form.rs`. It uses `report`, `record` and `base`.

mod destination;
mod file;
#[cfg(feature = "flamegraph")]
mod flame;
mod form;
#[cfg(feature = "json")]
mod json;
pub(crate) mod labels;
#[cfg(feature = "json")]
pub(crate) mod load;
mod names;
mod notes;
mod output;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod writer;

pub(crate) use output::Output;
pub(crate) use timeline::Timeline;
