//! Which of HIP's calls block or allocate, as far as their names tell.

use crate::record::CallKind;
use crate::sys::tracer::functions::{Function, Role};

/// The name and kind that a live run gives the call. `None` if it neither blocks nor allocates.
///
/// An async copy blocks only with pageable memory, which the files do not tell.
pub(super) fn classify(function: &str) -> Option<(&'static str, CallKind)> {
    let function = Function::named(function.strip_suffix("_spt").unwrap_or(function))?;
    let kind = match function.role {
        Role::Wait => CallKind::Wait,
        Role::Copy { stream: None, .. } => CallKind::Copy { bytes: None, is_pageable: None },
        Role::Allocate(_) => CallKind::Allocate(None),
        Role::Free => CallKind::Free { address: None, is_blocking: true },
        Role::FreeAsync | Role::Release => CallKind::Free { address: None, is_blocking: false },
        _ => return None,
    };
    Some((function.name, kind))
}

pub(super) fn is_launch(function: &str) -> bool {
    function.contains("Launch") && !function.contains("HostFunc")
}

pub(super) fn is_copy(function: &str) -> bool {
    function.contains("Memcpy")
}
