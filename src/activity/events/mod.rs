//! The two `tracing` events, and the threads that take them to the subscriber.
//!
//! It uses `report`, `record`, `spans`, `sys` and `base`.

mod emit;
mod queue;
mod worker;

pub(super) use emit::{OpEvent, TotalEvent};
pub(super) use queue::{EventQueue, is_same_subscriber};
