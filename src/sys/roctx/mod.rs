//! The roctx libraries, and what it takes to end every range before AMD's tool finalises.
//!
//! It uses `base` and the loader in `sys`.

mod api;
#[cfg_attr(
    all(target_os = "linux", target_env = "gnu", target_arch = "x86_64", feature = "enable"),
    path = "x86_64/mod.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64", feature = "enable")),
    path = "inert.rs"
)]
mod native;
mod sdk;

pub(crate) use api::{Api, LEGACY, SDK, Terminated};
pub(crate) use native::{
    Interrupter, has_main_returned, keep_exit_code_on_abort, when_main_returns,
};
pub(crate) use sdk::Sdk;
