//! The `tracing` events, and the threads that take them to the subscriber.
//!
//! It uses `report`, `record`, `spans`, `sys` and `base`.

mod emit;
mod queue;
mod worker;

pub(super) use emit::{CallEvent, OpEvent, TotalEvent};
pub(super) use queue::{EventQueue, Hold, is_same_subscriber};
