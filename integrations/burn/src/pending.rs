//! The origins of the operations that fusion has been given and has not run yet.

use std::collections::BTreeMap;

use burn_ir::{OperationIr, TensorId};

use crate::origin::Origin;

/// Fusion never runs the last operations of a thread that ends without reading their results, and
/// does not say so. Beyond this many the oldest is forgotten, and is unattributed if it does run.
const MAX_PENDING: usize = 4096;

#[derive(Default)]
pub(crate) struct Pending {
    /// By a tensor that the operation names, and the order in which they came.
    origins: BTreeMap<(TensorId, u64), Origin>,
    count: u64,
}

impl Pending {
    pub(crate) fn add(&mut self, operation: &OperationIr, origin: impl FnOnce() -> Origin) {
        let Some(tensor) = key(operation) else { return };
        if self.origins.len() == MAX_PENDING {
            self.origins.pop_first();
        }
        self.count += 1;
        self.origins.insert((tensor, self.count), origin());
    }

    /// The origin of a block's earliest operation, marked as fused if the others have another.
    /// `None` for a block that can launch nothing.
    pub(crate) fn take<'a>(
        &mut self,
        block: impl Iterator<Item = &'a OperationIr>,
    ) -> Option<Origin> {
        let mut origins = block.filter_map(key).map(|tensor| self.remove(tensor));
        let (mut earliest, mut is_fused) = (origins.next()?, false);
        for other in origins {
            is_fused |= other.1 != earliest.1;
            if other.0 < earliest.0 {
                earliest = other;
            }
        }
        let (_, mut origin) = earliest;
        if is_fused {
            origin.context = origin.context.fused();
        }
        Some(origin)
    }

    pub(crate) fn clear(&mut self) {
        self.origins.clear();
    }

    fn remove(&mut self, tensor: TensorId) -> (u64, Origin) {
        let key = self.origins.range((tensor, 0)..=(tensor, u64::MAX)).next().map(|(key, _)| *key);
        key.and_then(|key| Some((key.1, self.origins.remove(&key)?))).unwrap_or_default()
    }
}

/// Operations have no id of their own. `None` for those that do no GPU work.
fn key(operation: &OperationIr) -> Option<TensorId> {
    if matches!(operation, OperationIr::Drop(_) | OperationIr::Init(_)) {
        return None;
    }
    operation.outputs().next().or_else(|| operation.inputs().next()).map(|tensor| tensor.id)
}
