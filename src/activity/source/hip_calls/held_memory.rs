//! Works out which allocations a call frees, where its arguments do not name them.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// Of each of the three tables.
const MAX: usize = 1 << 20;

#[derive(Default)]
pub(super) struct HeldMemory {
    /// HIP's ordinal for each allocation, as a reset frees all of a device's.
    devices: FxHashMap<usize, u32>,
    /// Virtual memory lasts until its handle is released and it is unmapped, in either order. This
    /// counts a handle's references after the first.
    references: FxHashMap<usize, u32>,
    /// The handle that is mapped at each address.
    mappings: BTreeMap<usize, usize>,
}

impl HeldMemory {
    pub(super) fn is_full(&self) -> bool {
        self.devices.len().max(self.references.len()).max(self.mappings.len()) >= MAX
    }

    pub(super) fn allocate(&mut self, address: usize, ordinal: u32) {
        if self.devices.len() < MAX {
            self.devices.insert(address, ordinal);
        }
    }

    pub(super) fn free(&mut self, address: usize) {
        self.devices.remove(&address);
    }

    pub(super) fn retain(&mut self, handle: usize) {
        if self.references.len() < MAX {
            let count = self.references.entry(handle).or_default();
            *count = count.saturating_add(1);
        }
    }

    /// Returns whether that freed it.
    pub(super) fn release(&mut self, handle: usize) -> bool {
        let Some(count) = self.references.remove(&handle) else {
            self.free(handle);
            return true;
        };
        self.references.extend((count > 1).then(|| (handle, count - 1)));
        false
    }

    pub(super) fn map(&mut self, address: usize, handle: usize) {
        if self.mappings.len() < MAX {
            self.mappings.insert(address, handle);
            self.retain(handle);
        }
    }

    /// Returns the handles that this freed.
    pub(super) fn unmap(&mut self, addresses: Range<usize>) -> Vec<usize> {
        let mapped: Vec<usize> = self.mappings.range(addresses).map(|it| *it.0).collect();
        let release = |address| self.mappings.remove(&address).filter(|&it| self.release(it));
        mapped.into_iter().filter_map(release).collect()
    }

    /// Returns the allocations that this freed.
    pub(super) fn reset(&mut self, ordinal: u32) -> Vec<usize> {
        let freed = self.devices.extract_if(|_, device| *device == ordinal);
        let freed: Vec<usize> = freed.map(|(address, _)| address).collect();
        freed.iter().for_each(|handle| _ = self.references.remove(handle));
        freed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn virtual_memory_is_freed_with_its_last_reference() {
        let mut held = HeldMemory::default();
        [(100, 1), (200, 2), (300, 2)].into_iter().for_each(|(at, handle)| held.map(at, handle));
        held.retain(1);
        assert_eq!([1, 1, 2].map(|handle| held.release(handle)), [false; 3]);
        assert_eq!((held.unmap(100..300), held.unmap(100..400)), (vec![1], vec![2]));
        assert!(held.release(3));
    }
}
