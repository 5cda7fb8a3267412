//! Which of HIP's calls block or allocate, as far as their names tell.

use crate::record::CallKind;

const WAITS: &[&str] =
    &["hipDeviceSynchronize", "hipStreamSynchronize", "hipEventSynchronize", "hipCtxSynchronize"];

#[rustfmt::skip]
const BLOCKING_COPIES: &[&str] = &[
    "hipMemcpy", "hipMemcpyWithStream", "hipMemcpyHtoD", "hipMemcpyDtoH", "hipMemcpyToSymbol",
    "hipMemcpyFromSymbol", "hipMemcpy2D", "hipMemcpy3D", "hipMemcpyParam2D", "hipDrvMemcpy3D",
    "hipDrvMemcpy2DUnaligned", "hipMemcpyToArray", "hipMemcpyFromArray", "hipMemcpy2DToArray",
    "hipMemcpy2DFromArray", "hipMemcpyAtoH", "hipMemcpyHtoA",
];

#[rustfmt::skip]
const ALLOCATIONS: &[&str] = &[
    "hipMalloc", "hipExtMallocWithFlags", "hipMallocManaged", "hipMallocAsync",
    "hipMallocFromPoolAsync", "hipMallocPitch", "hipMemAllocPitch", "hipMalloc3D", "hipMemCreate",
];

const BLOCKING_FREES: &[&str] = &["hipFree"];

const OTHER_FREES: &[&str] = &["hipFreeAsync", "hipMemRelease"];

/// The name and kind that a live run gives the call. `None` if it neither blocks nor allocates.
pub(super) fn classify(function: &str) -> Option<(&'static str, CallKind)> {
    let function = function.strip_suffix("_spt").unwrap_or(function);
    let families = [
        (WAITS, CallKind::Wait),
        (BLOCKING_COPIES, CallKind::Copy { bytes: None, is_pageable: None }),
        (ALLOCATIONS, CallKind::Allocate(None)),
        (BLOCKING_FREES, CallKind::Free { address: None, is_blocking: true }),
        (OTHER_FREES, CallKind::Free { address: None, is_blocking: false }),
    ];
    families.into_iter().find_map(|(names, kind)| {
        Some((*names.iter().find(|name| name.eq_ignore_ascii_case(function))?, kind))
    })
}

pub(super) fn is_launch(function: &str) -> bool {
    function.contains("Launch") && !function.contains("HostFunc")
}

pub(super) fn is_copy(function: &str) -> bool {
    function.contains("Memcpy")
}
