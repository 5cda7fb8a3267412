//! Busy and idle time, from operations that arrive in any order.
//!
//! Both need the operations in order of their starts. So they wait in a backlog until no earlier
//! one can come, and are then swept into sums.

use crate::report::model::add;

/// The newest operations always wait, which makes room for records that no launch announced.
const LEAST_BACKLOG: usize = 4096;

/// 24 bytes each. At this many, the older half is swept whatever may still come.
pub(super) const MAX_BACKLOG: usize = 512 * 1024;

/// The row of the whole process. Every other row's chain of parents ends with it.
pub(super) const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) row: u32,
    pub(super) device: u32,
}

/// One row's time on one device.
#[derive(Clone, Copy, Default)]
pub(super) struct Cover {
    pub(super) busy_ns: u64,
    pub(super) idle_ns: u64,
    until_ns: u64,
}

/// One device's sums.
#[derive(Clone, Default)]
struct Swept {
    last_start_ns: u64,
    rows: Vec<Cover>,
}

/// The sums of all devices.
#[derive(Clone, Default)]
pub(super) struct Sums {
    devices: Vec<Swept>,
    /// The operations that started before one that was already swept.
    pub(super) late: u64,
}

impl Sums {
    pub(super) fn on_device(&self, device: usize, row: usize) -> Cover {
        self.devices.get(device).and_then(|swept| swept.rows.get(row)).copied().unwrap_or_default()
    }

    fn sweep(&mut self, intervals: &[Interval], parents: &[usize]) {
        for &Interval { start_ns, end_ns, row, device } in intervals {
            if self.devices.len() <= device as usize {
                self.devices.resize_with(device as usize + 1, Swept::default);
            }
            let Swept { last_start_ns, rows } = &mut self.devices[device as usize];
            if rows.len() < parents.len() {
                rows.resize(parents.len(), Cover::default());
            }
            self.late += u64::from(start_ns < *last_start_ns);
            *last_start_ns = start_ns.max(*last_start_ns);

            // What a device did before its first operation is not known.
            let idle_ns = match rows[ROOT].until_ns {
                0 => 0,
                until_ns => start_ns.saturating_sub(until_ns),
            };
            let mut row = row as usize;
            loop {
                let cover = &mut rows[row];
                add(&mut cover.idle_ns, idle_ns);
                add(&mut cover.busy_ns, end_ns.saturating_sub(start_ns.max(cover.until_ns)));
                cover.until_ns = cover.until_ns.max(end_ns);
                if row == ROOT {
                    break;
                }
                row = parents[row];
            }
        }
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
        if self.backlog.len() >= (2 * self.left_over).clamp(4 * LEAST_BACKLOG, MAX_BACKLOG) {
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
        let count = settled.clamp(forced, waiting - LEAST_BACKLOG);
        self.sums.sweep(&self.backlog[..count], parents);
        self.backlog.drain(..count);
        self.left_over = self.backlog.len();
    }

    fn sort(&mut self) {
        // The stable sort is quick on what queues deliver: long runs that are in order already.
        self.backlog.sort_by_key(|interval| interval.start_ns);
    }
}
