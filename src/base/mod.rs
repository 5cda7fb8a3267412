//! What every other folder needs: errors, the status, environment variables, locks and text.
//!
//! It uses no other folder.

pub(crate) mod columns;
pub(crate) mod env;
mod error;
#[cfg_attr(
    all(target_os = "linux", feature = "enable", not(feature = "disable")),
    path = "os/linux.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", feature = "enable", not(feature = "disable"))),
    path = "os/inert.rs"
)]
#[allow(unsafe_code, reason = "the boundary to C")]
pub(crate) mod os;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod text;

pub use error::Error;

/// Whether this build talks to AMD's libraries. Without that, the whole API does nothing.
pub(crate) const ENABLED: bool =
    cfg!(all(target_os = "linux", feature = "enable", not(feature = "disable")));
