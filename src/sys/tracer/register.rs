//! Connects the runtime to rocprofiler-sdk, and tells whether that worked.
//!
//! As HIP and HSA start, each hands its table of functions to the library rocprofiler-register,
//! which passes it on to the SDK if it sees a sign of a profiler.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::base::Error;
use crate::sys::{self, environment, find};

const HSA_TABLE: c_int = 1;
/// The SDK sets it as HSA starts, to the value that HSA assumes anyway.
const LEGACY_TOOLS: &str = "HSA_TOOLS_ROCPROFILER_V1_TOOLS";

static HAS_HSA_TABLE: AtomicBool = AtomicBool::new(false);

/// The start of `HsaApiTable`.
#[repr(C)]
struct HsaTable {
    version: [u64; 2],
    core: *mut CoreTable,
}

/// The start of `CoreApiTable`.
#[repr(C)]
struct CoreTable {
    version: [u64; 2],
    init: usize,
    shut_down: extern "C" fn() -> u32,
}

type OnTable = unsafe extern "C" fn(c_int, u64, u64, *const *const HsaTable, u64, *const c_void);

/// Loads the SDK, and has it report when HSA reaches it. Call it before the SDK is configured.
///
/// # Errors
/// The SDK did not load, or other code has started it.
pub(crate) fn watch_for_hsa(sdk: find::Wanted, folders: &[PathBuf]) -> Result<(), Error> {
    type Subscribe = unsafe extern "C" fn(OnTable, c_int, usize) -> c_int;
    let library = environment::restoring(|| find::in_places(&[sdk], folders, Ok))?;
    let was_set = std::env::var_os(LEGACY_TOOLS).is_some();
    // SAFETY: the types are those of the SDK's header, and the last argument is never followed.
    let status = unsafe {
        let subscribe: Subscribe =
            library.required(c"rocprofiler_at_intercept_table_registration")?;
        subscribe(on_hsa_table, HSA_TABLE, was_set.into())
    };
    if status != 0 {
        return Err(Error::unsupported("rocprofiler-sdk has been started by other code"));
    }
    Ok(())
}

/// Whether rocprofiler-sdk is loaded and has been started.
pub(crate) fn is_sdk_started() -> bool {
    type Ask = extern "C" fn(&mut c_int) -> c_int;
    let (sdk, mut state) = (find::open_loaded("librocprofiler-sdk.so"), 0);
    // SAFETY: the type is that of the SDK's header.
    let ask = sdk.and_then(|sdk| unsafe { sdk.symbol::<Ask>(c"rocprofiler_is_initialized") });
    ask.is_some_and(|ask| ask(&mut state) == 0) && state != 0
}

/// Whether HSA has handed its table to the SDK, without which the SDK sees no work.
pub(crate) fn has_hsa_reached_sdk() -> bool {
    HAS_HSA_TABLE.load(SeqCst)
}

/// Gives rocprofiler-register its sign of a profiler: a global `rocprofiler_configure`.
///
/// The SDK's own way is a variable, with which child processes load the SDK too, or abort. Call
/// this after the SDK is configured, or it takes the symbol for another client's.
pub(crate) fn announce_profiler() -> Result<(), String> {
    let name = c"rocprofiler_configure";
    if sys::has_global_symbol(name) { Ok(()) } else { sys::export_symbol(name).map(drop) }
}

unsafe extern "C" fn on_hsa_table(
    _: c_int,
    _: u64,
    _: u64,
    tables: *const *const HsaTable,
    _: u64,
    was_variable_set: *const c_void,
) {
    /// The SDK aborts if HSA starts a second time, so HSA must stay started.
    extern "C" fn stay_started() -> u32 {
        0
    }
    // SAFETY: the SDK passes HSA's table so that tools can replace entries, before others use it.
    if let Some(core) = unsafe { tables.as_ref().and_then(|table| table.as_ref()?.core.as_mut()) } {
        core.shut_down = stay_started;
    }
    if was_variable_set.is_null() {
        environment::remove(LEGACY_TOOLS);
    }
    HAS_HSA_TABLE.store(true, SeqCst);
}
