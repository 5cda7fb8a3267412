//! Hardware counters, by row and kernel.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::text;
use crate::record::{self, Name, OperationKind};
use crate::report::combine::{append, combine};
use crate::report::model::{Counter, OTHER, Operation, Span, add_float};

/// Sums of one counter for one kernel in one row.
pub(super) const MAX_SUMS: usize = 256 * 1024;

const MAX_NAME_BYTES: usize = 256;

/// Each counter's sum, and its number of dispatches.
type KernelSums = FxHashMap<Arc<str>, (f64, u64)>;

#[derive(Clone, Default)]
pub(super) struct Counters {
    kernels: FxHashMap<(usize, Name), KernelSums>,
    names: FxHashSet<Arc<str>>,
    len: usize,
    /// The values that came after the limit.
    pub(super) dropped: u64,
}

impl Counters {
    pub(super) fn add(&mut self, row: usize, counter: &record::Counter<'_>) {
        if !counter.value.is_finite() {
            return;
        }
        let (key, name) = ((row, counter.kernel.clone()), text::cut(counter.name, MAX_NAME_BYTES));
        let (sum, dispatches) = match self.kernels.get_mut(&key).and_then(|it| it.get_mut(name)) {
            Some(sums) => sums,
            None if self.len < MAX_SUMS => {
                self.len += 1;
                let name = self.names.get(name).cloned().unwrap_or_else(|| name.into());
                self.names.insert(Arc::clone(&name));
                self.kernels.entry(key).or_default().entry(name).or_default()
            }
            None => return self.dropped += 1,
        };
        add_float(sum, counter.value);
        *dispatches += 1;
    }

    /// Gives each row's span, and its kernels, their own counters.
    pub(super) fn finish(self, spans: &mut [Span]) {
        let mut kernels: Vec<_> = self.kernels.into_iter().collect();
        // Sums of floating-point numbers depend on their order.
        kernels.sort_by(|((a, x), _), ((b, y), _)| {
            (a, x.as_str(), x.code_id()).cmp(&(b, y.as_str(), y.code_id()))
        });
        for same_row in kernels.chunk_by(|a, b| a.0.0 == b.0.0) {
            let Span { operations, counters: of_span, .. } = &mut spans[same_row[0].0.0];
            operations.sort_by(|a, b| a.identity().cmp(&b.identity()));
            let timed = operations.len();
            for ((_, kernel), sums) in same_row {
                let counters = sums.iter().map(|(name, &(sum, dispatches))| Counter {
                    name: name.to_string(),
                    sum,
                    dispatches,
                });
                let (name, code_id) = (kernel.as_str(), kernel.code_id());
                let place = |name, code_id| {
                    let wanted = (OperationKind::Kernel, name, code_id);
                    operations[..timed].binary_search_by(|it| it.identity().cmp(&wanted))
                };
                // Some files have a kernel's counters, and not its times.
                let place = place(name, code_id).or(place(OTHER, None)).unwrap_or_else(|_| {
                    let new = Operation::new(OperationKind::Kernel, name);
                    operations.push(Operation { code_id, min_ns: 0, ..new });
                    operations.len() - 1
                });
                append(&mut operations[place].counters, counters.clone().collect());
                append(of_span, counters.collect());
            }
            combine(of_span);
            operations.iter_mut().for_each(|operation| combine(&mut operation.counters));
        }
    }
}
