//! Busy and idle time, from operations that arrive in any order.
//!
//! Both need the operations in order of their starts, as do stalls and exposed communication. So
//! operations wait in a backlog until no earlier one can come, and are then swept into sums.

use std::iter::successors;
use std::ops::Range;

use super::by_row::slot;
use super::communication::Communication;
use super::stalls::{Stalls, ThreadId, ThreadStalls};
use super::tree::{NO_ROW, ROOT, Tree};
use crate::record::GpuOp;
use crate::report::model::add;

/// The newest operations wait while there is room, which leaves time for those that no launch
/// announced.
const MIN_BACKLOG: usize = 4096;

/// 32 bytes each. At this many, the older half is swept whatever may still come.
pub(super) const MAX_BACKLOG: usize = 512 * 1024;

const NO_THREAD: ThreadId = ThreadId::MAX;

#[derive(Clone, Copy)]
pub(super) struct Interval {
    start_ns: u64,
    end_ns: u64,
    launch_ns: u64,
    /// `NO_THREAD` if the time of its launch is not known.
    thread: ThreadId,
    row: u16,
    device: u8,
    kind: IntervalKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IntervalKind {
    Computation,
    Collective,
    /// A copy by the copy engine, which takes no compute units and so hides no collective.
    Transfer,
    /// Work that was not collected ran on the device.
    UncollectedRan,
    /// Such work was launched, for any device.
    UncollectedLaunched,
}

impl Interval {
    #[inline]
    pub(super) fn of_op(&GpuOp { raw, ref origin }: &GpuOp<'_>, row: usize, device: u8) -> Self {
        let kind = match (raw.is_dispatch, raw.name.is_collective()) {
            (false, _) => IntervalKind::Transfer,
            (true, true) => IntervalKind::Collective,
            (true, false) => IntervalKind::Computation,
        };
        let origin = origin.as_ref().filter(|origin| origin.launch_ns != 0);
        Self {
            start_ns: raw.start_ns,
            end_ns: raw.end_ns,
            launch_ns: origin.map_or(0, |origin| origin.launch_ns),
            thread: origin.map_or(NO_THREAD, |origin| origin.for_thread as ThreadId),
            row: row as u16,
            device,
            kind,
        }
    }

    /// The time that uncollected work ran on `device`, or with none, in which it was launched.
    pub(super) fn of_gap(device: Option<u8>, time: Range<u64>) -> Self {
        Self {
            start_ns: time.start,
            end_ns: time.end,
            launch_ns: 0,
            thread: NO_THREAD,
            row: NO_ROW,
            device: device.unwrap_or(0),
            kind: device
                .map_or(IntervalKind::UncollectedLaunched, |_| IntervalKind::UncollectedRan),
        }
    }

    /// No gap that it begins or ends needs to know where a thread was before this time.
    fn earliest_ns(&self) -> u64 {
        if self.thread == NO_THREAD { self.start_ns } else { self.launch_ns.min(self.start_ns) }
    }
}

/// One row's time on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTime {
    pub(super) busy_ns: u64,
    pub(super) idle_ns: u64,
    /// Its own operations that began on an idle device, which are in `busy_ns` only at the end.
    alone_ns: u64,
    /// The latest end of the row's operations, of those that a later one could overlap.
    until_ns: u64,
}

#[derive(Clone, Default)]
pub(super) struct DeviceTime {
    rows: Vec<RowTime>,
    pub(super) communication: Communication,
    pub(super) uncollected_ns: u64,
    /// The latest end of the operations that were swept.
    until_ns: u64,
    /// The last one's row, if it began on an idle device and no row's `until_ns` has its end yet.
    alone: Option<usize>,
    /// The latest start, and the latest launch, of the operations that were swept.
    last_start_ns: u64,
    last_launch_ns: u64,
    /// The latest end of uncollected work that is known to have run here.
    uncollected_until_ns: u64,
}

/// The sums of all devices.
#[derive(Clone, Default)]
pub(super) struct Sums {
    pub(super) devices: Vec<DeviceTime>,
    pub(super) stalls: Stalls,
    /// Uncollected work may have been launched until this time.
    uncollected_launches_until_ns: u64,
    /// The operations that started before one that was already swept.
    pub(super) late: u64,
}

impl Sums {
    fn sweep(&mut self, mut intervals: &[Interval], tree: &Tree) {
        while let Some(&Interval { thread, device, .. }) = intervals.first() {
            intervals = self.sweep_alike(intervals, thread, device, tree);
        }
    }

