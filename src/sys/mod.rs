//! Finds and loads AMD's libraries, and holds their pointer tables and C layouts.

// The one place where the do-nothing backend is chosen. Both files have the same signatures.
#[cfg(feature = "thread-trace")]
pub(crate) mod decoder;
pub(crate) mod elf;
pub(crate) mod environment;
pub(crate) mod find;
pub(crate) mod hsa;
#[cfg_attr(
    all(target_os = "linux", feature = "enable", not(feature = "disable")),
    path = "loader/linux.rs"
)]
#[cfg_attr(
    not(all(target_os = "linux", feature = "enable", not(feature = "disable"))),
    path = "loader/inert.rs"
)]
mod loader;
pub(crate) mod roctx;
pub(crate) mod tool;
pub(crate) mod tracer;

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use loader::*;

use crate::base::Error;
pub(crate) use crate::base::os::*;

/// Who can see a loaded library's symbols.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Visibility {
    Local,
    Global,
}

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

/// Runs the body of a callback from C, which a panic must not leave.
#[inline]
pub(crate) fn contain<R>(body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Keeps [`crate::base::sync::fork_generation`] up to date from now on.
pub(crate) fn watch_forks() {
    extern "C" fn forked() {
        crate::base::sync::count_fork();
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| in_forked_child(forked));
}
