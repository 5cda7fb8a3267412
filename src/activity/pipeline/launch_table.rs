//! Launches by their ids. They come and go nearly in order, so an id's low bits are its place.

use rustc_hash::FxHashMap;

const MIN_SLOTS: usize = 1024;

pub(super) struct LaunchTable<T> {
    /// As many as a power of two.
    slots: Vec<Option<(u64, T)>>,
    /// Those whose slot a later launch has taken.
    displaced: FxHashMap<u64, T>,
    len: usize,
}

impl<T> Default for LaunchTable<T> {
    fn default() -> Self {
        Self::with_slots(MIN_SLOTS)
    }
}

impl<T> LaunchTable<T> {
    fn with_slots(count: usize) -> Self {
        let slots = std::iter::repeat_with(|| None).take(count.next_power_of_two()).collect();
        Self { slots, displaced: FxHashMap::default(), len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn place(&self, id: u64) -> usize {
        id as usize & (self.slots.len() - 1)
    }

    #[inline]
    pub(super) fn insert(&mut self, id: u64, launch: T) {
        let place = self.place(id);
        self.len += 1;
        match &mut self.slots[place] {
            slot @ None => *slot = Some((id, launch)),
            Some(_) => self.displace(place, id, launch),
        }
    }

    #[cold]
    fn displace(&mut self, place: usize, id: u64, launch: T) {
        if let Some((old_id, old)) = self.slots[place].replace((id, launch)) {
            self.len -= usize::from(old_id == id || self.displaced.insert(old_id, old).is_some());
        }
        if self.len > self.slots.len() / 2 {
            self.resize();
        }
    }

    fn resize(&mut self) {
        let old = std::mem::replace(self, Self::with_slots(MIN_SLOTS.max(4 * self.len)));
        let launches = old.displaced.into_iter().chain(old.slots.into_iter().flatten());
        launches.for_each(|(id, launch)| self.insert(id, launch));
    }

    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<T> {
        let place = self.place(id);
        let launch = match self.slots[place].take_if(|(found, _)| *found == id) {
            Some((_, launch)) => launch,
            None => self.displaced.remove(&id)?,
        };
        self.len -= 1;
        Some(launch)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().flatten().map(|(_, launch)| launch).chain(self.displaced.values())
    }

    /// Shows `is_taken` every launch once. It takes time in proportion to the slots, so it also
    /// gives back those that are not needed.
    pub(super) fn take_if(&mut self, mut is_taken: impl FnMut(&T) -> bool) -> Vec<(u64, T)> {
        let mut taken: Vec<_> = self.displaced.extract_if(|_, it| is_taken(it)).collect();
        if self.len > 0 {
            let slots = self.slots.iter_mut();
            taken.extend(slots.filter_map(|slot| slot.take_if(|(_, launch)| is_taken(launch))));
        }
        self.len -= taken.len();
        if self.slots.len() > 16 * self.len.max(MIN_SLOTS) {
            self.resize();
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_holds_what_a_map_would() {
        let mut random = fastrand::Rng::with_seed(3);
        for stride in [1, 3, 1024, 1 << 40] {
            let (mut table, mut map) = (LaunchTable::default(), BTreeMap::new());
            for n in 0..20_000 {
                table.insert(n * stride, n);
                map.insert(n * stride, n);
                let id = random.u64(..=n + 5) * stride;
                assert_eq!(table.remove(id), map.remove(&id));
                if n % 9000 == 8999 {
                    let taken = BTreeMap::from_iter(table.take_if(|it| it % 50 != 0));
                    let (kept, expected) = map.into_iter().partition(|(_, it)| it % 50 == 0);
                    map = kept;
                    assert_eq!(taken, expected);
                }
            }
            assert_eq!((table.len(), table.values().sum::<u64>()), (map.len(), map.values().sum()));
        }
    }
}
