//! What the sums that are kept by row have in common.

use std::ops::Range;

use crate::report::model::Span;

/// A row's place in a list that grows when a row first needs it.
#[inline]
pub(super) fn slot<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
        list.resize_with(index + 1, T::default);
        &mut list[index]
    }
    if index < list.len() { &mut list[index] } else { grow(list, index) }
}

/// The first and the last time at which something happened.
#[derive(Clone, Copy)]
pub(super) struct Period {
    first_ns: u64,
    last_ns: u64,
}

impl Default for Period {
    fn default() -> Self {
        Self { first_ns: u64::MAX, last_ns: 0 }
    }
}

impl Period {
    #[inline]
    pub(super) fn cover(&mut self, time: &Range<u64>) {
        self.begin_by(time.start);
        self.last_until(time.end);
    }

    #[inline]
    pub(super) fn begin_by(&mut self, ns: u64) {
        if ns < self.first_ns {
            self.first_ns = ns;
        }
    }

    #[inline]
    pub(super) fn last_until(&mut self, ns: u64) {
        self.last_ns = self.last_ns.max(ns);
    }

    /// Widens the span's own period, which counts from `start_ns`.
    pub(super) fn add_to(self, span: &mut Span, start_ns: u64) {
        span.cover(self.first_ns.saturating_sub(start_ns), self.last_ns.saturating_sub(start_ns));
    }
}
