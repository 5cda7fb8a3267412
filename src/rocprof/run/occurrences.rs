//! Adds up the work of each range, with that of the ranges inside it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::nesting::NONE;
use super::paths::Paths;
use super::tie::{Content, Op, Run};
use crate::record::{
    Consumer, Name, NamedWork, Occurrence, OccurrenceWork, OperationKind, RawOp, Record,
};

/// Gives an occurrence for each range, the last first, so that each comes after those inside it.
/// The paths in `repeated` get none, as their work cannot be tied to one range.
pub(super) fn replay(
    run: &Run,
    paths: &mut Paths<'_>,
    repeated: &FxHashSet<u32>,
    consumer: &mut impl Consumer,
) {
    let (ranges, parents) = (&run.nesting.ranges, &run.nesting.parents);
    let mut counts = vec![0u64; paths.count()];
    let counted = |paths: &Paths<'_>, range: u32| {
        run.contents[range as usize] != Content::Mark
            && !repeated.contains(&paths.number(range))
            && !paths.is_too_deep(range, &run.nesting)
    };
    for range in (0..ranges.len() as u32).filter(|&range| counted(paths, range)) {
        counts[paths.number(range) as usize] += 1;
    }
    let range_of = |op: u32| run.ops[op as usize].launch.range;
    let mut ops = Vec::from_iter((0..run.ops.len() as u32).filter(|&op| range_of(op) != NONE));
    ops.sort_unstable_by_key(|&op| range_of(op));

    // The sums of ranges that have had some of their children.
    let mut waiting = FxHashMap::<u32, Sums>::default();
    let mut spare = Sums::default();
    for range in (0..ranges.len() as u32).rev() {
        let mut sums = waiting.remove(&range).unwrap_or(spare);
        while let Some(op) = ops.pop_if(|op| range_of(*op) == range) {
            let op = &run.ops[op as usize];
            sums.add_op(op, &run.templates[op.details as usize]);
        }
        if counted(paths, range)
            && let Some(path) = &paths.of_range(range)
        {
            let index = &mut counts[paths.number(range) as usize];
            *index -= 1;
            let cpu_ns = ranges[range as usize].end_ns - ranges[range as usize].start_ns;
            let (fields, quantities, work) = (&[], &[], sums.work());
            let occurrence = Occurrence { path, index: *index, fields, quantities, cpu_ns, work };
            if !sums.lacks_work {
                consumer.add(&Record::Occurrence(occurrence));
            }
        }
        let parent = parents[range as usize];
        if parent != NONE && run.contents[range as usize] == Content::GpuWork {
            waiting.entry(parent).or_default().add(&sums);
        }
        sums.clear();
        spare = sums;
    }
}

#[derive(Default)]
struct Sums {
    by_name: Vec<NamedWork>,
    places: FxHashMap<(OperationKind, Name), usize>,
    /// The first start and the last end.
    extent: Option<(u64, u64)>,
    lacks_work: bool,
}

impl Sums {
    fn add_op(&mut self, op: &Op, RawOp { kind, name, .. }: &RawOp) {
        if !op.has_good_times() {
            self.lacks_work = true;
            return;
        }
        let gpu_ns = op.end_ns - op.start_ns;
        self.add_named(&NamedWork { kind: *kind, name: name.clone(), count: 1, gpu_ns });
        self.extend((op.start_ns, op.end_ns));
    }

    fn add(&mut self, inner: &Self) {
        inner.by_name.iter().for_each(|work| self.add_named(work));
        inner.extent.into_iter().for_each(|extent| self.extend(extent));
        self.lacks_work |= inner.lacks_work;
    }

    fn add_named(&mut self, work: &NamedWork) {
        let new = self.by_name.len();
        let place = *self.places.entry((work.kind, work.name.clone())).or_insert(new);
        match self.by_name.get_mut(place) {
            Some(sum) => {
                sum.count += work.count;
                sum.gpu_ns = sum.gpu_ns.saturating_add(work.gpu_ns);
            }
            None => self.by_name.push(work.clone()),
        }
    }

    fn extend(&mut self, (start_ns, end_ns): (u64, u64)) {
        let (first_ns, last_ns) = self.extent.unwrap_or((start_ns, end_ns));
        self.extent = Some((first_ns.min(start_ns), last_ns.max(end_ns)));
    }

    fn work(&self) -> Option<OccurrenceWork<'_>> {
        let (first_ns, last_ns) = self.extent?;
        Some(OccurrenceWork {
            gpu_ns: self.by_name.iter().map(|work| work.gpu_ns).fold(0, u64::saturating_add),
            extent_ns: last_ns - first_ns,
            by_name: &self.by_name,
        })
    }

    /// Keeps the memory for the next range, unless it is so much that clearing it each time is slow.
    fn clear(&mut self) {
        self.by_name.clear();
        self.places.clear();
        self.places.shrink_to(64);
        (self.extent, self.lacks_work) = (None, false);
    }
}
