//! Keeps the program's exit code when AMD's tool aborts as it finalises.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, usize), data: usize) -> c_int;
}

/// What `main` returned, or what `exit` was given.
pub(super) static EXIT_CODE: AtomicI32 = AtomicI32::new(0);

/// For a process that is ending. From now on, an abort ends it with its own exit code.
pub(crate) fn keep_exit_code_on_abort() {
    extern "C" fn note_code(code: c_int, _: usize) {
        EXIT_CODE.store(code, Relaxed);
    }
    extern "C" fn on_abort(_: c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(EXIT_CODE.load(Relaxed)) }
    }
    // SAFETY: both handlers have the expected types. One that is registered during `exit` runs next.
    unsafe {
        on_exit(note_code, 0);
        libc::signal(libc::SIGABRT, (on_abort as *const ()).expose_provenance());
    }
}
