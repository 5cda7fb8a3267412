//! Names and describes processors.

use super::Runtime;
use crate::sys;

/// A CPU, GPU or other processor. It keeps the runtime started.
#[derive(Clone)]
pub struct Agent {
    pub(crate) raw: sys::hsa::Agent,
    pub(crate) runtime: Runtime,
}

impl Agent {
    /// The `handle` of its `hsa_agent_t`.
    pub fn raw(&self) -> u64 {
        self.raw.handle()
    }
}
