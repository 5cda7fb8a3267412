//! The roctx libraries, and what it takes to end every range before AMD's tool finalises.
//!
//! It uses `base` and the loader in `sys`.

mod api;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
#[cfg_attr(all(feature = "enable", not(feature = "disable")), path = "x86_64/mod.rs")]
#[cfg_attr(any(not(feature = "enable"), feature = "disable"), path = "inert.rs")]
mod native;
#[cfg(not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64")))]
#[path = "inert.rs"]
mod native;
mod sdk;

pub(crate) use api::{Api, LEGACY, SDK, Terminated};
pub(crate) use native::{
    Interrupter, has_main_returned, keep_exit_code_on_abort, when_main_returns,
};
pub(crate) use sdk::Sdk;
