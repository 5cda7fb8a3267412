//! Works out which spans a launch belongs to, keeps them open, and holds each span's running total.
//!
//! Its code runs on the program's threads. It uses `events`, `capture`, `spans`, `record` and `base`.

mod added;
pub(super) mod adopted;
mod batches;
mod busy;
mod ended;
pub(super) mod entered;
mod fast_path;
pub(super) mod fields;
mod frame;
mod history;
pub(super) mod layer_state;
pub(super) mod lifecycle;
mod partial_marks;
mod paths;
mod pauses;
pub(super) mod scope;
mod selection;
mod slow_spans;
mod span_table;
mod span_total;
mod step_sender;
mod work;

pub(super) use ended::{CarriedEntry, EndedSpans};
pub(super) use frame::Ended;
pub(super) use history::{History, Step};
pub(super) use layer_state::{LayerOptions, LayerState};
pub(super) use scope::{Carried, Owner, Releases, Scope};
pub(super) use selection::Selection;
pub(super) use slow_spans::SlowSpans;
pub(super) use span_total::SpanTotal;
pub(super) use work::Work;
