//! Gives each idle gap to the spans that the thread that ended it was in.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::by_row::{Period, slot};
use super::history::{CallId, History, visit_before_first};
use super::tree::{NO_ROW, Tree, UNATTRIBUTED};
use crate::record::MAX_DEPTH;
use crate::report::model::{Span, add};

/// The positions, calls and condensed sums of all threads, of 16 to 24 bytes each.
pub(super) const MAX_HISTORY: usize = 512 * 1024;

/// Beyond this many threads, the half that have been outside all spans for longest are forgotten.
pub(super) const MAX_THREADS: usize = 8192;

/// The operating system's id, which has 32 bits wherever there is a GPU to trace.
pub(super) type ThreadId = u32;

#[derive(Clone, Default)]
pub(super) struct Stalls {
    threads: FxHashMap<ThreadId, History>,
    /// At least the sum of the histories' lengths.
    len: usize,
    /// Until this time, a thread that has no history may have been in a span.
    forgotten_until_ns: u64,
    sums: StallSums,
}

#[derive(Clone, Default)]
struct StallSums {
    rows: Vec<RowStalls>,
    /// The number of gaps so far.
    gaps: u64,
    /// For each call, the report's `idle_after_by_depth`.
    after_calls: FxHashMap<CallId, Vec<(u64, u64)>>,
}

#[derive(Clone, Copy, Default)]
struct RowStalls {
    ns: u64,
    gaps: u64,
    long_ns: u64,
    long_gaps: u64,
    period: Period,
    /// The number of the last gap in which it had a part.
    last_gap: u64,
    /// The same of the long gaps, and that part before the launch.
    last_long_gap: u64,
    before_launch_ns: u64,
}

impl RowStalls {
    /// Adds a part of the gap with this number and end.
    #[inline(always)]
    fn add(&mut self, ns: u64, gap: u64, end_ns: u64) {
        add(&mut self.ns, ns);
        // Not the whole gap, of which a step after a long start-up has only the end.
        self.period.begin_by(end_ns.wrapping_sub(ns));
        if self.last_gap != gap {
            self.period.last_until(end_ns);
            (self.last_gap, self.gaps) = (gap, self.gaps + 1);
        }
    }

    /// The same for a part before the launch, in a gap that is long enough for a long stall.
    fn add_before_launch(&mut self, ns: u64, gap: u64) {
        let earlier_ns = if self.last_long_gap == gap { self.before_launch_ns } else { 0 };
        (self.last_long_gap, self.before_launch_ns) = (gap, earlier_ns + ns);
        if self.before_launch_ns >= Span::LONG_STALL_NS {
            let was_long = earlier_ns >= Span::LONG_STALL_NS;
            self.long_gaps += u64::from(!was_long);
            add(&mut self.long_ns, if was_long { ns } else { self.before_launch_ns });
        }
    }
}

pub(super) struct ThreadStalls<'a> {
    history: Option<&'a mut History>,
    forgotten_until_ns: u64,
    tree: &'a Tree,
    /// One for each of the tree's.
    rows: &'a mut [RowStalls],
    gaps: &'a mut u64,
    after_calls: &'a mut FxHashMap<CallId, Vec<(u64, u64)>>,
}

impl ThreadStalls<'_> {
    /// Adds a gap that ended with an operation which was launched from `row` at `launch_ns`.
    #[inline(always)]
    pub(super) fn add_gap(&mut self, gap: Range<u64>, launch_ns: u64, row: usize) {
        *self.gaps += 1;
        let (rows, number) = (&mut *self.rows, *self.gaps);
        let before_launch = gap.start..launch_ns.max(gap.start).min(gap.end);
        if before_launch.end < gap.end {
            rows[self.tree.rows[row].span_row].add(gap.end - before_launch.end, number, gap.end);
        }
        // Work that was queued in time was not held up by anything that the thread did.
        if before_launch.is_empty() {
            return;
        }
        let call = self.history.as_mut().and_then(|history| history.call_before(&before_launch));
        let is_long = before_launch.end - before_launch.start >= Span::LONG_STALL_NS;
        match self.history.as_mut().filter(|_| call.is_none() && !is_long) {
            Some(history) => history.visit(before_launch, &mut move |row, ns| {
                let sums = rows.get_mut(usize::from(row)).filter(|_| ns > 0);
                sums.into_iter().for_each(|sums| sums.add(ns, number, gap.end));
            }),
            None => self.add_before_launch(&gap, before_launch, call),
        }
    }

    /// For a gap that is long, that began in a call, or whose thread has no history.
    #[inline(never)]
    fn add_before_launch(&mut self, gap: &Range<u64>, time: Range<u64>, call: Option<CallId>) {
        let (number, mut depth) = (*self.gaps, MAX_DEPTH);
        let mut visit = |row: u16, ns| {
            if let Some(sums) = self.rows.get_mut(usize::from(row)).filter(|_| ns > 0) {
                sums.add(ns, number, gap.end);
                sums.add_before_launch(ns, number);
            }
            depth = depth.min(self.tree.rows.get(usize::from(row)).map_or(0, |row| row.depth));
        };
        match &mut self.history {
            Some(history) => history.visit(time, &mut visit),
            None => visit_before_first(time, self.forgotten_until_ns, &mut visit),
        }
        if let Some(call) = call {
            let (count, ns) = slot(self.after_calls.entry(call).or_default(), depth);
            *count += 1;
            add(ns, gap.end - gap.start);
        }
    }
}

