//! Opens HIP, and calls its functions by name.

use std::ffi::{c_int, c_uint, c_void};
use std::path::PathBuf;

/// One of HIP's opaque pointers, which any thread may use.
pub type Handle = usize;

/// Calls a function by name, with each argument's C type, and gives its status:
/// `status!(hip, hipSetDevice(1 => c_int))`.
macro_rules! status {
    ($library:expr, $name:ident($($value:expr => $type:ty),* $(,)?)) => {{
        // SAFETY: the types are those of HIP's headers, and pointers outlive the call.
        unsafe {
            let function: unsafe extern "C" fn($($type),*) -> std::ffi::c_int =
                $library.function(stringify!($name));
            function($($value),*)
        }
    }};
}

/// As [`status!`], but the call must succeed.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),* $(,)?)) => {{
        // SAFETY: as in `status!`, which is not called so that this macro can be imported alone.
        let status = unsafe {
            let function: unsafe extern "C" fn($($type),*) -> std::ffi::c_int =
                $library.function(stringify!($name));
            function($($value),*)
        };
        assert_eq!(status, 0, stringify!($name));
    }};
}

pub(crate) use {call, status};

/// A library of ROCm's, which is never closed.
pub struct Library(std::mem::ManuallyDrop<libloading::Library>);

impl Library {
    pub fn open(name: &str) -> Self {
        let named = std::env::var_os("ROCM_PATH").map(|root| PathBuf::from(root).join("lib"));
        let folders = named.into_iter().chain(["".into(), "/opt/rocm/lib".into()]);
        let mut errors = Vec::new();
        for folder in folders {
            // SAFETY: these are AMD's libraries.
            match unsafe { libloading::Library::new(folder.join(name)) } {
                Ok(library) => return Self(std::mem::ManuallyDrop::new(library)),
                Err(error) => errors.push(error),
            }
        }
        panic!("{name} was not found; set ROCM_PATH: {errors:?}")
    }

    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller knows the type, and the library is never closed.
        *unsafe { self.0.get::<F>(name) }.expect(name)
    }
}

type Launch = unsafe extern "C" fn(
    Handle,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    c_uint,
    Handle,
    *mut c_void,
    *mut c_void,
) -> c_int;

pub struct Hip {
    library: Library,
    /// Looked up once, so that benchmarks time the launch alone.
    pub(super) launch: Launch,
}

impl Hip {
    /// Loads HIP for good, and starts it.
    pub fn open() -> &'static Self {
        let library = Library::open("libamdhip64.so");
        call!(library, hipInit(0 => c_uint));
        // SAFETY: `Launch` is the function's type.
        let launch = unsafe { library.function("hipModuleLaunchKernel") };
        Box::leak(Box::new(Self { library, launch }))
    }

    /// # Safety
    /// `F` must be the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller knows the type.
        unsafe { self.library.function(name) }
    }

    pub fn set_device(&self, ordinal: i32) {
        call!(self, hipSetDevice(ordinal => c_int));
    }

    pub fn take_last_error(&self) -> c_int {
        status!(self, hipGetLastError())
    }
}
