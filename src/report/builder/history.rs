//! Where one thread was, and which host calls it was in, for as long as an idle gap may ask.
//!
//! A gap begins when its device's last operation ends. So old positions are needed only as sums by
//! row since each device's last end, and are condensed into those without loss.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::tree::{NO_ROW, UNATTRIBUTED};
use crate::report::model::Span;

/// In place of a row: the time before the thread's first position.
const BEFORE_FIRST: u16 = NO_ROW - 1;

/// A row, and the place of a function among that row's calls.
pub(super) type CallId = (u16, u16);

#[derive(Clone)]
pub(super) struct History {
    /// They follow each other, and the last ends at the first position.
    condensed: Vec<Stretch>,
    /// Each is a time and the row from then on, or `NO_ROW` if that is not known. Never empty.
    positions: Vec<(u64, u16)>,
    /// The position at which the last gap ended. The next gap mostly begins just after it.
    cursor: usize,
    calls: Vec<(Range<u64>, CallId)>,
    are_calls_unsorted: bool,
    /// Earlier positions of this thread may have been forgotten.
    forgotten_until_ns: u64,
}

/// The time in each row, from a device's last end until the next stretch.
#[derive(Clone)]
struct Stretch {
    from_ns: u64,
    ns_by_row: FxHashMap<u16, u64>,
}

/// Gives `visit` the parts of a time in which a thread had no position yet.
#[inline(always)]
pub(super) fn visit_before_first(
    time: Range<u64>,
    forgotten_until_ns: u64,
    visit: &mut impl FnMut(u16, u64),
) {
    let known_from_ns = forgotten_until_ns.clamp(time.start, time.end);
    visit(NO_ROW, known_from_ns - time.start);
    visit(UNATTRIBUTED as u16, time.end - known_from_ns);
}

/// The last of `positions` that has begun at `ns`. It is mostly at `guess` or soon after.
#[inline(always)]
fn position_at(positions: &[(u64, u16)], ns: u64, guess: usize) -> usize {
    const NEAR: usize = 4;
    if positions.get(guess).is_some_and(|it| it.0 <= ns) {
        for at in guess..guess + NEAR {
            if positions.get(at + 1).is_none_or(|next| next.0 > ns) {
                return at;
            }
        }
    }
    positions.partition_point(|it| it.0 <= ns).saturating_sub(1)
}

impl History {
    pub(super) fn new(forgotten_until_ns: u64) -> Self {
        Self {
            condensed: Vec::new(),
            positions: vec![(0, BEFORE_FIRST)],
            cursor: 0,
            calls: Vec::new(),
            are_calls_unsorted: false,
            forgotten_until_ns,
        }
    }

    /// The positions, calls and condensed sums that it holds.
    pub(super) fn len(&self) -> usize {
        let sums: usize = self.condensed.iter().map(|it| 1 + it.ns_by_row.len()).sum();
        sums + self.positions.len() + self.calls.len()
    }

    /// The time and row of the latest position, if there is any.
    pub(super) fn last(&self) -> Option<(u64, u16)> {
        self.positions.last().copied().filter(|&(_, row)| row != BEFORE_FIRST)
    }

    #[inline(always)]
    pub(super) fn add_positions(&mut self, positions: impl Iterator<Item = (u64, u16)>) {
        let mut last = self.positions.last().copied().unwrap_or((0, BEFORE_FIRST));
        for (from_ns, row) in positions {
            if row != last.1 {
                last = (last.0.max(from_ns), row);
                self.positions.push(last);
            }
        }
    }

    pub(super) fn add_call(&mut self, time: Range<u64>, call: CallId) {
        self.are_calls_unsorted |= self.calls.last().is_some_and(|it| it.0.start > time.start);
        self.calls.push((time, call));
    }

    /// The call that the thread was in as `idle` began, unless it only waited to copy: the launch at
    /// `idle.end` came from that call, or from a blocking one right after it.
    #[inline(always)]
    pub(super) fn call_before(&mut self, idle: &Range<u64>) -> Option<CallId> {
        self.sort_calls();
        self.calls.first().filter(|(first, _)| first.start <= idle.start)?;
        let call_at = |ns: u64| {
            let begun = self.calls.partition_point(|(time, _)| time.start <= ns);
            self.calls[..begun].last().filter(|(time, _)| ns <= time.end)
        };
        let (time, call) = call_at(idle.start)?;
        let soon_ns = time.end.saturating_add(Span::LONG_STALL_NS);
        let is_copy =
            |(next, _): &(Range<u64>, CallId)| next.start < soon_ns && idle.end < next.end;
        (!call_at(idle.end).is_some_and(is_copy)).then_some(*call)
    }

    #[inline]
    fn sort_calls(&mut self) {
        if std::mem::take(&mut self.are_calls_unsorted) {
            self.calls.sort_by_key(|(time, _)| time.start);
        }
    }

    /// Gives `visit` rows and lengths that add up to `time`, which is not empty. A length may be 0.
    #[inline(always)]
    pub(super) fn visit(&mut self, time: Range<u64>, visit: &mut impl FnMut(u16, u64)) {
        match position_at(&self.positions, time.start, self.cursor) {
            0 => self.visit_from_first(time, visit),
            at => self.visit_from(at, time, visit),
        }
    }

