//! The backend that does nothing: no library can be opened, so nothing above it ever starts.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use super::visibility::Visibility;

/// Never made.
#[derive(Debug)]
pub(crate) struct Library(PathBuf);

impl Library {
    pub(crate) fn open(_: &Path, _: Visibility) -> Result<Self, String> {
        Err(crate::base::env::why_off().into())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// # Safety
    /// None is needed; the signature is the other backend's.
    pub(crate) unsafe fn symbol<T: Copy>(&self, _: &CStr) -> Option<T> {
        None
    }
}

pub(crate) fn loaded_files() -> Vec<PathBuf> {
    Vec::new()
}

/// # Safety
/// None is needed; the signature is the other backend's.
pub(crate) unsafe fn reset_thread_locals(_: &Path) {}

/// # Safety
/// None is needed; the signature is the other backend's.
pub(crate) unsafe fn redirect_import(_: &Path, _: &CStr, _: usize) -> bool {
    false
}

pub(crate) fn export_symbol(_: &CStr) -> Result<bool, String> {
    Err(crate::base::env::why_off().into())
}

pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b
}

pub(crate) fn is_privileged() -> bool {
    false
}

pub(crate) fn has_global_symbol(_: &CStr) -> bool {
    false
}
