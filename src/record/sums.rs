//! The sums of some operations that do not depend on their order.

use super::op::{OperationKind, RawOp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WorkSums {
    pub(crate) gpu_ns: u64,
    pub(crate) kernels: u64,
    pub(crate) copies: u64,
    pub(crate) fills: u64,
    pub(crate) bytes: u64,
    pub(crate) unsized_copies: u64,
    pub(crate) estimates: u64,
}

impl WorkSums {
    #[inline]
    pub(crate) fn add_op(&mut self, raw: &RawOp) {
        self.gpu_ns = self.gpu_ns.saturating_add(raw.duration_ns());
        self.estimates += u64::from(raw.is_estimate);
        match raw.kind {
            OperationKind::Kernel => self.kernels += 1,
            OperationKind::Fill => self.fills += 1,
            OperationKind::Copy => {
                self.copies += 1;
                self.bytes = self.bytes.saturating_add(raw.bytes.unwrap_or(0));
                self.unsized_copies += u64::from(raw.bytes.is_none());
            }
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
        self.kernels += other.kernels;
        self.copies += other.copies;
        self.fills += other.fills;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.unsized_copies += other.unsized_copies;
        self.estimates += other.estimates;
    }

    #[inline]
    pub(crate) fn operations(&self) -> u64 {
        self.kernels + self.copies + self.fills
    }
}
