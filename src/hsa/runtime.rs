//! Keeps the runtime started, and answers for the system as a whole.

use std::sync::Arc;

use super::Agent;
use crate::{Error, sys};

/// Keeps the HSA runtime started.
#[derive(Clone)]
pub struct Runtime(Arc<sys::hsa::Reference>);

impl Runtime {
    /// Loads and starts the runtime, or joins the one that is running.
    pub fn start() -> Result<Self, Error> {
        Ok(Self(Arc::new(sys::hsa::Reference::take()?)))
    }

    /// The CPUs, GPUs and other processors that the process may use.
    pub fn agents(&self) -> Result<Vec<Agent>, Error> {
        let agents = self.0.api.agents()?.into_iter();
        Ok(agents.map(|raw| Agent { raw, runtime: self.clone() }).collect())
    }
}
