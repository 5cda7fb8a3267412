//! The dynamic loader: opens libraries, finds their symbols, and lists what is loaded.
//!
//! `linux` does the work, and `inert` has the same signatures for a build that does nothing. It may
//! use `base`.

#[cfg_attr(
    all(target_os = "linux", feature = "enable", not(feature = "disable")),
    path = "linux.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", feature = "enable", not(feature = "disable"))),
    path = "inert.rs"
)]
mod backend;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]
mod export;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]
mod imports;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]
mod loaded;
mod visibility;

use std::ffi::CStr;

pub(crate) use backend::*;
pub(crate) use visibility::Visibility;

use crate::base::Error;

impl Library {
    /// A symbol that the library is of no use without.
    ///
    /// # Safety
    /// `T` must be the symbol's pointer type.
    pub(crate) unsafe fn required<T: Copy>(&self, name: &CStr) -> Result<T, Error> {
        // SAFETY: the caller vouches for `T`.
        unsafe { self.symbol(name) }.ok_or_else(|| {
            let (path, name) = (self.path().display(), name.to_string_lossy());
            Error::unavailable(format!("{path} has no symbol {name}"))
        })
    }
}
