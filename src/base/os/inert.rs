//! The functions of `linux.rs` for the build that does nothing.

use std::ffi::CStr;
use std::thread::Thread;

pub(crate) fn now_ns() -> u64 {
    0
}

pub(crate) fn thread_id() -> u64 {
    0
}

pub(crate) fn with_signals_blocked<R>(body: impl FnOnce() -> R) -> R {
    body()
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<Thread> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(body)?.thread().clone())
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

pub(crate) fn write_stderr(_: &str) {}

pub(crate) fn at_exit(_: extern "C" fn()) {}

pub(crate) fn in_forked_child(_: extern "C" fn()) {}

pub(crate) fn prefetch<T>(_: *const T) {}
