//! Loads the SDK, and holds its functions.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;

use super::records::Agent;
use crate::base::Error;
use crate::sys::find::{self, Wanted};
use crate::sys::tracer::{bytes_of, check_layout};
use crate::sys::{Library, Visibility};

/// Its symbols must be global: HIP and HSA look for them as they start, and abort otherwise.
pub(crate) const LIBRARY: Wanted =
    Wanted { stem: "librocprofiler-sdk.so", versions: &["1", "0"], visibility: Visibility::Global };

pub(super) type Handle = u64;
pub(super) type Data = *mut c_void;
type Configure = extern "C" fn(u32, *const c_char, u32, Data) -> &'static Callbacks;
type OnRequest = extern "C" fn(u64, Handle, u32, u32, u64, &mut u64, Data) -> c_int;
type OnTable = unsafe extern "C" fn(u32, u64, u64, *const Data, u64, Data);
type OnAgents = unsafe extern "C" fn(u32, *const &Agent, usize, Data) -> c_int;

#[repr(C)]
pub(super) struct Callbacks {
    pub(super) size: usize,
    pub(super) initialize: extern "C" fn(Data, Data) -> c_int,
    pub(super) finalize: extern "C" fn(Data),
    pub(super) data: usize,
}
check_layout!(Callbacks, 32, size: 0, initialize: 8, finalize: 16, data: 24);

pub(crate) struct Api {
    pub(crate) path: PathBuf,
    pub(super) force_configure: unsafe extern "C" fn(Configure) -> c_int,
    pub(super) create_context: unsafe extern "C" fn(&mut Handle) -> c_int,
    pub(super) trace_to_callback:
        unsafe extern "C" fn(Handle, u32, *const u32, usize, *const (), usize) -> c_int,
    pub(super) request_ids:
        unsafe extern "C" fn(Handle, &[u32; 2], usize, OnRequest, usize) -> c_int,
    pub(super) request_tables: unsafe extern "C" fn(OnTable, u32, usize) -> c_int,
    pub(super) query_agents: unsafe extern "C" fn(u32, OnAgents, usize, usize) -> c_int,
    pub(super) start_context: unsafe extern "C" fn(Handle) -> c_int,
    pub(super) stop_context: unsafe extern "C" fn(Handle) -> c_int,
    pub(super) status_string: unsafe extern "C" fn(c_int) -> *const c_char,
    // These three are from glibc, which the SDK links.
    pub(super) on_exit: unsafe extern "C" fn(extern "C" fn(c_int, Data), usize) -> c_int,
    pub(super) flush_stream: unsafe extern "C" fn(usize) -> c_int,
    pub(super) exit_now: unsafe extern "C" fn(c_int) -> !,
}

impl Api {
    pub(crate) fn load(folders: &[PathBuf]) -> Result<Self, Error> {
        find::in_places(&[LIBRARY], folders, Self::bind)
    }

    fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the fields have the types of the SDK's headers, where a handle is a struct of
        // one 64-bit integer, which is passed as that integer is.
        unsafe {
            Ok(Self {
                path: library.path().into(),
                force_configure: library.required(c"rocprofiler_force_configure")?,
                create_context: library.required(c"rocprofiler_create_context")?,
                trace_to_callback: library
                    .required(c"rocprofiler_configure_callback_tracing_service")?,
                request_ids: library
                    .required(c"rocprofiler_configure_external_correlation_id_request_service")?,
                request_tables: library.required(c"rocprofiler_at_intercept_table_registration")?,
                query_agents: library.required(c"rocprofiler_query_available_agents")?,
                start_context: library.required(c"rocprofiler_start_context")?,
                stop_context: library.required(c"rocprofiler_stop_context")?,
                status_string: library.required(c"rocprofiler_get_status_string")?,
                on_exit: library.required(c"on_exit")?,
                flush_stream: library.required(c"fflush")?,
                exit_now: library.required(c"_exit")?,
            })
        }
    }

    /// Status numbers differ between versions, so the error quotes the SDK's text for one.
    pub(super) fn check(&self, status: c_int, doing: &str) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the result is null or a static string.
        let text = unsafe { bytes_of((self.status_string)(status)) }.unwrap_or(b"no reason given");
        let text = String::from_utf8_lossy(text);
        Err(Error::failed(format!("rocprofiler-sdk could not {doing}: {text}")))
    }
}
