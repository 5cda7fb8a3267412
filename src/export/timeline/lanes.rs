//! Keeps overlapping operations of one queue apart, since a track's slices must not cross.

use std::collections::VecDeque;

/// Beyond this, operations share the last lane and Perfetto deals with them.
const MAX_LANES: usize = 32;

/// How far out of order an operation can come and still find its gap in a lane.
const MAX_REMEMBERED: usize = 128;

#[derive(Default)]
pub(super) struct Lanes(Vec<VecDeque<(u64, u64)>>);

impl Lanes {
    /// The first lane with room for the interval: one that was given before, or the next.
    pub(super) fn place(&mut self, start_ns: u64, end_ns: u64) -> usize {
        for (index, taken) in self.0.iter_mut().enumerate() {
            let next = taken.partition_point(|&(_, taken_end)| taken_end <= start_ns);
            if taken.get(next).is_none_or(|&(taken_start, _)| end_ns <= taken_start) {
                taken.insert(next, (start_ns, end_ns));
                // The oldest two become one, and the gap between them is given up.
                if taken.len() > MAX_REMEMBERED
                    && let Some((oldest_start, _)) = taken.pop_front()
                {
                    taken[0].0 = oldest_start;
                }
                return index;
            }
        }
        if self.0.len() < MAX_LANES {
            self.0.push([(start_ns, end_ns)].into());
        }
        self.0.len() - 1
    }
}
