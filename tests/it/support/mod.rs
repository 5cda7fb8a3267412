//! What the tests of several folders share.
#![allow(dead_code, reason = "each set of features uses a part")]

mod cache;
mod child;
#[path = "../../../examples/raw_hsa/driver.rs"]
pub mod driver;
mod events;
#[macro_use]
pub mod gpu;
pub mod turns;

pub use child::*;
