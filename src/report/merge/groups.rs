//! Adds up groups, and marks those of which a report may have work under no name.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::model::{Group, GroupTotals, OTHER, Report};

#[derive(Default)]
pub(super) struct Groups {
    /// The reports that have GPU work.
    reports: usize,
    fields: BTreeMap<String, FieldSums>,
}

#[derive(Default)]
struct FieldSums {
    /// The reports with GPU work that have the field. The others may not have grouped by it.
    reports: usize,
    /// The reports that have an `(other)` row, which may hold any value that they do not name.
    overflowed: usize,
    /// Each value's work, and how many of those reports name it.
    values: BTreeMap<String, (GroupTotals, usize)>,
}

impl Groups {
    /// Takes the report's groups.
    pub(super) fn add(&mut self, report: &mut Report) {
        let (has_work, groups) =
            (report.total.operations() > 0, std::mem::take(&mut report.groups));
        self.reports += usize::from(has_work);
        let fields: BTreeSet<_> = groups.iter().map(|it| &it.field).collect();
        let overflowed: BTreeSet<_> =
            groups.iter().filter(|it| it.value == OTHER).map(|it| &it.field).collect();
        for field in fields {
            let sums = self.fields.entry(field.clone()).or_default();
            sums.reports += usize::from(has_work);
            sums.overflowed += usize::from(overflowed.contains(field));
        }
        for Group { field, value, total } in &groups {
            let values = &mut self.fields.entry(field.clone()).or_default().values;
            let (sum, named) = values.entry(value.clone()).or_default();
            sum.add(total);
            *named += usize::from(overflowed.contains(field));
        }
    }

    pub(super) fn finish(self) -> Vec<Group> {
        let mut groups = Vec::new();
        for (field, sums) in self.fields {
            for (value, (mut total, named)) in sums.values {
                total.incomplete |= sums.reports < self.reports || named < sums.overflowed;
                groups.push(Group { field: field.clone(), value, total });
            }
        }
        groups
    }
}
