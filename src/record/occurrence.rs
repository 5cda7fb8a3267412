//! Sums that a source makes for itself: of one occurrence of a span, and of one field value's work.

use std::sync::Arc;

use super::name::Name;
use super::op::OperationKind;
use super::path::SpanPath;
use super::sums::WorkSums;

/// The name and the value of a span field that the user asked for.
pub(crate) type Field = (Arc<str>, Arc<str>);

/// An occurrence of a span that has ended, with all of its work in. None comes for one that lacks work.
#[derive(Clone, Copy)]
pub(crate) struct Occurrence<'a> {
    pub(crate) path: &'a Arc<SpanPath>,
    /// Its number among the occurrences, from 0.
    pub(crate) index: u64,
    pub(crate) fields: &'a [Field],
    pub(crate) quantities: &'a [(Arc<str>, f64)],
    /// The time that threads spent in it.
    pub(crate) cpu_ns: u64,
    /// Its work, with that of the spans inside it. `None` if it launched nothing.
    pub(crate) work: Option<OccurrenceWork<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct OccurrenceWork<'a> {
    pub(crate) gpu_ns: u64,
    /// From the first start to the last end.
    pub(crate) extent_ns: u64,
    /// In any order.
    pub(crate) by_name: &'a [NamedWork],
}

/// The operations of one name in one occurrence.
#[derive(Clone, Debug)]
pub(crate) struct NamedWork {
    pub(crate) kind: OperationKind,
    pub(crate) name: Name,
    pub(crate) count: u64,
    pub(crate) gpu_ns: u64,
}

/// Work to add to a field's value. For a batch, `gpu_ns` and `bytes` are the value's share, and the
/// counts are of all the operations that it has a share in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupWork {
    pub(crate) gpu_ns: u64,
    pub(crate) kernels: u64,
    pub(crate) copies: u64,
    pub(crate) fills: u64,
    pub(crate) bytes: u64,
    pub(crate) estimates: u64,
    /// A change in the number of launches whose work is missing.
    pub(crate) missing: i64,
}

impl GroupWork {
    pub(crate) fn add(&mut self, other: &Self) {
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.kernels += other.kernels;
        self.copies += other.copies;
        self.fills += other.fills;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.estimates += other.estimates;
        self.missing += other.missing;
    }
}

impl From<WorkSums> for GroupWork {
    fn from(WorkSums { gpu_ns, kernels, copies, fills, bytes, estimates, .. }: WorkSums) -> Self {
        Self { gpu_ns, kernels, copies, fills, bytes, estimates, missing: 0 }
    }
}
