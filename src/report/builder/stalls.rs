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
    /// The number of the last gap in which it had a part, and that part before the launch.
    last_gap: u64,
    before_launch_ns: u64,
}

impl StallSums {
    /// Adds a part of the latest gap.
    #[inline]
    fn add(&mut self, row: usize, ns: u64, gap: &Range<u64>) -> &mut RowStalls {
        let sums = slot(&mut self.rows, row);
        add(&mut sums.ns, ns);
        // Not the whole gap, of which a step after a long start-up has only the end.
        sums.period.cover(&(gap.end.saturating_sub(ns)..gap.end));
        if sums.last_gap != self.gaps {
            (sums.last_gap, sums.before_launch_ns) = (self.gaps, 0);
            sums.gaps += 1;
        }
        sums
    }

    #[inline]
    fn add_before_launch(&mut self, row: u16, ns: u64, gap: &Range<u64>) {
        if ns == 0 || row == NO_ROW {
            return;
        }
        let sums = self.add(row.into(), ns, gap);
        let was_long = sums.before_launch_ns >= Span::LONG_STALL_NS;
        sums.before_launch_ns += ns;
        if sums.before_launch_ns >= Span::LONG_STALL_NS {
            sums.long_gaps += u64::from(!was_long);
            add(&mut sums.long_ns, if was_long { ns } else { sums.before_launch_ns });
        }
    }
}

impl Stalls {
    /// `row` is `NO_ROW` if the place is not known.
    #[inline(always)]
    pub(super) fn add_position(&mut self, thread: ThreadId, from_ns: u64, row: u16) {
        self.len += 1;
        match self.threads.get_mut(&thread) {
            Some(history) => history.add_position(from_ns, row),
            None => self.history(thread).add_position(from_ns, row),
        }
    }

    pub(super) fn add_call(&mut self, thread: ThreadId, time: Range<u64>, call: CallId) {
        self.len += 1;
        self.history(thread).add_call(time, call);
    }

    #[inline(never)]
    fn history(&mut self, thread: ThreadId) -> &mut History {
        self.threads.entry(thread).or_insert_with(|| History::new(self.forgotten_until_ns))
    }

    /// Adds a gap that ended with an operation which `thread` launched from `row` at `launch_ns`.
    #[inline]
    pub(super) fn add_gap(
        &mut self,
        gap: Range<u64>,
        launch_ns: u64,
        thread: ThreadId,
        row: usize,
        tree: &Tree,
    ) {
        let launch_ns = launch_ns.clamp(gap.start, gap.end);
        self.sums.gaps += 1;
        if launch_ns < gap.end {
            self.sums.add(tree.rows[row].span_row, gap.end - launch_ns, &gap);
        }
        // Work that was queued in time was not held up by anything that the thread did.
        if launch_ns > gap.start {
            self.add_before_launch(&gap, gap.start..launch_ns, thread, tree);
        }
    }

    fn add_before_launch(
        &mut self,
        gap: &Range<u64>,
        time: Range<u64>,
        thread: ThreadId,
        tree: &Tree,
    ) {
        let sums = &mut self.sums;
        let Some(history) = self.threads.get_mut(&thread) else {
            let mut visit = |row, ns| sums.add_before_launch(row, ns, gap);
            return visit_before_first(time, self.forgotten_until_ns, &mut visit);
        };
        let (call, mut depth) = (history.call_before(&time), MAX_DEPTH);
        history.visit(time, &mut |row, ns| {
            sums.add_before_launch(row, ns, gap);
            if call.is_some() {
                depth = depth.min(tree.rows.get(usize::from(row)).map_or(0, |row| row.depth));
            }
        });
        if let Some(call) = call {
            let (count, ns) = slot(sums.after_calls.entry(call).or_default(), depth);
            *count += 1;
            add(ns, gap.end - gap.start);
        }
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
            stalls.add_position(thread, 0, NO_ROW);
            stalls.add_position(thread, from_ns, row);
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
