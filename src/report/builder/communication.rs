//! The time in which a device ran collectives and no other kernel.
//!
//! Operations come in order of their starts. A collective counts as exposed beyond the end of the
//! kernels so far, and each later kernel takes back the part that it hides.

use std::ops::Range;

use super::by_row::slot;
use super::tree::ROOT;
use crate::report::model::add;

/// One device's sums.
#[derive(Clone, Default)]
pub(super) struct Communication {
    /// The latest end of the kernels that are no collectives.
    computing_until_ns: u64,
    rows: Vec<RowTime>,
    /// The rows with a collective that ends after `computing_until_ns`.
    exposed_rows: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct RowTime {
    /// The latest end of the collectives in the row and inside it.
    until_ns: u64,
    exposed_ns: u64,
    is_listed: bool,
}

impl Communication {
    pub(super) fn exposed_ns(&self, row: usize) -> u64 {
        self.rows.get(row).map_or(0, |time| time.exposed_ns)
    }

    pub(super) fn add_collective(&mut self, time: Range<u64>, mut row: usize, parents: &[usize]) {
        loop {
            let sums = slot(&mut self.rows, row);
            let from_ns = time.start.max(sums.until_ns).max(self.computing_until_ns);
            if from_ns < time.end {
                add(&mut sums.exposed_ns, time.end - from_ns);
                sums.until_ns = time.end;
                if !std::mem::replace(&mut sums.is_listed, true) {
                    self.exposed_rows.push(row);
                }
            }
            if row == ROOT {
                return;
            }
            row = parents[row];
        }
    }

    /// Whether a later kernel could still hide a collective.
    #[inline]
    pub(super) fn has_exposed(&self) -> bool {
        !self.exposed_rows.is_empty()
    }

    #[inline]
    pub(super) fn add_computation(&mut self, time: Range<u64>) {
        if self.has_exposed() {
            self.hide(time.start.max(self.computing_until_ns)..time.end);
        }
        self.computing_until_ns = self.computing_until_ns.max(time.end);
    }

    fn hide(&mut self, time: Range<u64>) {
        self.exposed_rows.retain(|&row| {
            let sums = &mut self.rows[row];
            let hidden_ns = time.end.min(sums.until_ns).saturating_sub(time.start);
            sums.exposed_ns = sums.exposed_ns.saturating_sub(hidden_ns);
            sums.is_listed = sums.until_ns > time.end;
            sums.is_listed
        });
    }
}
