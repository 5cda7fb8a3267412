#![doc = include_str!("../README.md")]
#![deny(unsafe_code, missing_docs)]
#![warn(unreachable_pub, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(not(test), warn(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

// An operation goes from the program's thread through a queue to burn's fusion thread, and through
// another to cubecl's launching thread. Each change of a thread's spans goes through both queues too,
// so it arrives in order with that thread's work.
//
// The files, each of which uses only earlier ones: warning, origin, users, feeders, queue, launching,
// pending, fusion, gpu, program_thread, layer.
mod feeders;
#[cfg(feature = "fusion")]
mod fusion;
mod gpu;
mod launching;
mod layer;
mod origin;
#[cfg(feature = "fusion")]
mod pending;
mod program_thread;
mod queue;
mod users;
mod warning;

pub use layer::{BurnLayer, layer};
pub use program_thread::bind_thread;
