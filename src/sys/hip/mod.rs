//! The part of HIP that the self-test runs its own work with, and HIP's compiler.
//!
//! Nothing that is made here is freed, so every handle stays valid. It may use `sys` and `base`.

mod call;
mod compiler;
mod runtime;

pub(crate) use runtime::{Buffers, Graph, Kernel, Runtime, Stream};
