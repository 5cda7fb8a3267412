//! roctracer and rocprofiler-sdk, and the little of HIP that they need.

pub(crate) mod calls;
pub(crate) mod hip;
pub(crate) mod install;
pub(crate) mod roctracer;
pub(crate) mod sdk;
pub(crate) mod sdk_records;

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::base::sync::fork_generation;

/// Checks a hand-written struct against the numbers that a C compiler gave for AMD's headers.
macro_rules! check_layout {
    ($type:ty, $size:expr, $($field:ident: $offset:expr),+) => {
        #[cfg(target_pointer_width = "64")]
        const _: () = {
            assert!(size_of::<$type>() == $size);
            $(assert!(std::mem::offset_of!($type, $field) == $offset);)+
        };
    };
}
use check_layout;

/// # Safety
/// `text` must be null, or a terminated string that lives for `'a`.
unsafe fn bytes_of<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for `text`.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `first` must be null, or point to `count` values that live for `'a`.
unsafe fn slice_of<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for both.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// Says that a forked child's GPU work goes unseen. Returns true the first time in that child.
#[cold]
pub(crate) fn warn_of_fork() -> bool {
    static WARNED_IN: AtomicU32 = AtomicU32::new(0);
    let is_first = WARNED_IN.swap(fork_generation(), Ordering::Relaxed) != fork_generation();
    if is_first {
        crate::base::status::warn(
            "GPU work is not collected in a forked child: build the first ActivityLayer after the fork",
        );
    }
    is_first
}
