//! Sums of GPU work, on their way from the joiner to a span and in the span's total.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::busy::Interval;
use crate::record::{Name, NamedWork, OperationKind, RawOp, WorkSums};
use crate::report::model::{OTHER, add};

/// Names that one span tells apart. Later ones count as `(other)`.
const MAX_NAMES: usize = 1024;
/// Up to this many names, a search is quicker than a hash table.
const MAX_SEARCHED: usize = 16;

/// Work that is yet to be added to the totals of a span and of those around it.
#[derive(Default)]
pub(crate) struct Work {
    pub(crate) sums: Sums,
    pub(super) intervals: Vec<Interval>,
    /// Where in the sums each name was last, by its hash.
    guesses: [u16; 32],
}

/// All that a span adds up but its busy time.
pub(crate) struct Sums {
    pub(super) ops: WorkSums,
    /// Signed, as a launch that is answered late takes one back.
    pub(crate) unanswered: i64,
    pub(super) has_bad_times: bool,
    pub(super) first_start_ns: u64,
    pub(super) last_end_ns: u64,
    by_name: ByName,
    /// Places in `by_name`, once that is long.
    places: Option<Box<Places>>,
}

pub(super) type ByName = SmallVec<[NamedWork; 1]>;
type Places = FxHashMap<(OperationKind, Name), usize>;

impl Work {
    #[inline(always)]
    pub(crate) fn add(&mut self, raw: &RawOp) {
        let guess = &mut self.guesses[raw.name.short_hash() as usize % 32];
        if let Some(interval) = self.sums.add_op(raw, guess)
            && !self.intervals.last_mut().is_some_and(|last| last.absorb(interval))
        {
            self.intervals.push(interval);
        }
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.sums = Sums::default();
        self.intervals.clear();
    }
}

impl Default for Sums {
    #[inline]
    fn default() -> Self {
        Self {
            ops: WorkSums::default(),
            unanswered: 0,
            has_bad_times: false,
            first_start_ns: u64::MAX,
            last_end_ns: 0,
            by_name: SmallVec::new(),
            places: None,
        }
    }
}

impl Sums {
    /// Returns when it ran, unless its times are impossible. `guess` is the place of its name.
    #[inline(always)]
    pub(super) fn add_op(&mut self, raw: &RawOp, guess: &mut u16) -> Option<Interval> {
        if !raw.has_good_times() {
            self.has_bad_times = true;
            return None;
        }
        let &RawOp { kind, ref name, device, start_ns, end_ns, .. } = raw;
        self.ops.add_op(raw);
        self.extend_to(start_ns, end_ns);
        match self.by_name.get_mut(usize::from(*guess)) {
            Some(named) if named.name == *name && named.kind == kind => {
                named.count += 1;
                add(&mut named.gpu_ns, end_ns - start_ns);
            }
            _ => *guess = self.add_named(kind, name, 1, end_ns - start_ns) as u16,
        }
        Some(Interval { device: device.0, start_ns, end_ns })
    }

    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        self.ops.add(&other.ops);
        self.unanswered += other.unanswered;
        self.has_bad_times |= other.has_bad_times;
        self.extend_to(other.first_start_ns, other.last_end_ns);
        for NamedWork { kind, name, count, gpu_ns } in &other.by_name {
            self.add_named(*kind, name, *count, *gpu_ns);
        }
    }

    #[inline]
    pub(super) fn lacks_work(&self) -> bool {
        self.has_bad_times || self.unanswered > 0
    }

    pub(super) fn take_names(&mut self) -> ByName {
        self.places = None;
        std::mem::take(&mut self.by_name)
    }

    /// Frees the names of a span that will be no occurrence.
    pub(super) fn forget_names(&mut self) {
        self.by_name.truncate(1);
        self.by_name.shrink_to_fit();
        self.places = None;
    }

    #[inline]
    fn extend_to(&mut self, start_ns: u64, end_ns: u64) {
        self.first_start_ns = self.first_start_ns.min(start_ns);
        self.last_end_ns = self.last_end_ns.max(end_ns);
    }

    /// Returns the name's place.
    #[inline]
    fn add_named(&mut self, kind: OperationKind, name: &Name, count: u64, gpu_ns: u64) -> usize {
        let place = match &self.places {
            Some(places) => places.get(&(kind, name.clone())).copied(),
            None => self.by_name.iter().position(|it| it.name == *name && it.kind == kind),
        };
        let new = || NamedWork { kind, name: name.clone(), count, gpu_ns };
        match place {
            Some(place) => {
                let named = &mut self.by_name[place];
                named.count += count;
                add(&mut named.gpu_ns, gpu_ns);
            }
            None if self.by_name.len() < MAX_SEARCHED => self.by_name.push(new()),
            None => self.add_to_long_list(new()),
        }
        place.unwrap_or(self.by_name.len() - 1)
    }

    #[cold]
    fn add_to_long_list(&mut self, new: NamedWork) {
        if self.by_name.len() >= MAX_NAMES && new.name.as_str() != OTHER {
            self.add_named(new.kind, &Name::new(OTHER), new.count, new.gpu_ns);
            return;
        }
        self.by_name.push(new);
        let places = self.places.get_or_insert_default();
        let unplaced = self.by_name.iter().zip(0..).skip(places.len());
        places.extend(unplaced.map(|(it, place)| ((it.kind, it.name.clone()), place)));
    }
}