    /// Sweeps the first intervals, for as long as they have this thread and device. Returns the rest.
    #[inline(always)]
    fn sweep_alike<'a>(
        &mut self,
        mut intervals: &'a [Interval],
        thread: ThreadId,
        device: u8,
        tree: &Tree,
    ) -> &'a [Interval] {
        let (time, parents) = (slot(&mut self.devices, device.into()), &tree.parents[..]);
        let mut stalls = self.stalls.of_thread(thread, tree);
        while let [next, rest @ ..] = intervals
            && (next.thread, next.device) == (thread, device)
        {
            let Interval { start_ns, end_ns, launch_ns, row, kind, .. } = *next;
            intervals = rest;
            let row = usize::from(row);
            let launches_until_ns = &mut self.uncollected_launches_until_ns;
            match kind {
                IntervalKind::Computation => time.communication.add_computation(start_ns..end_ns),
                IntervalKind::Collective => {
                    time.communication.add_collective(start_ns..end_ns, row, parents);
                }
                IntervalKind::Transfer => {}
                IntervalKind::UncollectedRan => {
                    time.uncollected_until_ns = end_ns.max(time.uncollected_until_ns);
                    continue;
                }
                IntervalKind::UncollectedLaunched => {
                    *launches_until_ns = end_ns.max(*launches_until_ns);
                    continue;
                }
            }
            // Parents come before their children, so this makes room for them too.
            slot(&mut time.rows, row);
            self.late += u64::from(start_ns < time.last_start_ns);
            let idle_ns = time.idle_before(start_ns, *launches_until_ns);
            time.last_start_ns = start_ns.max(time.last_start_ns);
            time.last_launch_ns = launch_ns.max(time.last_launch_ns);
            if idle_ns > 0 && thread != NO_THREAD {
                stalls.add_gap(start_ns - idle_ns..start_ns, launch_ns, row);
            }

            if start_ns >= time.until_ns {
                let sums = &mut time.rows[row];
                // The parts of either cannot overlap, so their sum fits.
                sums.idle_ns += idle_ns;
                sums.alone_ns += end_ns.saturating_sub(start_ns);
                time.alone = Some(row);
            } else {
                time.add_overlapping(row, end_ns, parents);
            }
            time.until_ns = end_ns.max(time.until_ns);
            // Idle time shows that no uncollected work bears on the operations to come.
            if idle_ns > 0 && thread != NO_THREAD && !time.communication.has_exposed() {
                intervals = time.sweep_apart(intervals, (thread, device), &mut stalls);
            }
        }
        intervals
    }

    /// When each device's next gap begins, if it has one now. In order, without repeats.
    fn last_ends(&self) -> Vec<u64> {
        let in_use = self.devices.iter().filter(|time| time.until_ns > 0);
        let mut ends: Vec<_> =
            in_use.map(|time| time.until_ns.max(time.uncollected_until_ns)).collect();
        ends.sort_unstable();
        ends.dedup();
        ends
    }
}

impl DeviceTime {
    pub(super) fn row(&self, row: usize) -> RowTime {
        self.rows.get(row).copied().unwrap_or_default()
    }

