//! The backend that does nothing: no library can be opened, so nothing above it ever starts.

use std::ffi::CStr;
use std::path::{Path, PathBuf};

use super::Visibility;

pub(crate) const ENABLED: bool = false;

/// Never made.
#[derive(Debug)]
pub(crate) struct Library(PathBuf);

impl Library {
    pub(crate) fn open(_: &Path, _: Visibility) -> Result<Self, String> {
        Err(crate::env::why_off().into())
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

pub(crate) fn has_global_symbol(_: &CStr) -> bool {
    false
}

pub(crate) fn now_ns() -> u64 {
    0
}

pub(crate) fn thread_id() -> u64 {
    0
}

pub(crate) fn thread_name() -> String {
    String::new()
}

pub(crate) fn host_name() -> Option<String> {
    None
}

pub(crate) fn add_to_environment(_: &'static CStr) {}

pub(crate) fn is_locked_elsewhere(_: &std::fs::File) -> bool {
    false
}

pub(crate) fn at_exit(_: extern "C" fn()) {}

pub(crate) fn in_forked_child(_: extern "C" fn()) {}

pub(crate) fn demangle(_: &str) -> Option<String> {
    None
}