impl Stalls {
    /// Each is a time and the row from then on, or `NO_ROW` if that is not known.
    #[inline(always)]
    pub(super) fn add_positions(
        &mut self,
        thread: ThreadId,
        positions: impl ExactSizeIterator<Item = (u64, u16)>,
    ) {
        self.len += positions.len();
        self.history(thread).add_positions(positions);
    }

    pub(super) fn add_call(&mut self, thread: ThreadId, time: Range<u64>, call: CallId) {
        self.len += 1;
        self.history(thread).add_call(time, call);
    }

    #[inline(never)]
    fn history(&mut self, thread: ThreadId) -> &mut History {
        self.threads.entry(thread).or_insert_with(|| History::new(self.forgotten_until_ns))
    }

    /// For the gaps that end with operations which `thread` launched.
    #[inline(always)]
    pub(super) fn of_thread<'a>(
        &'a mut self,
        thread: ThreadId,
        tree: &'a Tree,
    ) -> ThreadStalls<'a> {
        let StallSums { rows, gaps, after_calls } = &mut self.sums;
        slot(rows, tree.rows.len() - 1);
        let (history, forgotten_until_ns) =
            (self.threads.get_mut(&thread), self.forgotten_until_ns);
        ThreadStalls { history, forgotten_until_ns, tree, rows, gaps, after_calls }
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len >= MAX_HISTORY || self.threads.len() > MAX_THREADS
    }

    /// Every gap still to come ends after `horizon_ns`, and begins after it or at one of `last_ends`.
    pub(super) fn condense(&mut self, horizon_ns: u64, last_ends: &[u64]) {
        self.threads.values_mut().for_each(|history| history.condense(horizon_ns, last_ends));
        self.recount();
    }

    /// Frees a quarter of the room or more. Gaps that need what is dropped get no cause.
    pub(super) fn make_room(&mut self, last_ends: &[u64]) {
        const TARGET: usize = MAX_HISTORY / 4 * 3;
        if self.threads.len() > MAX_THREADS {
            self.forget_threads();
        }
        if self.len > TARGET {
            self.threads.values_mut().for_each(|history| history.halve(last_ends));
            self.recount();
        }
        for thread in self.least_needed_first() {
            let Some(history) = self.threads.get_mut(&thread).filter(|_| self.len > TARGET) else {
                break;
            };
            self.len -= history.len() - 1;
            history.forget_past();
        }
    }

    fn forget_threads(&mut self) {
        for thread in self.least_needed_first().into_iter().take(MAX_THREADS / 2) {
            let until_ns = match self.threads.remove(&thread).and_then(|history| history.last()) {
                Some((from_ns, row)) if usize::from(row) == UNATTRIBUTED => from_ns,
                Some(_) => u64::MAX,
                None => 0,
            };
            self.forgotten_until_ns = self.forgotten_until_ns.max(until_ns);
        }
        self.recount();
    }

    fn least_needed_first(&self) -> Vec<ThreadId> {
        let need = |(&thread, history): (&ThreadId, &History)| {
            (history.last().map(|(ns, row)| (usize::from(row) != UNATTRIBUTED, ns)), thread)
        };
        let mut threads: Vec<_> = self.threads.iter().map(need).collect();
        threads.sort_unstable();
        threads.into_iter().map(|(_, thread)| thread).collect()
    }

    fn recount(&mut self) {
        self.len = self.threads.values().map(History::len).sum();
    }

    /// No sums, and each thread where it is now. Its row in `old` becomes one in `new`.
    pub(super) fn restarted(&self, old: &Tree, new: &mut Tree) -> Self {
        let mut stalls = Self { forgotten_until_ns: self.forgotten_until_ns, ..Self::default() };
        for (&thread, history) in &self.threads {
            let Some((from_ns, row)) = history.last() else { continue };
            let row = match old.rows.get(usize::from(row)).and_then(|row| row.path.as_ref()) {
                Some(path) => new.any_row(Some(path)) as u16,
                None if usize::from(row) == UNATTRIBUTED => row,
                None => NO_ROW,
            };
            stalls.add_positions(thread, [(0, NO_ROW), (from_ns, row)].into_iter());
        }
        stalls
    }

    /// The number and the length of the gaps that began during a call, by depth.
    pub(super) fn after_call(&self, call: CallId) -> Vec<(u64, u64)> {
        self.sums.after_calls.get(&call).cloned().unwrap_or_default()
    }

    /// Gives each row's span its own stalls.
    pub(super) fn finish(&self, spans: &mut [Span], start_ns: u64) {
        for (row, span) in spans.iter_mut().enumerate() {
            let sums = self.sums.rows.get(row).copied().unwrap_or_default();
            (span.stalled_ns, span.stalls) = (Some(sums.ns), sums.gaps);
            (span.long_stalled_ns, span.long_stalls) = (sums.long_ns, sums.long_gaps);
            sums.period.add_to(span, start_ns);
        }
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> (usize, usize) {
        (self.threads.len(), self.threads.values().map(History::len).sum())
    }
}
