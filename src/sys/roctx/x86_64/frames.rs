//! The calling thread's stack frames, and which loaded file an address belongs to.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::path::Path;

use crate::sys::{each_loaded, global_symbol};

unsafe extern "C" {
    // The unwinder, which the standard library links.
    fn _Unwind_Backtrace(visit: OnFrame, data: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, was_interrupted: &mut c_int) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

type OnFrame = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

pub(super) struct Frame {
    /// Where the function will go on.
    pub(super) address: usize,
    /// The function's stack pointer, just above the return address of the call that it is in.
    pub(super) stack_pointer: usize,
    /// It is in a signal handler, rather than in a call.
    pub(super) was_interrupted: bool,
}

/// Innermost first. It allocates nothing, and stops early at code that has no unwind tables.
pub(super) fn for_each_frame(mut visit: &mut dyn FnMut(Frame)) {
    unsafe extern "C" fn on_frame(context: *mut c_void, visit: *mut c_void) -> c_int {
        let mut interrupted = 0;
        // SAFETY: the unwinder passes a valid context, and `visit` is the argument below.
        unsafe {
            let address = _Unwind_GetIPInfo(context, &mut interrupted);
            let (stack_pointer, was_interrupted) = (_Unwind_GetCFA(context), interrupted != 0);
            let visit = &mut *visit.cast::<&mut dyn FnMut(Frame)>();
            visit(Frame { address, stack_pointer, was_interrupted });
        }
        0
    }
    // SAFETY: `on_frame` uses the pointer only during this call.
    unsafe { _Unwind_Backtrace(on_frame, (&raw mut visit).cast()) };
}

/// The addresses of each loaded file that `is_wanted` by its path.
pub(super) fn files(is_wanted: impl Fn(&Path) -> bool) -> Vec<Range<usize>> {
    let mut files = Vec::new();
    each_loaded(|loaded| {
        let whole = loaded.segments(libc::PT_LOAD).reduce(|first, last| first.start..last.end);
        files.extend(whole.filter(|_| is_wanted(&loaded.file)));
    });
    files
}

/// The addresses of the file that holds this crate.
pub(super) fn own_file() -> Range<usize> {
    file_at((own_file as *const ()).addr())
}

/// The addresses of the C library.
pub(super) fn libc_file() -> Range<usize> {
    file_defining(c"gnu_get_libc_version")
}

/// The addresses of the file whose definition of `symbol` the process uses.
pub(super) fn file_defining(symbol: &CStr) -> Range<usize> {
    file_at(global_symbol(symbol).map_or(0, |address| address.addr().get()))
}

fn file_at(address: usize) -> Range<usize> {
    files(|_| true).into_iter().find(|file| file.contains(&address)).unwrap_or_default()
}
