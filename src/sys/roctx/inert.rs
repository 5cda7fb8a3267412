//! The functions of `linux.rs` for the build that does nothing.

pub(crate) fn at_thread_exit(_: extern "C" fn(usize)) {}
