//! What every other folder needs: errors, the status, environment variables, locks, calls to the
//! operating system, text, CSV and aligned columns. It uses no other folder.

pub(crate) mod columns;
#[cfg(any(feature = "rocprof", feature = "thread-trace"))]
pub(crate) mod csv;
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

pub(crate) use env::ENABLED;
pub use error::Error;
