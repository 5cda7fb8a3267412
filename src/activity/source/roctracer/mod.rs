//! Records from roctracer, AMD's older tracer. It calls us in each HIP call, on the calling thread,
//! and later hands over a record of each kernel and copy with that call's id.
//!
//! roctracer does not say how many records a call will bring, and HIP holds records back until it
//! is asked. `listener` and `launching` note each call, `launches` matches records to those notes,
//! and `fetch` asks HIP for the rest. The folder uses `sys::tracer`, `record` and the sources' common
//! parts.

mod callbacks;
mod calls;
mod code;
mod copies;
mod fetch;
mod graphs;
mod launches;
mod launching;
mod listener;
mod notes;
mod streams;
mod tracer;

pub(super) use tracer::Roctracer;
