//! Keeps the program's exit code when AMD's tool aborts during `exit`.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, usize), data: usize) -> c_int;
}

/// If an exit handler that is registered already aborts, the process ends with the code of `exit`.
pub(crate) fn keep_exit_code_on_abort() {
    static CODE: AtomicI32 = AtomicI32::new(0);
    extern "C" fn on_abort(_: c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(CODE.load(Relaxed)) }
    }
    extern "C" fn catch_abort(code: c_int, _: usize) {
        CODE.store(code, Relaxed);
        // SAFETY: the handler has the type that `signal` expects.
        unsafe { libc::signal(libc::SIGABRT, (on_abort as *const ()).expose_provenance()) };
    }
    // SAFETY: the handler ignores its data. It may be registered during `exit`, and then runs next.
    unsafe { on_exit(catch_abort, 0) };
}
