//! Calls a function of HIP or hiprtc by its name.

use std::ffi::{CStr, c_int};

use crate::base::Error;
use crate::sys::Visibility;
use crate::sys::find::Wanted;

/// One of HIP's opaque pointers.
pub(super) type Handle = usize;

pub(super) const fn library(stem: &'static str) -> Wanted {
    Wanted { stem, versions: &["8", "7", "6", "5"], visibility: Visibility::Local }
}

pub(super) fn check(function: &CStr, status: c_int) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        _ => Err(Error::failed(format!("{} gave error {status}", function.to_string_lossy()))),
    }
}

/// `call!(library, c"hipInit"(0 => c_uint))`, in an `unsafe` block: the types must be the function's.
macro_rules! call {
    ($library:expr, $name:literal($($value:expr => $type:ty),* $(,)?)) => {
        $library
            .required::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>($name)
            .and_then(|function| super::call::check($name, function($($value),*)))
    };
}

pub(super) use call;
