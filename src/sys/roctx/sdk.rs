//! The rocprofiler-sdk that rocprofv3 has started in this process.

use std::ffi::{c_char, c_int, c_void};

use crate::sys::find;

type Configure = extern "C" fn(u32, *const c_char, u32, *mut c_void) -> *const c_void;

pub(crate) struct Sdk {
    is_initialized: extern "C" fn(&mut c_int) -> c_int,
    is_finalized: extern "C" fn(&mut c_int) -> c_int,
    force_configure: extern "C" fn(Configure) -> c_int,
}

impl Sdk {
    pub(crate) fn loaded() -> Option<Self> {
        let sdk = find::open_loaded("librocprofiler-sdk.so")?;
        // SAFETY: the fields have the types that `registration.h` declares.
        unsafe {
            Some(Self {
                is_initialized: sdk.symbol(c"rocprofiler_is_initialized")?,
                is_finalized: sdk.symbol(c"rocprofiler_is_finalized")?,
                force_configure: sdk.symbol(c"rocprofiler_force_configure")?,
            })
        }
    }

    /// Whether the tool is writing its output, or the SDK has shut down.
    pub(crate) fn is_finalizing(&self) -> bool {
        let mut status = 0;
        (self.is_finalized)(&mut status);
        status != 0
    }

    /// With two clients, the SDK lets rocprofv3 write its files before it looks for open ranges.
    /// This one declines to be configured, so it has no context and subscribes to nothing.
    pub(crate) fn add_idle_client(&self) {
        extern "C" fn decline(_: u32, _: *const c_char, _: u32, _: *mut c_void) -> *const c_void {
            std::ptr::null()
        }
        let mut status = 0;
        (self.is_initialized)(&mut status);
        // Any earlier, this would start the SDK, and so lock other clients out.
        if status == 1 {
            (self.force_configure)(decline);
        }
    }
}
