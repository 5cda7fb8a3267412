//! Lists the agents (CPUs and GPUs), and reads their properties.

use super::api::{Api, Function, Handle, Iterate, collect};
use super::consts::*;
use crate::base::Error;

/// An agent of a started runtime. Whoever keeps one must also keep the runtime started.
#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub(crate) api: &'static Api,
    pub(crate) handle: Handle,
}

impl Api {
    pub(crate) fn agents(&'static self) -> Result<Vec<Agent>, Error> {
        let mut handles: Vec<Handle> = Vec::new();
        // SAFETY: `collect` gets the vector that it expects, during this call only.
        self.checked(self.hsa_iterate_agents, |iterate| unsafe {
            iterate(collect, (&raw mut handles).cast())
        })?;
        Ok(handles.into_iter().map(|handle| Agent { api: self, handle }).collect())
    }

    /// In the runtime's order, which `ROCR_VISIBLE_DEVICES` has shaped already.
    pub(crate) fn gpus(&'static self) -> Result<Vec<Agent>, Error> {
        let mut gpus = Vec::new();
        for agent in self.agents()? {
            if agent.info(AGENT_DEVICE)? == DEVICE_GPU {
                gpus.push(agent);
            }
        }
        Ok(gpus)
    }
}

impl Agent {
    pub(crate) fn info<T: Default>(self, attribute: AgentInfo<T>) -> Result<T, Error> {
        // SAFETY: the runtime listed this agent.
        unsafe { self.api.info(self.api.hsa_agent_get_info, self.handle, attribute) }
    }

    pub(crate) fn product(self) -> Result<Option<String>, Error> {
        Ok(Some(String::from(self.info(AGENT_PRODUCT)?)).filter(|name| !name.is_empty()))
    }

    pub(crate) fn pci_address(self) -> Result<String, Error> {
        let (domain, id) = (self.info(AGENT_PCI_DOMAIN)?, self.info(AGENT_BDF)?);
        Ok(format!("{domain:04x}:{:02x}:{:02x}.{}", id >> 8 & 0xff, id >> 3 & 0x1f, id & 7))
    }

    /// The name of its first instruction set, which is the most specific.
    pub(crate) fn isa(self) -> Result<Option<String>, Error> {
        let get = self.api.hsa_isa_get_info_alt;
        let isas = self.list(self.api.hsa_agent_iterate_isas)?;
        // SAFETY: the runtime listed this ISA.
        let name = |&isa| unsafe { self.api.long_name(get, isa, (ISA_NAME_LENGTH, ISA_NAME)) };
        isas.first().map(name).transpose()
    }

    pub(super) fn list(self, iterate: Function<Iterate>) -> Result<Vec<Handle>, Error> {
        let mut handles: Vec<Handle> = Vec::new();
        // SAFETY: the runtime listed this agent, and `collect` gets the vector that it expects.
        self.api.checked(iterate, |iterate| unsafe {
            iterate(self.handle, collect, (&raw mut handles).cast())
        })?;
        Ok(handles)
    }
}
