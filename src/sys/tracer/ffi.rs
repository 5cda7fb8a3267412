//! Reads the C data that both tracers pass.

use std::ffi::{CStr, c_char};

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
pub(super) use check_layout;

/// # Safety
/// `text` must be null, or a terminated string that lives for `'a`.
pub(super) unsafe fn bytes_of<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: the caller vouches for `text`.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// # Safety
/// `first` must be null, or point to `count` values that live for `'a`.
pub(super) unsafe fn slice_of<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for both.
    if first.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
