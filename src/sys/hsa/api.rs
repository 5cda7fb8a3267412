//! The runtime's functions, and the checked calls that the other files build on.

use std::ffi::{CStr, c_char, c_int, c_void};

use once_cell::sync::OnceCell;

use super::consts::{Attribute, Other, SUCCESS, SYSTEM_VERSION_MAJOR, System, text_of};
use crate::base::Error;
use crate::sys::{Library, Visibility, find};

const LIBRARY: find::Wanted =
    find::Wanted { stem: "libhsa-runtime64.so", versions: &["1"], visibility: Visibility::Local };

static API: OnceCell<Api> = OnceCell::new();

pub(super) type Status = u32;
/// Every `hsa_*_t` handle is a struct of one `uint64_t`, which is passed as the integer is.
pub(super) type Handle = u64;
type Visit = unsafe extern "C" fn(Handle, *mut c_void) -> Status;
type VisitSymbol = unsafe extern "C" fn(Handle, Handle, Handle, *mut c_void) -> Status;
type SignalHandler = unsafe extern "C" fn(i64, *mut c_void) -> bool;
pub(super) type Iterate = unsafe extern "C" fn(Handle, Visit, *mut c_void) -> Status;
pub(super) type GetInfo = unsafe extern "C" fn(Handle, u32, *mut c_void) -> Status;

/// `hsa_amd_profiling_dispatch_time_t` and `hsa_amd_profiling_async_copy_time_t`.
#[repr(C)]
#[derive(Default)]
pub(super) struct Ticks {
    pub(super) start: u64,
    pub(super) end: u64,
}

/// A function and its name, for errors.
#[derive(Clone, Copy)]
pub(super) struct Function<F> {
    name: &'static str,
    pub(super) call: F,
}

macro_rules! api {
    ($($name:ident: $signature:ty,)*) => {
        pub(crate) struct Api {
            $(pub(super) $name: Function<$signature>,)*
        }

        impl Api {
            fn bind(library: Library) -> Result<Self, Error> {
                Ok(Self {$($name: Function {
                    name: stringify!($name),
                    call: {
                        let name = concat!(stringify!($name), "\0").as_bytes();
                        let name = CStr::from_bytes_with_nul(name).unwrap_or_default();
                        // SAFETY: the signature is that of AMD's headers.
                        unsafe { library.required(name) }?
                    },
                },)*})
            }
        }
    };
}

api! {
    hsa_init: unsafe extern "C" fn() -> Status,
    hsa_shut_down: unsafe extern "C" fn() -> Status,
    hsa_status_string: unsafe extern "C" fn(Status, *mut *const c_char) -> Status,
    hsa_system_get_info: unsafe extern "C" fn(u32, *mut c_void) -> Status,
    hsa_iterate_agents: unsafe extern "C" fn(Visit, *mut c_void) -> Status,
    hsa_agent_get_info: GetInfo,
    hsa_agent_iterate_isas: Iterate,
    hsa_isa_get_info_alt: GetInfo,
    hsa_agent_iterate_regions: Iterate,
    hsa_region_get_info: GetInfo,
    hsa_amd_agent_iterate_memory_pools: Iterate,
    hsa_amd_memory_pool_get_info: GetInfo,
    hsa_executable_iterate_agent_symbols:
        unsafe extern "C" fn(Handle, Handle, VisitSymbol, *mut c_void) -> Status,
    hsa_executable_symbol_get_info: GetInfo,
    hsa_signal_create: unsafe extern "C" fn(i64, u32, *const Handle, *mut Handle) -> Status,
    hsa_signal_destroy: unsafe extern "C" fn(Handle) -> Status,
    hsa_signal_load_scacquire: unsafe extern "C" fn(Handle) -> i64,
    hsa_signal_store_screlease: unsafe extern "C" fn(Handle, i64),
    hsa_signal_wait_scacquire: unsafe extern "C" fn(Handle, u32, i64, u64, u32) -> i64,
    hsa_amd_signal_async_handler:
        unsafe extern "C" fn(Handle, u32, i64, SignalHandler, *mut c_void) -> Status,
    hsa_amd_profiling_set_profiler_enabled: unsafe extern "C" fn(usize, c_int) -> Status,
    hsa_amd_profiling_async_copy_enable: unsafe extern "C" fn(bool) -> Status,
    hsa_amd_profiling_get_dispatch_time:
        unsafe extern "C" fn(Handle, Handle, *mut Ticks) -> Status,
    hsa_amd_profiling_get_async_copy_time:
        unsafe extern "C" fn(Handle, *mut Ticks) -> Status,
}