    /// Sweeps the first intervals for as long as each is a kernel after an idle gap, as when a
    /// thread cannot launch fast enough. Returns the rest.
    #[inline(never)]
    fn sweep_apart<'a>(
        &mut self,
        intervals: &'a [Interval],
        (thread, device): (ThreadId, u8),
        stalls: &mut ThreadStalls<'_>,
    ) -> &'a [Interval] {
        let (mut rest, mut until_ns) = (intervals, self.until_ns);
        while let [next, after @ ..] = rest
            && (next.thread, next.device, next.kind) == (thread, device, IntervalKind::Computation)
            && (until_ns < next.start_ns && next.start_ns <= next.end_ns)
            && let Some(sums) = self.rows.get_mut(usize::from(next.row))
        {
            sums.idle_ns += next.start_ns - until_ns;
            sums.alone_ns += next.end_ns - next.start_ns;
            self.last_launch_ns = next.launch_ns.max(self.last_launch_ns);
            stalls.add_gap(until_ns..next.start_ns, next.launch_ns, next.row.into());
            (rest, until_ns) = (after, next.end_ns);
        }
        if let Some(last) = intervals[..intervals.len() - rest.len()].last() {
            self.communication.add_computation(last.start_ns..until_ns);
            (self.last_start_ns, self.until_ns) = (last.start_ns, until_ns);
            self.alone = Some(last.row.into());
        }
        rest
    }

    /// Splits the time since the last operation ended into uncollected and idle. Returns the idle.
    #[inline]
    fn idle_before(&mut self, start_ns: u64, uncollected_launches_until_ns: u64) -> u64 {
        let until_ns = self.until_ns;
        // What a device did before its first operation is not known.
        if until_ns == 0 || start_ns <= until_ns {
            return 0;
        }
        let idle_ns = if uncollected_launches_until_ns > self.last_launch_ns {
            0
        } else {
            start_ns.saturating_sub(until_ns.max(self.uncollected_until_ns))
        };
        add(&mut self.uncollected_ns, start_ns - until_ns - idle_ns);
        idle_ns
    }

    /// Adds the busy time of an operation from the latest start, while the device was busy. Of one
    /// that came late, the time before that is left out, as it may have been counted.
    fn add_overlapping(&mut self, row: usize, end_ns: u64, parents: &[usize]) {
        let ancestry = |row| successors(Some(row), |&row| (row != ROOT).then(|| parents[row]));
        if let Some(alone) = self.alone.take() {
            ancestry(alone).for_each(|row| self.rows[row].until_ns = self.until_ns);
        }
        for row in ancestry(row) {
            let sums = &mut self.rows[row];
            sums.busy_ns += end_ns.saturating_sub(self.last_start_ns.max(sums.until_ns));
            sums.until_ns = sums.until_ns.max(end_ns);
        }
    }

    /// Most operations overlap none. They go only to their own row, which spares the sweep a walk.
    fn add_to_parents(&mut self, parents: &[usize]) {
        for row in (ROOT..self.rows.len()).rev() {
            let RowTime { idle_ns, alone_ns, .. } = self.rows[row];
            add(&mut self.rows[row].busy_ns, alone_ns);
            if row != ROOT {
                add(&mut self.rows[parents[row]].idle_ns, idle_ns);
                add(&mut self.rows[parents[row]].alone_ns, alone_ns);
            }
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Overlap {
    backlog: Vec<Interval>,
    is_unsorted: bool,
    /// The next sweep waits until the backlog has this length: twice what the last one left, so that a
    /// watermark that stands still does not cost a sort for each operation.
    sweep_at: usize,
    /// No operation of a known launch will start before this.
    pub(super) watermark_ns: u64,
    pub(super) sums: Sums,
}

impl Overlap {
    #[inline]
    pub(super) fn add(&mut self, interval: Interval, tree: &Tree) {
        self.is_unsorted |= self.backlog.last().is_some_and(|it| it.start_ns > interval.start_ns);
        self.backlog.push(interval);
        if self.backlog.len() >= self.sweep_at.max(4 * MIN_BACKLOG) {
            self.sweep_settled(MIN_BACKLOG, tree);
        }
    }

    /// Call it after adding to the threads' histories.
    #[inline]
    pub(super) fn bound_histories(&mut self, tree: &Tree) {
        if self.sums.stalls.is_full() {
            self.sweep_settled(0, tree);
            self.sums.stalls.make_room(&self.sums.last_ends());
        }
    }

    pub(super) fn finish(mut self, tree: &Tree) -> Sums {
        self.sort();
        self.sums.sweep(&self.backlog, tree);
        self.sums.devices.iter_mut().for_each(|time| time.add_to_parents(&tree.parents));
        self.sums
    }

    #[cold]
    fn sweep_settled(&mut self, min_backlog: usize, tree: &Tree) {
        self.sort();
        let waiting = self.backlog.len();
        let settled = self.backlog.partition_point(|next| next.start_ns < self.watermark_ns);
        let forced = if waiting >= MAX_BACKLOG { waiting / 2 } else { 0 };
        let count = settled.clamp(forced, waiting - min_backlog);
        self.sums.sweep(&self.backlog[..count], tree);
        self.backlog.drain(..count);
        self.sweep_at = MAX_BACKLOG.min(2 * self.backlog.len());

        let horizon_ns =
            self.backlog.iter().map(Interval::earliest_ns).fold(self.watermark_ns, u64::min);
        self.sums.stalls.condense(horizon_ns, &self.sums.last_ends());
    }

    fn sort(&mut self) {
        // The stable sort is quick on what queues deliver: long runs that are in order already.
        if std::mem::take(&mut self.is_unsorted) {
            self.backlog.sort_by_key(|interval| interval.start_ns);
        }
    }
}
