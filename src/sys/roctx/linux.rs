//! Symbols that are looked up in the whole process.

use std::ffi::{CStr, c_int};

/// # Safety
/// `T` must be the symbol's pointer type.
unsafe fn global_symbol<T>(name: &CStr) -> Option<T> {
    // SAFETY: `name` is terminated, and the caller vouches for `T`. A null address reads as `None`.
    unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}

/// Runs `handler` as this thread ends, before the thread-locals that it has now are destroyed.
pub(crate) fn at_thread_exit(handler: extern "C" fn(usize)) {
    type Register = unsafe extern "C" fn(extern "C" fn(usize), usize, *const ()) -> c_int;
    // SAFETY: this is the function's type in glibc, which AMD's libraries need. The last argument
    // is an address in the library that must stay loaded until the handler has run.
    unsafe {
        if let Some(register) = global_symbol::<Register>(c"__cxa_thread_atexit_impl") {
            register(handler, 0, handler as *const ());
        }
    }
}
