//! The device memory that is held: each device's peak, and what each row has not got back.

use std::collections::hash_map::Entry;
use std::num::NonZero;

use rustc_hash::{FxHashMap, FxHashSet};

use super::by_row::slot;
use super::tree::NO_ROW;
use crate::record::{Allocation, DeviceId};
use crate::report::model::{Holding, Span, add};

/// Allocations that are held at once, of about 50 bytes each.
pub(super) const MAX_HELD: usize = 256 * 1024;

/// An occurrence counts again if this many others have allocated since it last did.
const RECENT_OCCURRENCES: usize = 32 * 1024;

#[derive(Clone, Default)]
pub(super) struct Memory {
    held: FxHashMap<u64, Held>,
    devices: FxHashMap<DeviceId, DeviceBytes>,
    /// Each row's occurrences that allocated.
    allocating: Vec<u64>,
    /// The newer and the older of the rows and occurrences that were counted there.
    recent: [FxHashSet<(u16, u64)>; 2],
    /// An allocation of this report came when the table was full, so its free cannot be seen.
    pub(super) has_untracked: bool,
    /// So did one before this report's start.
    had_untracked: bool,
}

#[derive(Clone, Copy)]
struct Held {
    bytes: u64,
    /// When its call ended.
    at_ns: u64,
    occurrence: u64,
    /// The size of the allocation that still had this address, and whose free is yet to come.
    replaced_bytes: Option<NonZero<u64>>,
    device: DeviceId,
    /// `NO_ROW` if it was not collected, or is from before the start.
    row: u16,
}

#[derive(Clone, Copy, Default)]
struct DeviceBytes {
    now: u128,
    peak: u128,
}

impl Memory {
    pub(super) fn allocate(
        &mut self,
        allocation: Allocation,
        at_ns: u64,
        row: u16,
        occurrence: u64,
    ) {
        let Allocation { address, bytes, device } = allocation;
        if bytes == 0 {
            return;
        }
        // Another thread has freed the address, in a call that ends after this one.
        let replaced_bytes = self.release(address, u64::MAX).and_then(NonZero::new);
        if self.held.len() >= MAX_HELD {
            self.has_untracked = true;
            return;
        }
        self.held.insert(address, Held { bytes, at_ns, occurrence, replaced_bytes, device, row });
        let sums = self.devices.entry(device).or_default();
        sums.now += u128::from(bytes);
        sums.peak = sums.peak.max(sums.now);
        if row != NO_ROW {
            self.count_occurrence(row, occurrence);
        }
    }

    fn count_occurrence(&mut self, row: u16, occurrence: u64) {
        let [newer, older] = &mut self.recent;
        if newer.insert((row, occurrence)) && !older.contains(&(row, occurrence)) {
            *slot(&mut self.allocating, row.into()) += 1;
        }
        if newer.len() >= RECENT_OCCURRENCES {
            std::mem::swap(newer, older);
            newer.clear();
        }
    }

    /// Takes a free whose call began at `start_ns`, and returns the bytes that it freed, if known.
    pub(super) fn release(&mut self, address: u64, start_ns: u64) -> Option<u64> {
        let Entry::Occupied(mut entry) = self.held.entry(address) else {
            return (address == 0).then_some(0);
        };
        // Nobody had this allocation yet, so the free is of the one before it.
        if start_ns < entry.get().at_ns {
            return entry.get_mut().replaced_bytes.take().map(u64::from);
        }
        let Held { bytes, device, .. } = entry.remove();
        self.devices.entry(device).or_default().now -= u128::from(bytes);
        Some(bytes)
    }

    /// What is held stays so, but belongs to no row, and each peak starts from it.
    pub(super) fn restarted(mut self) -> Self {
        self.held.values_mut().for_each(|held| held.row = NO_ROW);
        self.devices.values_mut().for_each(|sums| sums.peak = sums.now);
        let had_untracked = self.had_untracked || self.has_untracked;
        Self { held: self.held, devices: self.devices, had_untracked, ..Self::default() }
    }

    /// The bytes held now, and the most that ever were. `None` if an allocation may be missing.
    pub(super) fn held_and_peak(&self, device: DeviceId) -> Option<(u64, u64)> {
        let of = |device| self.devices.get(&device).copied().unwrap_or_default();
        let are_placed = device == DeviceId::UNKNOWN || of(DeviceId::UNKNOWN).peak == 0;
        let is_known = are_placed && !self.has_untracked && !self.had_untracked;
        let DeviceBytes { now, peak } = of(device);
        now.try_into().ok().zip(peak.try_into().ok()).filter(|_| is_known)
    }

    /// Gives each row's span what it holds itself, unless that is not known.
    pub(super) fn finish(&self, spans: &mut [Span], start_ns: u64) {
        if self.has_untracked {
            return;
        }
        let mut holders = FxHashSet::default();
        for held in self.held.values() {
            let (row, at_ns) = (usize::from(held.row), held.at_ns.saturating_sub(start_ns));
            let Some(span) = spans.get_mut(row) else { continue };
            let holding = span.holding.get_or_insert(Holding {
                allocating_occurrences: self.allocating.get(row).copied().unwrap_or(0),
                first_ns: at_ns,
                ..Holding::default()
            });
            add(&mut holding.bytes, held.bytes);
            holding.occurrences += u64::from(holders.insert((held.row, held.occurrence)));
            holding.first_ns = holding.first_ns.min(at_ns);
            holding.last_ns = holding.last_ns.max(at_ns);
        }
        for span in spans {
            span.total.live_bytes = Some(span.holding.map_or(0, |holding| holding.bytes));
        }
    }
}
