//! Agents.

use super::*;

/// An agent of a started runtime. Whoever keeps one must also keep the runtime started.
#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub(crate) api: &'static Api,
    pub(super) handle: Handle,
}

impl Agent {
    pub(crate) fn handle(self) -> u64 {
        self.handle
    }

    pub(crate) fn info<T: Default>(self, attribute: AgentInfo<T>) -> Result<T, Error> {
        // SAFETY: the runtime listed this agent.
        unsafe { self.api.info(self.api.hsa_agent_get_info, self.handle, attribute) }
    }

    pub(crate) fn pci_address(self) -> Result<String, Error> {
        let (domain, id) = (self.info(AGENT_PCI_DOMAIN)?, self.info(AGENT_BDF)?);
        Ok(format!("{domain:04x}:{:02x}:{:02x}.{}", id >> 8 & 0xff, id >> 3 & 0x1f, id & 7))
    }
}
