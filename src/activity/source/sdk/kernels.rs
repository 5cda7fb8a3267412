//! The names of the loaded kernels. A record has only the SDK's id for its kernel.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::activity::source::plain_names::PlainNames;
use crate::record::{Name, OperationKind, Registers};
use crate::sys::tracer::sdk::records::RegisterCounts;

/// A kernel's records can come after it is unloaded, so its name outlasts this many more.
const MAX_UNLOADED: usize = 4096;

#[derive(Default)]
pub(super) struct Kernels {
    by_id: FxHashMap<u64, Kernel>,
    unloaded: VecDeque<u64>,
    /// For each code object, the code ids that no kernel has taken yet, by function name.
    code_ids: FxHashMap<u64, FxHashMap<Box<[u8]>, u64>>,
}

struct Kernel {
    symbol: Box<[u8]>,
    code_id: Option<u64>,
    registers: RegisterCounts,
    /// Filled at the first record: libraries load far more kernels than they run.
    identity: Option<(OperationKind, Name)>,
}

impl Kernels {
    pub(super) fn add_code(&mut self, code_object: u64, code_ids: FxHashMap<Box<[u8]>, u64>) {
        self.code_ids.insert(code_object, code_ids);
    }

    pub(super) fn remove_code(&mut self, code_object: u64) {
        self.code_ids.remove(&code_object);
    }

    pub(super) fn add(
        &mut self,
        id: u64,
        code_object: u64,
        symbol: &[u8],
        registers: RegisterCounts,
    ) {
        let function = symbol.strip_suffix(b".kd").unwrap_or(symbol);
        let code_id = self.code_ids.get_mut(&code_object).and_then(|ids| ids.remove(function));
        self.by_id.insert(id, Kernel { symbol: symbol.into(), code_id, registers, identity: None });
    }

    pub(super) fn remove_later(&mut self, id: u64) {
        self.unloaded.push_back(id);
        if self.unloaded.len() > MAX_UNLOADED
            && let Some(oldest) = self.unloaded.pop_front()
        {
            self.by_id.remove(&oldest);
        }
    }

    /// What a dispatch of this kernel counts as. HIP does fills and some copies with kernels.
    pub(super) fn identify(
        &mut self,
        id: u64,
        architecture: &[u8],
        plain: &PlainNames,
    ) -> (OperationKind, Name) {
        let Some(Kernel { symbol, code_id, registers, identity }) = self.by_id.get_mut(&id) else {
            return (OperationKind::Kernel, plain.unnamed_kernel.clone());
        };
        let as_kernel = || {
            let name = Name::of_symbol(symbol);
            let name = code_id.map(|id| name.with_code_id(id)).unwrap_or(name);
            let registers = trusted(*registers, architecture);
            let name = registers.map(|it| name.with_registers(it)).unwrap_or(name);
            (OperationKind::Kernel, name.lasting())
        };
        identity
            .get_or_insert_with(|| plain.of_transfer_kernel(symbol).unwrap_or_else(as_kernel))
            .clone()
    }
}

/// An SDK that does not know how gfx950 counts gives half of its vector registers, and no
/// accumulation registers. Other GPUs than those named have none of the latter.
fn trusted(counts: RegisterCounts, architecture: &[u8]) -> Option<Registers> {
    let RegisterCounts { scalar, vector, accumulation } = counts;
    let is_split = accumulation != 0
        || ["gfx908", "gfx90a", "gfx94"].iter().any(|it| architecture.starts_with(it.as_bytes()));
    let is_right = vector != 0 && (is_split || !architecture.starts_with(b"gfx95"));
    is_right.then(|| Registers { vector, accumulation: is_split.then_some(accumulation), scalar })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_that_the_sdk_may_have_miscounted_are_left_out() {
        let seen = |vector, accumulation, architecture: &str| {
            let counts = RegisterCounts { scalar: 16, vector, accumulation };
            trusted(counts, architecture.as_bytes()).map(|it| (it.vector, it.accumulation))
        };
        assert_eq!(seen(8, 0, "gfx942"), Some((8, Some(0))));
        assert_eq!(seen(8, 0, "gfx1100"), Some((8, None)));
        assert_eq!(seen(8, 4, "gfx950"), Some((8, Some(4))));
        assert_eq!((seen(8, 0, "gfx950"), seen(0, 0, "gfx942")), (None, None));
    }
}