/// Whether an HSA runtime is loaded and initialised. It neither loads nor starts one.
pub(crate) fn is_started() -> bool {
    started().is_some()
}

/// The runtime, if someone has started it.
///
/// It does not count as a user of the runtime: `hsa_init` would deadlock in a tracer's callback
/// while the runtime shuts down.
pub(crate) fn started() -> Option<&'static Api> {
    let api = API.get().or_else(|| find::loaded(LIBRARY.stem).and_then(|_| load().ok()))?;
    api.system(SYSTEM_VERSION_MAJOR).is_ok().then_some(api)
}

pub(super) fn load() -> Result<&'static Api, Error> {
    if let Some(api) = API.get() {
        return Ok(api);
    }
    // Bound outside the cell, so that no thread waits there for one that waits for the loader.
    let api = find::anywhere(&[LIBRARY], Api::bind)?;
    Ok(API.get_or_init(|| api))
}

impl Api {
    pub(crate) fn system<T: Default>(&self, attribute: System<T>) -> Result<T, Error> {
        let mut value = T::default();
        // SAFETY: the attribute's type is `T`, and the call checks that the runtime is started.
        self.checked(self.hsa_system_get_info, |get| unsafe {
            get(attribute.id, (&raw mut value).cast())
        })?;
        Ok(value)
    }

    pub(crate) fn enable_copy_profiling(&self) -> Result<(), Error> {
        // SAFETY: the call checks that the runtime is started.
        self.checked(self.hsa_amd_profiling_async_copy_enable, |enable| unsafe { enable(true) })
    }

    /// Makes a call, and turns a bad status into an error in AMD's own words.
    pub(super) fn checked<F>(
        &self,
        function: Function<F>,
        call: impl FnOnce(F) -> Status,
    ) -> Result<(), Error> {
        match call(function.call) {
            SUCCESS => Ok(()),
            status => Err(Error::failed(format!("{}: {}", function.name, self.explain(status)))),
        }
    }

    fn explain(&self, status: Status) -> String {
        let mut text = std::ptr::null();
        // SAFETY: on success the call stores a pointer to a static, terminated string.
        unsafe {
            if (self.hsa_status_string.call)(status, &raw mut text) == SUCCESS && !text.is_null() {
                return CStr::from_ptr(text).to_string_lossy().into();
            }
        }
        format!("status {status:#x}")
    }

    /// # Safety
    /// `handle` must be a live object of the kind that `get` and `attribute` are for.
    pub(super) unsafe fn info<Of, T: Default>(
        &self,
        get: Function<GetInfo>,
        handle: Handle,
        attribute: Attribute<Of, T>,
    ) -> Result<T, Error> {
        let mut value = T::default();
        // SAFETY: the caller vouches for the handle, and the attribute's type is `T`.
        self.checked(get, |get| unsafe { get(handle, attribute.id, (&raw mut value).cast()) })?;
        Ok(value)
    }

    /// A name whose length is an attribute of its own.
    ///
    /// # Safety
    /// As for [`Self::info`], and `length` must be the length of `text`.
    pub(super) unsafe fn long_name(
        &self,
        get: Function<GetInfo>,
        handle: Handle,
        (length, text): (Other<u32>, u32),
    ) -> Result<String, Error> {
        // SAFETY: the caller vouches for the handle.
        let length = unsafe { self.info(get, handle, length) }?;
        // Some lengths count a terminator, and some names have none.
        let mut bytes = vec![0u8; length as usize + 1];
        // SAFETY: as above, and there is room for the name.
        self.checked(get, |get| unsafe { get(handle, text, bytes.as_mut_ptr().cast()) })?;
        Ok(text_of(&bytes))
    }
}

/// The callback of the runtime's `iterate` functions.
///
/// # Safety
/// `list` must point to a `Vec<Handle>`.
pub(super) unsafe extern "C" fn collect(handle: Handle, list: *mut c_void) -> Status {
    // SAFETY: the caller vouches for `list`.
    unsafe { (*list.cast::<Vec<Handle>>()).push(handle) };
    SUCCESS
}
