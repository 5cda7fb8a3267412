//! Joins each operation to its launch, and passes it on to span totals, events and reports.
//!
//! ```text
//! launching thread  launch, span entry -+
//!                                       +-> Inbox -> Joiner -> Collector (report, timelines)
//! AMD's thread      finished work ------+                   -> span totals, event queue
//! ```
//!
//! Take the joiner's lock before a collector's. Under either, call neither AMD's libraries nor a
//! subscriber, and touch no disk. It uses `source`, `attribution`, `events` and `export`.

mod collector;
pub(super) mod flush;
mod groups;
mod host_events;
mod inbox;
mod join;
mod join_batch;
mod launch_table;
#[cfg(feature = "metrics")]
pub(super) mod metrics;
mod notes;
mod past_scopes;
mod pending;
mod positions;
mod progress;
mod shared;
mod shares;
pub(super) mod snapshot;
pub(super) mod threads;
mod totals;
mod usual;

pub(super) use collector::Collector;
pub(super) use host_events::Entry;
pub(super) use shared::Pipeline;
