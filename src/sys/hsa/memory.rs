//! Describes memory pools and regions.

use super::agent::Agent;
use super::api::{Function, GetInfo, Iterate};
use super::consts::*;
use crate::base::Error;

/// A memory pool or region of an [`Agent`](crate::hsa::Agent).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Its handle, for the program's own allocations. It is valid while the runtime stays started.
    pub raw: u64,
    /// What it is for.
    pub segment: Segment,
    /// Its size. Several pools can be views of the same memory, so do not add them up.
    pub bytes: usize,
    /// The step in which a program can allocate from it; `None` if a program cannot.
    pub granule: Option<usize>,
    /// Whether agents see each other's writes while a kernel runs.
    pub is_fine_grained: bool,
    /// Whether kernel arguments can be put there.
    pub holds_kernel_arguments: bool,
}

/// What a [`Memory`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Segment {
    /// Data that agents share.
    Global,
    /// Data that is constant while a kernel runs.
    ReadOnly,
    /// A work-item's own data: scratch.
    Private,
    /// A workgroup's shared data: LDS.
    Group,
    /// A segment that this crate does not know.
    Other,
}

impl Agent {
    pub(crate) fn memory_pools(self) -> Result<Vec<Memory>, Error> {
        self.memory(
            self.api.hsa_amd_agent_iterate_memory_pools,
            self.api.hsa_amd_memory_pool_get_info,
        )
    }

    pub(crate) fn regions(self) -> Result<Vec<Memory>, Error> {
        self.memory(self.api.hsa_agent_iterate_regions, self.api.hsa_region_get_info)
    }

    fn memory(
        self,
        iterate: Function<Iterate>,
        get: Function<GetInfo>,
    ) -> Result<Vec<Memory>, Error> {
        let api = self.api;
        // SAFETY: `iterate` listed the handle, and `get` is for the same kind of object.
        let describe = |raw| unsafe {
            let segment = match api.info(get, raw, POOL_SEGMENT)? {
                SEGMENT_GLOBAL => Segment::Global,
                SEGMENT_READ_ONLY => Segment::ReadOnly,
                SEGMENT_PRIVATE => Segment::Private,
                SEGMENT_GROUP => Segment::Group,
                _ => Segment::Other,
            };
            // The flags and the granule are undefined where they do not apply.
            let flags =
                if segment == Segment::Global { api.info(get, raw, POOL_FLAGS)? } else { 0 };
            let allocates = api.info(get, raw, POOL_ALLOCATES)? != 0;
            Ok(Memory {
                raw,
                segment,
                bytes: api.info(get, raw, POOL_BYTES)?,
                granule: allocates.then(|| api.info(get, raw, POOL_GRANULE)).transpose()?,
                is_fine_grained: flags & (FLAG_FINE_GRAINED | FLAG_EXTENDED_FINE_GRAINED) != 0,
                holds_kernel_arguments: flags & FLAG_KERNARG != 0,
            })
        };
        self.list(iterate)?.into_iter().map(describe).collect()
    }
}
