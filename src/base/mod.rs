//! What every other folder needs: errors, the status, environment variables, locks and text.
//!
//! It uses no other folder.

pub(crate) mod env;
mod error;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod text;

pub use error::Error;

/// Whether this build talks to AMD's libraries. Without that, the whole API does nothing.
pub(crate) const ENABLED: bool =
    cfg!(all(target_os = "linux", feature = "enable", not(feature = "disable")));