    /// For a time that begins before the second position, and may begin before the first.
    #[cold]
    fn visit_from_first(&mut self, time: Range<u64>, mut visit: &mut dyn FnMut(u16, u64)) {
        let (exact_from_ns, row) = self.positions[0];
        if time.start < exact_from_ns {
            self.visit_condensed(&time, exact_from_ns, &mut visit);
        }
        let mut from_ns = time.start.max(exact_from_ns);
        if row == BEFORE_FIRST {
            let until_ns = self.positions.get(1).map_or(time.end, |next| next.0.min(time.end));
            visit_before_first(from_ns..until_ns, self.forgotten_until_ns, &mut visit);
            from_ns = until_ns;
        }
        if from_ns < time.end {
            let at = position_at(&self.positions, from_ns, 0);
            self.visit_from(at, from_ns..time.end, &mut visit);
        }
    }

    fn visit_condensed(&self, time: &Range<u64>, until_ns: u64, visit: &mut impl FnMut(u16, u64)) {
        match self.condensed.iter().position(|it| it.from_ns == time.start) {
            Some(first) if time.end >= until_ns => {
                let sums = self.condensed[first..].iter().flat_map(|it| &it.ns_by_row);
                for (&row, &ns) in sums {
                    visit(row, ns);
                }
            }
            _ => visit(NO_ROW, time.end.min(until_ns) - time.start),
        }
    }

    /// `time` begins in the position `at`.
    #[inline(always)]
    fn visit_from(&mut self, mut at: usize, time: Range<u64>, visit: &mut impl FnMut(u16, u64)) {
        let positions = &self.positions[..];
        let (mut from_ns, mut row) = (time.start, positions[at].1);
        while let Some(&next) = positions.get(at + 1).filter(|next| next.0 < time.end) {
            visit(row, next.0 - from_ns);
            (from_ns, row) = next;
            at += 1;
        }
        visit(row, time.end - from_ns);
        self.cursor = at;
    }

    /// Keeps, of the time before `horizon_ns`, only what a gap needs that begins at one of
    /// `last_ends` and ends after the horizon. `last_ends` is in order, without repeats.
    pub(super) fn condense(&mut self, horizon_ns: u64, last_ends: &[u64]) {
        let old = self.positions.partition_point(|it| it.0 <= horizon_ns).saturating_sub(1);
        self.condense_positions(old, last_ends);
        let calls = self.calls.len();
        self.calls.retain(|(time, _)| {
            time.end >= horizon_ns
                || last_ends.iter().any(|ns| (time.start..=time.end).contains(ns))
        });
        self.calls.shrink_to(4 * calls);
    }

    /// Condenses or drops the older half, whatever may still ask for it.
    pub(super) fn halve(&mut self, last_ends: &[u64]) {
        self.condense_positions(self.positions.len() / 2, last_ends);
        self.sort_calls();
        let at_last_ends = last_ends.iter().filter_map(|&ns| {
            self.calls.partition_point(|(time, _)| time.start <= ns).checked_sub(1)
        });
        let (needed, half): (Vec<_>, _) = (at_last_ends.collect(), self.calls.len().div_ceil(2));
        let mut places = 0..;
        self.calls.retain(|_| places.next().is_some_and(|at| at >= half || needed.contains(&at)));
    }

    /// Keeps only the latest position.
    pub(super) fn forget_past(&mut self) {
        let positions = self.positions.last().copied().into_iter().collect();
        *self = Self { positions, ..Self::new(self.forgotten_until_ns) };
    }

    fn condense_positions(&mut self, count: usize, last_ends: &[u64]) {
        for stretch in std::mem::take(&mut self.condensed) {
            if last_ends.contains(&stretch.from_ns) {
                self.condensed.push(stretch);
            } else if let Some(earlier) = self.condensed.last_mut() {
                stretch.ns_by_row.into_iter().for_each(|(row, ns)| earlier.add(row, ns));
            }
        }
        let time = self.positions[0].0..self.positions[count].0;
        let mut from_ns = time.start;
        for &end_ns in last_ends.iter().filter(|ns| time.contains(ns)) {
            self.extend_last_stretch(from_ns..end_ns);
            from_ns = end_ns;
            self.condensed.push(Stretch { from_ns, ns_by_row: FxHashMap::default() });
        }
        self.extend_last_stretch(from_ns..time.end);

        // A thread that has gone quiet gives its memory back, and a busy one keeps it.
        self.positions.shrink_to(4 * self.positions.len());
        self.positions.drain(..count);
    }

    fn extend_last_stretch(&mut self, time: Range<u64>) {
        if !time.is_empty()
            && let Some(mut stretch) = self.condensed.pop()
        {
            self.visit(time, &mut |row, ns| stretch.add(row, ns));
            self.condensed.push(stretch);
        }
    }
}

impl Stretch {
    #[inline]
    fn add(&mut self, row: u16, ns: u64) {
        *self.ns_by_row.entry(row).or_default() += ns;
    }
}
