//! Works out which spans a launch belongs to, keeps them open, and holds each span's running total.
//!
//! Its code runs on the program's threads. It uses `events`, `capture`, `spans`, `record` and `base`.

pub(super) mod adopted;
mod busy;
pub(super) mod entered;
pub(super) mod layer_state;
mod paths;
mod pauses;
pub(super) mod scope;
mod selection;
mod span_total;

pub(super) use layer_state::LayerState;
pub(super) use scope::{Owner, Scope};
pub(super) use selection::Selection;
pub(super) use span_total::Work;
