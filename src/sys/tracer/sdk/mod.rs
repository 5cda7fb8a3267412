//! `librocprofiler-sdk`, configured from inside the process, which it allows once.
//!
//! `session` runs the SDK's callbacks and passes what they say to a [`Client`]. The SDK cannot tell
//! which thread or stream launched a kernel, so `hsa_hooks` and `hip_hooks` find that out.
//! It uses the rest of `sys`, and `base`.

mod api;
mod client;
mod hip_hooks;
mod hsa_hooks;
mod idle;
mod queues;
pub(crate) mod records;
mod session;
mod slots;
mod table;

pub(crate) use api::{Api, LIBRARY};
pub(crate) use client::{Client, HipClient, UNWANTED_ID};
pub(crate) use idle::{is_tracing, set_tracing};
pub(crate) use session::Session;
