//! Finds from their times which ranges are inside which, and which range each call is in.
//!
//! A CSV file has nothing but the times. Using them for every format gives all the same result.

use std::cmp::Reverse;
use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::rocprof::labels::span_name;
use crate::rocprof::trace::{Edge, HostRow, Trace};

/// In place of a range's index: no range.
pub(super) const NONE: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct Nesting {
    /// By their starts, so each comes before those inside it.
    pub(super) ranges: Vec<HostRow>,
    pub(super) parents: Vec<u32>,
    /// The innermost range of each of the trace's calls.
    pub(super) ranges_of_calls: Vec<u32>,
    /// Ranges that only a timeline shows: spans' lifetimes, and those that do not nest.
    pub(super) beside: Vec<HostRow>,
    /// Some started ranges do not nest.
    pub(super) has_overlapping_started: bool,
    /// Some ranges do not nest, and the file does not tell which of them were started.
    pub(super) is_ambiguous: bool,
}

impl Nesting {
    /// Takes the trace's ranges, and sorts its calls by their starts.
    pub(super) fn new(trace: &mut Trace) -> Self {
        let mut nesting = Self { ranges: take(&mut trace.ranges), ..Self::default() };
        let mut started = take(&mut trace.started);
        nesting.join_pairs(take(&mut trace.edges), &mut started);
        if !started.is_empty() {
            // A span's lifetime has the name of its entries, and only those launch work.
            let labels = FxHashSet::from_iter(nesting.ranges.iter().map(|row| row.name));
            let name = |label: u32| span_name(&trace.labels[label]);
            let entered = FxHashSet::from_iter(labels.into_iter().map(name));
            nesting.beside.extend(started.extract_if(.., |row| entered.contains(name(row.name))));
        }
        let started_ids = started.iter().map(|row| row.id).collect();
        nesting.ranges.append(&mut started);
        nesting.ranges.sort_unstable_by_key(|row| (row.start_ns, Reverse(row.end_ns), row.id));
        nesting.set_overlapping_aside(&started_ids);
        trace.calls.sort_unstable_by_key(|row| (row.start_ns, row.id));
        nesting.find_parents(&trace.calls);
        nesting
    }

    /// Makes a range of each pair of marks. One that ends on another thread holds no thread's work.
    fn join_pairs(&mut self, mut edges: Vec<Edge>, started: &mut Vec<HostRow>) {
        edges.sort_unstable_by_key(|edge| (edge.number, edge.row.start_ns));
        for pair in edges.windows(2) {
            let (start, end) = (&pair[0], &pair[1]);
            if start.number == end.number && start.is_start && !end.is_start {
                let range = HostRow { end_ns: end.row.end_ns, ..start.row };
                let is_on_one_thread = start.row.thread == end.row.thread;
                if is_on_one_thread { &mut *started } else { &mut self.beside }.push(range);
            }
        }
    }

    /// Of two ranges that overlap without nesting, takes out the started one, or else the later.
    fn set_overlapping_aside(&mut self, started_ids: &FxHashSet<u64>) {
        let mut stacks = FxHashMap::<u32, Vec<usize>>::default();
        let mut is_aside = vec![false; self.ranges.len()];
        for (index, range) in self.ranges.iter().enumerate() {
            let stack = stacks.entry(range.thread).or_default();
            while let Some(&top) = stack.last().filter(|&&it| self.ranges[it].end_ns < range.end_ns)
            {
                let outer = &self.ranges[top];
                if outer.end_ns > range.start_ns {
                    let [is_started, is_outer_started] =
                        [range, outer].map(|it| started_ids.contains(&it.id));
                    self.has_overlapping_started |= is_started || is_outer_started;
                    self.is_ambiguous |= !is_started && !is_outer_started;
                    if is_started || !is_outer_started {
                        is_aside[index] = true;
                        break;
                    }
                    is_aside[top] = true;
                }
                stack.pop();
            }
            stack.extend((!is_aside[index]).then_some(index));
        }
        let mut is_aside = is_aside.into_iter();
        self.beside.extend(self.ranges.extract_if(.., |_| is_aside.next() == Some(true)));
    }

    fn find_parents(&mut self, calls: &[HostRow]) {
        let Self { ranges, parents, ranges_of_calls, .. } = self;
        parents.reserve_exact(ranges.len());
        ranges_of_calls.reserve_exact(calls.len());
        // The range that each thread entered last, which it may have left since.
        let mut latest = FxHashMap::<u32, u32>::default();
        loop {
            let (row, is_range) =
                match (ranges.get(parents.len()), calls.get(ranges_of_calls.len())) {
                    (Some(range), Some(call)) if call.start_ns < range.start_ns => (call, false),
                    (Some(range), _) => (range, true),
                    (None, Some(call)) => (call, false),
                    (None, None) => return,
                };
            let open = latest.entry(row.thread).or_insert(NONE);
            while *open != NONE && ranges[*open as usize].end_ns <= row.start_ns {
                *open = parents[*open as usize];
            }
            if is_range {
                parents.push(std::mem::replace(open, parents.len() as u32));
            } else {
                ranges_of_calls.push(*open);
            }
        }
    }
}
