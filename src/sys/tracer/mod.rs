//! AMD's two tracers, roctracer and rocprofiler-sdk, and the little of HIP that they need.
//!
//! It may use `base` and the rest of `sys`.

pub(crate) mod arguments;
pub(crate) mod calls;
pub(crate) mod code_ids;
mod ffi;
mod fork;
pub(crate) mod functions;
pub(crate) mod hip;
pub(crate) mod hip_exit;
pub(crate) mod hip_graphs;
pub(crate) mod hip_handlers;
pub(crate) mod hip_requeue;
pub(crate) mod install;
pub(crate) mod register;
pub(crate) mod roctracer;
pub(crate) mod sdk;
pub(crate) mod watched;

use ffi::{bytes_of, check_layout, slice_of};
pub(crate) use fork::warn_of_fork;
