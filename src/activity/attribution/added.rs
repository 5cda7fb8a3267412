//! The work that has been added to one span.
//!
//! Three threads touch a span's total in turn, and each pays for every cache line of it. So the
//! sums take room only once a second operation comes.

use super::busy::Busy;
use super::work::Sums;
use crate::record::{DeviceId, Name, OperationKind, RawOp};

#[derive(Default)]
pub(super) struct Added {
    /// Never together with `sums`.
    only: Option<OnlyOp>,
    sums: Option<Box<(Sums, Busy)>>,
}

/// What the sums need of an operation.
struct OnlyOp {
    kind: OperationKind,
    name: Name,
    device: DeviceId,
    start_ns: u64,
    end_ns: u64,
    is_estimate: bool,
    bytes: Option<u64>,
}

impl Added {
    /// Returns whether it was the first.
    #[inline(always)]
    pub(super) fn keep_if_first(&mut self, raw: &RawOp) -> bool {
        let Self { only: only @ None, sums: None } = self else { return false };
        let name = raw.name.clone();
        let &RawOp { kind, device, start_ns, end_ns, is_estimate, bytes, .. } = raw;
        *only = Some(OnlyOp { kind, name, device, start_ns, end_ns, is_estimate, bytes });
        true
    }

    /// The sums, for more to be added to.
    #[inline(always)]
    pub(super) fn expand(&mut self) -> &mut (Sums, Busy) {
        self.sums.get_or_insert_with(|| Box::new(sums_of(self.only.take().as_ref())))
    }

    /// What `body` changes may not last.
    #[inline]
    pub(super) fn with_sums<R>(&mut self, body: impl FnOnce(&mut Sums, &mut Busy) -> R) -> R {
        let (sums, busy) = match &mut self.sums {
            Some(sums) => &mut **sums,
            None => &mut sums_of(self.only.as_ref()),
        };
        body(sums, busy)
    }
}

#[inline(never)]
fn sums_of(only: Option<&OnlyOp>) -> (Sums, Busy) {
    let (mut sums, mut busy) = (Sums::default(), Busy::default());
    if let Some(&OnlyOp { kind, ref name, device, start_ns, end_ns, is_estimate, bytes }) = only {
        let raw = RawOp {
            device,
            is_estimate,
            bytes,
            ..RawOp::new(kind, name.clone(), start_ns, end_ns)
        };
        busy.add(sums.add_op(&raw, &mut 0).as_slice(), 0);
    }
    (sums, busy)
}
