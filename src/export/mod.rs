//! The formats of a report and of a diff, the timeline, and the files that they go to.
//!
//! A new format needs a file here and a variant in `format.rs`. It uses `report`, `record` and `base`.

mod caveats;
mod csv;
mod destination;
mod diff;
mod file;
#[cfg(feature = "flamegraph")]
mod flame;
mod folded;
mod format;
mod gzip;
#[cfg(feature = "json")]
mod json;
pub(crate) mod labels;
#[cfg(feature = "json")]
pub(crate) mod load;
mod markdown;
mod names;
mod notes;
mod output;
mod pprof;
mod save;
mod stacks;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod writer;

pub use format::Format;
pub(crate) use output::Output;
#[cfg(feature = "rocprof")]
pub(crate) use timeline::ConvertedTimeline;
pub(crate) use timeline::Timeline;
