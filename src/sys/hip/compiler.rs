//! Compiles kernels at run time with hiprtc, for whichever GPU is there.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null;

use super::call::{Handle, call, library};
use crate::base::Error;
use crate::sys::{Library, find};

/// The code object of `source` for HIP's current device.
pub(super) fn compile(source: &CStr) -> Result<Vec<u8>, Error> {
    let hiprtc = find::anywhere(&[library("libhiprtc.so")], Ok)?;
    let (mut program, mut size): (Handle, usize) = (0, 0);
    // SAFETY: the types are those of hiprtc.h, the strings are terminated, and `code` has the size
    // that hiprtc asked for.
    unsafe {
        call!(hiprtc, c"hiprtcCreateProgram"(
            &mut program => *mut Handle,
            source.as_ptr() => *const c_char,
            c"self_test.hip".as_ptr() => *const c_char,
            0 => c_int,
            null() => *const c_void,
            null() => *const c_void,
        ))?;
        call!(hiprtc, c"hiprtcCompileProgram"(program => Handle, 0 => c_int, null() => *const c_void))
            .map_err(|error| match log(&hiprtc, program) {
                Ok(log) => Error::failed(format!("{error}: {log}")),
                Err(_) => error,
            })?;
        call!(hiprtc, c"hiprtcGetCodeSize"(program => Handle, &mut size => *mut usize))?;
        let mut code = vec![0; size];
        call!(hiprtc, c"hiprtcGetCode"(program => Handle, code.as_mut_ptr() => *mut u8))?;
        Ok(code)
    }
}

/// # Safety
/// `program` must be one of `hiprtc`'s.
unsafe fn log(hiprtc: &Library, program: Handle) -> Result<String, Error> {
    let mut size = 0;
    // SAFETY: the types are those of hiprtc.h, and `log` has the size that hiprtc asked for.
    unsafe {
        call!(hiprtc, c"hiprtcGetProgramLogSize"(program => Handle, &mut size => *mut usize))?;
        let mut log = vec![0; size + 1];
        call!(hiprtc, c"hiprtcGetProgramLog"(program => Handle, log.as_mut_ptr() => *mut u8))?;
        Ok(String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).into())
    }
}
