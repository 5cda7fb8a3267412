//! Finds and loads AMD's libraries, and holds their function tables and C layouts.
//!
//! All of the crate's calls into them are made here, behind safe functions. It may use `base`.

mod callbacks;
#[cfg(feature = "cli")]
pub(crate) mod child;
#[cfg(feature = "thread-trace")]
pub(crate) mod decoder;
pub(crate) mod elf;
pub(crate) mod environment;
pub(crate) mod find;
#[cfg(feature = "cli")]
pub(crate) mod hip;
pub(crate) mod hsa;
mod loader;
pub(crate) mod roctx;
pub(crate) mod tool;
pub(crate) mod tracer;

pub(crate) use callbacks::contain;
pub(crate) use loader::*;
