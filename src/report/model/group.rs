//! The work under one value of a span field.

use super::sums::add;

/// The GPU work under one value of a field that `with_group_by` names, such as one tenant's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Group {
    /// The field's name.
    pub field: String,
    /// Its value as text, or `(other)` for all the values that came after the limit.
    pub value: String,
    /// The work.
    pub total: GroupTotals,
}

/// Sums over a group's work. Of a batch, a group has its share of the time and the bytes, and
/// counts every operation that it has a share in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct GroupTotals {
    /// The sum of the operations' durations.
    pub gpu_ns: u64,
    /// Kernels run.
    pub kernels: u64,
    /// Copies made.
    pub copies: u64,
    /// Memory fills made.
    pub fills: u64,
    /// The bytes of the copies whose size is known.
    pub bytes: u64,
    /// The operations whose start or end the tracer did not give exactly.
    pub estimates: u64,
    /// Work is, or may be, missing from these sums.
    pub incomplete: bool,
}

impl GroupTotals {
    pub(crate) fn add(&mut self, other: &Self) {
        add(&mut self.gpu_ns, other.gpu_ns);
        add(&mut self.kernels, other.kernels);
        add(&mut self.copies, other.copies);
        add(&mut self.fills, other.fills);
        add(&mut self.bytes, other.bytes);
        add(&mut self.estimates, other.estimates);
        self.incomplete |= other.incomplete;
    }
}
