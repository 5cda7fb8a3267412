//! Remembers without a lock which spans were entered while collection was off. Between two windows
//! that is every span, and nearly all of them close without ever getting a total.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use tracing::span::Id;

use crate::spans;

const PLACE_BITS: u32 = 11;

/// Each span has one place. If another holds that, the span cannot be marked here.
pub(super) struct PartialMarks(Box<[Mark; 1 << PLACE_BITS]>);

#[derive(Default)]
struct Mark {
    /// 0 while the place is free.
    id: AtomicU64,
    /// The span and its parents have been marked in the table of totals too.
    is_in_table: AtomicBool,
}

impl PartialMarks {
    pub(super) fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Mark::default())))
    }

    #[inline]
    fn place(&self, id: &Id) -> &Mark {
        &self.0[spans::place_of(id, PLACE_BITS)]
    }

    /// Returns whether the span is marked now.
    #[inline]
    pub(super) fn add(&self, id: &Id) -> bool {
        self.has(id)
            || self.place(id).id.compare_exchange(0, id.into_u64(), SeqCst, Relaxed).is_ok()
    }

    #[inline]
    pub(super) fn has(&self, id: &Id) -> bool {
        self.place(id).id.load(SeqCst) == id.into_u64()
    }

    pub(super) fn set_in_table(&self, id: &Id) {
        if self.add(id) {
            self.place(id).is_in_table.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn is_in_table(&self, id: &Id) -> bool {
        self.has(id) && self.place(id).is_in_table.load(Relaxed)
    }

    #[inline]
    pub(super) fn remove(&self, id: &Id) {
        if self.has(id) {
            self.place(id).is_in_table.store(false, Relaxed);
            self.place(id).id.store(0, Release);
        }
    }
}
