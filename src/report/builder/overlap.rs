//! Busy and idle time, from operations that arrive in any order.
//!
//! Both need the operations in order of their starts. So they wait in a backlog until no earlier
//! one can come, and are then swept into sums.

use std::ops::Range;

use crate::report::model::add;

/// The newest operations always wait, which leaves time for those that no launch announced.
const MIN_BACKLOG: usize = 4096;

/// 32 bytes each. At this many, the older half is swept whatever may still come.
pub(super) const MAX_BACKLOG: usize = 512 * 1024;

/// The row of the whole process. Every other row's chain of parents ends with it.
pub(super) const ROOT: usize = 0;

/// In place of a row: work that was not collected. In place of a device: all of them.
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(super) struct Interval {
    start_ns: u64,
    end_ns: u64,
    /// 0 if it is not known.
    launch_ns: u64,
    row: u32,
    device: u32,
}

impl Interval {
    #[inline]
    pub(super) fn of_op(row: usize, device: usize, time: Range<u64>, launch_ns: u64) -> Self {
        let (row, device) = (row as u32, device as u32);
        Self { start_ns: time.start, end_ns: time.end, launch_ns, row, device }
    }

    /// The time that uncollected work ran on `device`, or with none, in which it was launched.
    pub(super) fn of_gap(device: Option<usize>, time: Range<u64>) -> Self {
        Self::of_op(NONE as usize, device.unwrap_or(NONE as usize), time, 0)
    }
}

/// One row's time on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTime {
    pub(super) busy_ns: u64,
    pub(super) idle_ns: u64,
    /// The latest end of the row's operations.
    until_ns: u64,
}

#[derive(Clone, Default)]
struct DeviceTime {
    rows: Vec<RowTime>,
    uncollected_ns: u64,
    /// The latest start, and the latest launch, of the operations that were swept.
    last_start_ns: u64,
    last_launch_ns: u64,
    /// The latest end of uncollected work that is known to have run here.
    uncollected_until_ns: u64,
}

/// The sums of all devices.
#[derive(Clone, Default)]
pub(super) struct Sums {
    devices: Vec<DeviceTime>,
    /// Uncollected work may have been launched until this time.
    uncollected_launches_until_ns: u64,
    /// The operations that started before one that was already swept.
    pub(super) late: u64,
}

impl Sums {
    pub(super) fn on_device(&self, device: usize, row: usize) -> RowTime {
        self.devices.get(device).and_then(|time| time.rows.get(row)).copied().unwrap_or_default()
    }

    pub(super) fn uncollected_ns(&self, device: usize) -> u64 {
        self.devices.get(device).map_or(0, |time| time.uncollected_ns)
    }

    fn sweep(&mut self, intervals: &[Interval], parents: &[usize]) {
        for &Interval { start_ns, end_ns, launch_ns, row, device } in intervals {
            let launches_until_ns = &mut self.uncollected_launches_until_ns;
            if device == NONE {
                *launches_until_ns = end_ns.max(*launches_until_ns);
                continue;
            }
            if self.devices.len() <= device as usize {
                self.devices.resize_with(device as usize + 1, DeviceTime::default);
            }
            let time = &mut self.devices[device as usize];
            if row == NONE {
                time.uncollected_until_ns = end_ns.max(time.uncollected_until_ns);
                continue;
            }
            if time.rows.len() < parents.len() {
                time.rows.resize(parents.len(), RowTime::default());
            }
            self.late += u64::from(start_ns < time.last_start_ns);
            let idle_ns = time.idle_before(start_ns, *launches_until_ns);
            time.last_start_ns = start_ns.max(time.last_start_ns);
            time.last_launch_ns = launch_ns.max(time.last_launch_ns);

            let mut row = row as usize;
            loop {
                let sums = &mut time.rows[row];
                add(&mut sums.idle_ns, idle_ns);
                add(&mut sums.busy_ns, end_ns.saturating_sub(start_ns.max(sums.until_ns)));
                sums.until_ns = sums.until_ns.max(end_ns);
                if row == ROOT {
                    break;
                }
                row = parents[row];
            }
        }
    }
}

impl DeviceTime {
    /// Splits the time since the last operation ended into uncollected and idle. Returns the idle.
    #[inline]
    fn idle_before(&mut self, start_ns: u64, uncollected_launches_until_ns: u64) -> u64 {
        let until_ns = self.rows[ROOT].until_ns;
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
}

#[derive(Clone, Default)]
pub(super) struct Overlap {
    backlog: Vec<Interval>,
    /// The backlog's length after the last sweep. The next waits until it has doubled, so that a
    /// watermark that stands still does not cost a sort for each operation.
    left_over: usize,
    /// No operation of a known launch will start before this.
    pub(super) watermark_ns: u64,
    sums: Sums,
}

impl Overlap {
    /// `parents` has each row's parent.
    #[inline]
    pub(super) fn add(&mut self, interval: Interval, parents: &[usize]) {
        self.backlog.push(interval);
        if self.backlog.len() >= (2 * self.left_over).clamp(4 * MIN_BACKLOG, MAX_BACKLOG) {
            self.sweep_settled(parents);
        }
    }

    pub(super) fn finish(mut self, parents: &[usize]) -> Sums {
        self.sort();
        self.sums.sweep(&self.backlog, parents);
        self.sums
    }

    #[cold]
    fn sweep_settled(&mut self, parents: &[usize]) {
        self.sort();
        let waiting = self.backlog.len();
        let settled = self.backlog.partition_point(|next| next.start_ns < self.watermark_ns);
        let forced = if waiting >= MAX_BACKLOG { waiting / 2 } else { 0 };
        let count = settled.clamp(forced, waiting - MIN_BACKLOG);
        self.sums.sweep(&self.backlog[..count], parents);
        self.backlog.drain(..count);
        self.left_over = self.backlog.len();
    }

    fn sort(&mut self) {
        // The stable sort is quick on what queues deliver: long runs that are in order already.
        self.backlog.sort_by_key(|interval| interval.start_ns);
    }
}
