//! The work under each value of the fields that the user groups by.

use std::collections::HashMap;
use std::sync::Arc;

use crate::record::{Field, GroupWork};
use crate::report::model::{Group, GroupTotals, OTHER};

/// Of each field. Later values, and longer ones, share the field's `(other)`.
pub(super) const MAX_VALUES: usize = 4096;
pub(super) const MAX_VALUE_BYTES: usize = 1024;

/// The user names the fields, which bounds their number.
#[derive(Clone, Default)]
pub(super) struct Groups(Vec<FieldSums>);

#[derive(Clone)]
struct FieldSums {
    name: Arc<str>,
    /// Values come from outside the process, so they get the hash that resists collisions.
    values: HashMap<Arc<str>, ValueSums>,
    other: ValueSums,
}

#[derive(Clone, Copy, Default)]
struct ValueSums {
    total: GroupTotals,
    /// Launches whose work has not come.
    missing: i64,
}

impl Groups {
    pub(super) fn add(&mut self, (name, value): &Field, work: &GroupWork) {
        let place = self.0.iter().position(|field| field.name == *name).unwrap_or_else(|| {
            let (values, other) = Default::default();
            self.0.push(FieldSums { name: Arc::clone(name), values, other });
            self.0.len() - 1
        });
        let FieldSums { values, other, .. } = &mut self.0[place];
        let has_room = values.len() < MAX_VALUES && value.len() <= MAX_VALUE_BYTES;
        let sums = match values.get_mut(value) {
            Some(sums) => sums,
            None if has_room && **value != *OTHER => values.entry(Arc::clone(value)).or_default(),
            None => other,
        };
        let GroupWork { gpu_ns, kernels, copies, fills, bytes, estimates, missing } = *work;
        let incomplete = false;
        sums.total.add(&GroupTotals {
            gpu_ns,
            kernels,
            copies,
            fills,
            bytes,
            estimates,
            incomplete,
        });
        sums.missing = sums.missing.saturating_add(missing);
    }

    pub(super) fn finish(&self) -> Vec<Group> {
        let groups = self.0.iter().flat_map(|field| {
            let values = field.values.iter().map(|(value, sums)| (&**value, sums));
            values.chain([(OTHER, &field.other)]).map(|(value, sums)| Group {
                field: field.name.to_string(),
                value: value.into(),
                total: GroupTotals { incomplete: sums.missing > 0, ..sums.total },
            })
        });
        groups.filter(|group| group.total != GroupTotals::default()).collect()
    }
}
