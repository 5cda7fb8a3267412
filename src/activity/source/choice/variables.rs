//! The only variables that the crate leaves in the environment. The status names each.
//!
//! Call these only as a layer is built, when the program is unlikely to be changing it too.

use std::ffi::CStr;

use crate::base::{os, status};
use crate::sys::{self, find};

/// Makes HIP 6 launch a graph's kernels one by one, unless it has started already.
pub(super) fn avoid_graph_packets() {
    if !sys::hsa::is_started() {
        set(c"DEBUG_CLR_GRAPH_PACKET_CAPTURE=0", "HIP 6 can crash when it traces a graph");
    }
}

/// These versions of the SDK wait for each kernel on one of four threads, and so hang once more
/// kernels than that depend on each other. Their older way to watch a queue has no such limit, but
/// is the one that corrupts the heap on ROCm 7.2.
pub(super) fn avoid_hanging_collectives(is_rocm_7_2: bool) {
    if find::sdk_version().is_some_and(|version| ([1, 3, 2]..[1, 4, 2]).contains(&version)) {
        let more_threads = c"ROCPROFILER_ASYNC_SIGNAL_HANDLER_THREADS=64";
        let entry = if is_rocm_7_2 { more_threads } else { c"ROCPROFILER_QUEUE_INTERPOSITION=0" };
        set(entry, "this rocprofiler-sdk can hang collectives and graphs with branches");
    }
}

/// For a process that cannot export a symbol, as it has no `/proc` or no `memfd_create`.
pub(super) fn force_sdk_load() {
    set(c"ROCPROFILER_REGISTER_FORCE_LOAD=1", "the runtime would not find rocprofiler-sdk");
}

/// A value that the user has set stays.
fn set(entry: &'static CStr, risk: &str) {
    let text = entry.to_string_lossy();
    if text.split_once('=').is_some_and(|(name, _)| std::env::var_os(name).is_none()) {
        os::add_to_environment(entry);
        let line = format!("{text}, which child processes inherit: without it, {risk}");
        status::update(|status| status.variables.push(line));
    }
}
