//! The least that a client of either tracer can do: give launches an id, and count their records.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::subject;

static TRACER: OnceLock<Library> = OnceLock::new();
static IS_TRACING: AtomicBool = AtomicBool::new(false);
static RECORDS: AtomicU64 = AtomicU64::new(0);
static CONTEXT: AtomicU64 = AtomicU64::new(0);
static POOL: AtomicU64 = AtomicU64::new(0);

/// The result flushes, and gives the count so far. Without `is_tracing` the client is only set up.
pub fn start(is_tracing: bool) -> Box<dyn Fn() -> u64 + Sync> {
    IS_TRACING.store(is_tracing, Relaxed);
    let lib = subject::rocm().join("lib");
    // SAFETY: these are AMD's libraries.
    let open = |name| unsafe { Library::open(Some(lib.join(name)), RTLD_NOW | RTLD_GLOBAL) };
    std::mem::forget(open("libamdhip64.so").unwrap());
    let is_sdk = subject::tracer() == "sdk";
    if is_sdk {
        TRACER.get_or_init(|| open("librocprofiler-sdk.so.1").unwrap());
        call("rocprofiler_force_configure", &[configure as *const () as u64]);
    } else {
        TRACER.get_or_init(|| open("libroctracer64.so.4").unwrap());
        start_roctracer();
    }
    Box::new(move || {
        if !is_sdk {
            call("roctracer_flush_activity_expl", &[POOL.load(Relaxed)]);
        }
        RECORDS.load(Relaxed)
    })
}

/// Starts or stops a client that is set up.
pub fn switch(is_on: bool) {
    const HIP_OPS: u64 = 2;
    const HIP_API: u64 = 3;
    const DISPATCH: u64 = 0;
    let (context, pool) = (CONTEXT.load(Relaxed), POOL.load(Relaxed));
    match (&*subject::tracer(), is_on) {
        ("sdk", true) => call("rocprofiler_start_context", &[context]),
        ("sdk", false) => call("rocprofiler_stop_context", &[context]),
        (_, true) => {
            call("roctracer_enable_domain_callback", &[HIP_API, ignore as *const () as u64]);
            call("roctracer_enable_op_activity_expl", &[HIP_OPS, DISPATCH, pool]);
        }
        (_, false) => {
            call("roctracer_disable_op_activity", &[HIP_OPS, DISPATCH]);
            call("roctracer_disable_domain_callback", &[HIP_API]);
        }
    }
}

extern "C" fn ignore() {}

fn call(name: &str, arguments: &[u64]) {
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64) -> c_int;
    let [a, b, c, d, e, f, g] = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
    // SAFETY: all these functions take integers and pointers, and ignore any further ones.
    let status =
        unsafe { TRACER.get().unwrap().get::<Function>(name).unwrap()(a, b, c, d, e, f, g) };
    assert_eq!(status, 0, "{name}");
}

fn start_roctracer() {
    extern "C" fn count(begin: u64, end: u64) {
        RECORDS.fetch_add((end - begin) / 64, Relaxed);
    }
    let properties = [0, 256 * 1024, 0, 0, count as *const () as u64, 0];
    call("roctracer_open_pool_expl", &[properties.as_ptr() as u64, POOL.as_ptr() as u64]);
    if IS_TRACING.load(Relaxed) {
        switch(true);
    }
}

extern "C" fn configure() -> &'static [u64; 4] {
    Box::leak(Box::new([32, start_sdk as *const () as u64, 0, 0]))
}

extern "C" fn start_sdk() -> c_int {
    const DISPATCH_CALLBACK: u64 = 12;
    const COMPLETE: [u32; 1] = [2];
    const COPY_AND_DISPATCH: [u32; 2] = [10, 11];
    extern "C" fn count() {
        RECORDS.fetch_add(1, Relaxed);
    }
    extern "C" fn no_id() -> c_int {
        0
    }
    call("rocprofiler_create_context", &[CONTEXT.as_ptr() as u64]);
    let (context, count) = (CONTEXT.load(Relaxed), count as *const () as u64);
    let service = [context, DISPATCH_CALLBACK, COMPLETE.as_ptr() as u64, 1, count];
    call("rocprofiler_configure_callback_tracing_service", &service);
    let requests = [context, COPY_AND_DISPATCH.as_ptr() as u64, 2, no_id as *const () as u64];
    call("rocprofiler_configure_external_correlation_id_request_service", &requests);
    if IS_TRACING.load(Relaxed) {
        switch(true);
    } else {
        hear_of_kernels();
    }
    0
}

/// The SDK names a kernel only as it is loaded, so a client that starts later must listen all along.
fn hear_of_kernels() {
    const CODE_OBJECT: u64 = 10;
    let (mut context, ignore) = (0, ignore as *const () as u64);
    call("rocprofiler_create_context", &[&raw mut context as u64]);
    call("rocprofiler_configure_callback_tracing_service", &[context, CODE_OBJECT, 0, 0, ignore]);
    call("rocprofiler_start_context", &[context]);
}
