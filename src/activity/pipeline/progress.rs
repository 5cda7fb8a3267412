//! How far a launch has come, and what that makes it in the counters.

use crate::activity::source::{End, Expect};

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub(super) expect: Expect,
    /// It has brought an operation that its layer collects.
    has_op: bool,
    pub(super) end: Option<End>,
    /// Its spans are being kept open for it.
    pub(super) is_held: bool,
}

/// What a launch adds to the fields of `Stats` that have these names, or a change in that.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub(super) launches: i64,
    pub(super) unanswered: i64,
    pub(super) pending: i64,
}

impl Counts {
    /// Launches that the spans' totals lack, and no longer wait for.
    pub(super) fn missing(self) -> i64 {
        self.unanswered - self.pending
    }
}

impl Progress {
    pub(super) fn new(expect: Expect) -> Self {
        Self { expect, has_op: false, end: None, is_held: true }
    }

    #[inline]
    pub(super) fn is_unanswered(self) -> bool {
        match self.end {
            Some(end) => end == End::Incomplete,
            None => self.has_op || self.expect != Expect::Maybe,
        }
    }

    #[inline]
    pub(super) fn counts(self) -> Counts {
        let is_unanswered = self.is_unanswered();
        Counts {
            launches: (is_unanswered || self.has_op).into(),
            unanswered: is_unanswered.into(),
            pending: (is_unanswered && self.is_held && self.end.is_none()).into(),
        }
    }

    #[inline]
    pub(super) fn add_op(&mut self, is_collected: bool) {
        self.has_op |= is_collected;
        self.end = (self.expect == Expect::One).then_some(End::Whole);
    }

    /// Returns the change in the counters.
    #[inline]
    pub(super) fn change(&mut self, change: impl FnOnce(&mut Self)) -> Counts {
        let before = self.counts();
        change(self);
        let after = self.counts();
        Counts {
            launches: after.launches - before.launches,
            unanswered: after.unanswered - before.unanswered,
            pending: after.pending - before.pending,
        }
    }
}
