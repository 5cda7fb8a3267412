//! Just enough of HIP for the examples, tests and benchmarks, opened at run time as cubecl does.
//!
//! It stands for the GPU library of a real program. A method panics on an error, unless its name
//! starts with `try_`. [`call!`] and [`status!`] reach any other function of HIP's.
#![allow(dead_code, unused_imports, reason = "each program uses a part")]

mod graphs;
mod kernels;
mod library;
mod memory;
mod streams;

pub use graphs::{CaptureMode, Graph, GraphNode, Node, Template};
pub use kernels::{Kernel, Module};
pub use library::{Handle, Hip};
pub(crate) use library::{call, status};
pub use memory::{Buffer, PhysicalMemory, Route};
pub use streams::{Event, Stream, Wait};
