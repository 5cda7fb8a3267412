//! The roctx libraries, and the OS calls that keep their use safe as threads and the process end.
//!
//! It uses `base` and the loader in `sys`.

mod api;
#[cfg_attr(
    all(target_os = "linux", feature = "enable", not(feature = "disable")),
    path = "linux.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", feature = "enable", not(feature = "disable"))),
    path = "inert.rs"
)]
mod os;

pub(crate) use api::{Api, LEGACY, SDK, Terminated};
pub(crate) use os::*;
