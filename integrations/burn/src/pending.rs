//! The origins of the operations that fusion has been given and has not run yet.

use std::collections::VecDeque;

use burn_ir::{OperationIr, TensorId};

use crate::origin::Origin;

/// Fusion never runs the last operations of a thread that ends without reading their results, and
/// does not say so. Beyond this many the oldest is forgotten, and is unattributed if it does run.
const MAX_PENDING: usize = 4096;

#[derive(Default)]
pub(crate) struct Pending {
    /// Sorted by a tensor that the operation names, then by the order in which they came. Tensors
    /// are numbered as they are made, so nearly all come and go at the ends.
    origins: VecDeque<(TensorId, u64, Origin)>,
    count: u64,
}

impl Pending {
    pub(crate) fn add(&mut self, operation: &OperationIr, origin: impl FnOnce() -> Origin) {
        let Some(tensor) = key(operation) else { return };
        if self.origins.len() == MAX_PENDING {
            self.origins.pop_front();
        }
        self.count += 1;
        let entry = (tensor, self.count, origin());
        if self.origins.back().is_none_or(|last| last.0 <= tensor) {
            self.origins.push_back(entry);
        } else {
            self.origins.insert(self.origins.partition_point(|other| other.0 <= tensor), entry);
        }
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
        let entry = self.origins.pop_front_if(|first| first.0 == tensor).or_else(|| {
            let position = self.origins.partition_point(|other| other.0 < tensor);
            self.origins.get(position).filter(|entry| entry.0 == tensor)?;
            self.origins.remove(position)
        });
        entry.map(|(_, order, origin)| (order, origin)).unwrap_or_default()
    }
}

/// Operations have no id of their own. `None` for those that do no GPU work.
fn key(operation: &OperationIr) -> Option<TensorId> {
    if matches!(operation, OperationIr::Drop(_) | OperationIr::Init(_)) {
        return None;
    }
    operation.outputs().next().or_else(|| operation.inputs().next()).map(|tensor| tensor.id)
}

#[cfg(test)]
mod tests {
    use burn_backend::{DType, Shape};
    use burn_ir::{CustomOpIr, TensorIr};

    use super::*;

    #[test]
    fn operations_are_found_in_any_order_and_the_earlier_of_two_first() {
        let mut pending = Pending::default();
        for tensor in [5, 9, 2, 5, 7] {
            let output = TensorIr::uninit(TensorId::new(tensor), Shape::new([1]), DType::F32);
            pending.add(&OperationIr::Custom(CustomOpIr::new("", &[], &[output])), Origin::default);
        }
        let orders = [7, 6, 5, 2, 10, 5, 5, 9].map(|it| pending.remove(TensorId::new(it)).0);
        assert_eq!(orders, [5, 0, 1, 3, 0, 4, 0, 2]);
    }
}
