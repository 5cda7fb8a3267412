//! Asks about an agent and its memory.

use super::*;
use crate::hsa::{Memory, Segment};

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

    pub(crate) fn memory_pools(self) -> Result<Vec<Memory>, Error> {
        self.memory(MemoryCalls {
            iterate: self.api.hsa_amd_agent_iterate_memory_pools,
            get: self.api.hsa_amd_memory_pool_get_info,
            segment: POOL_SEGMENT,
            flags: POOL_FLAGS,
            bytes: POOL_BYTES,
            allocates: POOL_ALLOCATES,
            granule: POOL_GRANULE,
        })
    }

    pub(crate) fn regions(self) -> Result<Vec<Memory>, Error> {
        self.memory(MemoryCalls {
            iterate: self.api.hsa_agent_iterate_regions,
            get: self.api.hsa_region_get_info,
            segment: REGION_SEGMENT,
            flags: REGION_FLAGS,
            bytes: REGION_BYTES,
            allocates: REGION_ALLOCATES,
            granule: REGION_GRANULE,
        })
    }

    fn memory(self, calls: MemoryCalls) -> Result<Vec<Memory>, Error> {
        let (api, get) = (self.api, calls.get);
        // SAFETY: `calls.iterate` listed the handle, and the rest of `calls` goes with it.
        let describe = |raw| unsafe {
            let segment = match api.info(get, raw, calls.segment)? {
                SEGMENT_GLOBAL => Segment::Global,
                SEGMENT_READ_ONLY => Segment::ReadOnly,
                SEGMENT_PRIVATE => Segment::Private,
                SEGMENT_GROUP => Segment::Group,
                _ => Segment::Other,
            };
            // The flags and the granule are undefined where they do not apply.
            let flags =
                if segment == Segment::Global { api.info(get, raw, calls.flags)? } else { 0 };
            let allocates = api.info(get, raw, calls.allocates)? != 0;
            Ok(Memory {
                raw,
                segment,
                bytes: api.info(get, raw, calls.bytes)?,
                granule: allocates.then(|| api.info(get, raw, calls.granule)).transpose()?,
                is_fine_grained: flags & (FLAG_FINE_GRAINED | FLAG_EXTENDED_FINE_GRAINED) != 0,
                holds_kernel_arguments: flags & FLAG_KERNARG != 0,
            })
        };
        self.list(calls.iterate)?.into_iter().map(describe).collect()
    }

    fn list(self, iterate: Function<Iterate>) -> Result<Vec<Handle>, Error> {
        let mut handles: Vec<Handle> = Vec::new();
        // SAFETY: the runtime listed this agent, and `collect` gets the vector that it expects.
        self.api.checked(iterate, |iterate| unsafe {
            iterate(self.handle, collect, (&raw mut handles).cast())
        })?;
        Ok(handles)
    }
}

/// How to ask about either pools or regions.
struct MemoryCalls {
    iterate: Function<Iterate>,
    get: Function<GetInfo>,
    segment: Other<u32>,
    flags: Other<u32>,
    bytes: Other<usize>,
    allocates: Other<u8>,
    granule: Other<usize>,
}
