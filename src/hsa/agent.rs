//! Lists and describes agents, which is HSA's word for CPUs and GPUs.

use std::fmt;

use super::ordinal::hip_ordinal;
use super::runtime::Runtime;
use crate::base::Error;
use crate::sys::hsa::{self as sys, Kernel, Memory};

/// A CPU, GPU or other processor. It keeps the runtime started.
#[derive(Clone)]
pub struct Agent {
    pub(crate) inner: sys::Agent,
    kind: AgentKind,
    node: u32,
    runtime: Runtime,
}

/// What sort of processor an [`Agent`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AgentKind {
    /// One NUMA node of the host.
    Cpu,
    /// A GPU, or one partition of it.
    Gpu,
    /// Anything else, such as an NPU.
    Other,
}

/// One level of a GPU's data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cache {
    /// 1 for L1, and so on.
    pub level: u8,
    /// The size of one cache of this level.
    pub bytes: u32,
}

impl Runtime {
    /// The CPUs, GPUs and other processors that `ROCR_VISIBLE_DEVICES` leaves to the process.
    pub fn agents(&self) -> Result<Vec<Agent>, Error> {
        let describe = |inner: sys::Agent| {
            let kind = match inner.info(sys::AGENT_DEVICE)? {
                sys::DEVICE_CPU => AgentKind::Cpu,
                sys::DEVICE_GPU => AgentKind::Gpu,
                _ => AgentKind::Other,
            };
            Ok(Agent {
                inner,
                kind,
                node: inner.info(sys::AGENT_DRIVER_NODE)?,
                runtime: self.clone(),
            })
        };
        self.reference.api.agents()?.into_iter().map(describe).collect()
    }

    /// The agent whose `hsa_agent_t` has the handle `raw`.
    ///
    /// # Errors
    /// [Invalid](Error::is_invalid) if there is none.
    pub fn agent(&self, raw: u64) -> Result<Agent, Error> {
        let found = self.agents()?.into_iter().find(|agent| agent.raw() == raw);
        found.ok_or_else(|| Error::invalid(format!("no HSA agent has the handle {raw:#x}")))
    }
}

impl Agent {
    /// The handle of its `hsa_agent_t`.
    pub fn raw(&self) -> u64 {
        self.inner.handle
    }

    /// The runtime that listed it.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Whether it is a CPU or a GPU.
    pub fn kind(&self) -> AgentKind {
        self.kind
    }

    /// The driver's node number. CPUs come first, and hiding GPUs by a variable does not change it.
    pub fn node(&self) -> u32 {
        self.node
    }

    /// The number that HIP gives it, and that events carry as `gpu.device`.
    ///
    /// It is `None` for a CPU, and for a GPU that `HIP_VISIBLE_DEVICES` or `CUDA_VISIBLE_DEVICES`
    /// hides. It is worked out from those variables, without loading HIP.
    pub fn hip_ordinal(&self) -> Result<Option<u32>, Error> {
        hip_ordinal(self.inner)
    }

    /// A GPU's architecture, such as `gfx90a`, or a CPU's model.
    pub fn name(&self) -> Result<String, Error> {
        self.inner.info(sys::AGENT_NAME).map(String::from)
    }

    /// The name that it is sold under, if the driver knows one.
    pub fn product(&self) -> Result<Option<String>, Error> {
        self.inner.product()
    }

    /// A GPU's place on the bus, such as `0000:01:00.0`.
    pub fn pci_address(&self) -> Result<Option<String>, Error> {
        (self.kind == AgentKind::Gpu).then(|| self.inner.pci_address()).transpose()
    }

    /// A GPU's instruction set, such as `amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-`.
    pub fn isa(&self) -> Result<Option<String>, Error> {
        self.inner.isa()
    }

    /// A GPU's compute units, or a CPU's hardware threads.
    pub fn compute_units(&self) -> Result<u32, Error> {
        self.inner.info(sys::AGENT_COMPUTE_UNITS)
    }

    /// The work-items in a GPU's wavefront.
    pub fn wavefront_size(&self) -> Result<Option<u32>, Error> {
        Ok(Some(self.inner.info(sys::AGENT_WAVEFRONT_SIZE)?).filter(|&size| size != 0))
    }

    /// A GPU's data caches, nearest first.
    ///
    /// A CPU's are left out, as the runtime makes them 1,024 times too large.
    pub fn caches(&self) -> Result<Vec<Cache>, Error> {
        if self.kind != AgentKind::Gpu {
            return Ok(Vec::new());
        }
        // Not `hsa_cache_get_info`, which promises bytes and gives kilobytes.
        let levels = (1..).zip(self.inner.info(sys::AGENT_CACHE_BYTES)?);
        Ok(levels.map(|(level, bytes)| Cache { level, bytes }).filter(|c| c.bytes != 0).collect())
    }

    /// The memory that belongs to it. Each `raw` is a `hsa_amd_memory_pool_t`.
    pub fn memory_pools(&self) -> Result<Vec<Memory>, Error> {
        self.inner.memory_pools()
    }

    /// HSA's older list of its memory, the host's included. Each `raw` is a `hsa_region_t`.
    pub fn regions(&self) -> Result<Vec<Memory>, Error> {
        self.inner.regions()
    }

    /// The kernels that an executable has loaded on this agent, sorted by name.
    ///
    /// # Safety
    /// `executable` must be the handle of a frozen `hsa_executable_t` that lives during the call.
    #[allow(unsafe_code, reason = "takes a raw handle")]
    pub unsafe fn kernels(&self, executable: u64) -> Result<Vec<Kernel>, Error> {
        // SAFETY: the caller vouches for the handle.
        unsafe { self.inner.kernels(executable) }
    }
}

impl PartialEq for Agent {
    fn eq(&self, other: &Self) -> bool {
        self.raw() == other.raw()
    }
}

impl Eq for Agent {}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut agent = f.debug_struct("Agent");
        agent.field("kind", &self.kind).field("node", &self.node).finish_non_exhaustive()
    }
}
