//! The timeline, in Chrome's JSON trace format: written during a run, or converted from files.
//!
//! It uses `record`, `report`, `base` and the outputs' files and `Writer`.

#[cfg(any(feature = "rocprof", test))]
#[cfg_attr(not(feature = "rocprof"), allow(dead_code, reason = "the tests use a part"))]
mod converted;
mod encoder;
mod event;
mod layout;
mod live;
mod names;
mod tracks;

#[cfg(any(feature = "rocprof", test))]
#[cfg_attr(
    not(feature = "rocprof"),
    allow(unused_imports, reason = "only some builds test it")
)]
pub(crate) use converted::ConvertedTimeline;
pub(crate) use live::Timeline;
pub(super) use live::{finish, start_writer};
