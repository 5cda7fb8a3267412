//! Puts the records of a graph's launch back in the order of its nodes, to pair them with those.
//!
//! The SDK sees each node as a launch of its own. A graph's launch takes a block of ids, and its
//! thread uses them in order, so a record's id tells its place.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::activity::source::hip_calls::{Pairing, Plan};
use crate::record::RawOp;

/// Past this many unfinished launches, the oldest one's further work gets no path.
const MAX: usize = 16 * 1024;
/// How long records wait for another, which may be lost. A flush gives up after twice as long.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// By their first id.
#[derive(Default)]
pub(super) struct Replays(BTreeMap<u64, Replay>);

struct Replay {
    pairing: Pairing,
    /// From the id that is to be paired next. Once the call has returned, it ends with the last.
    ids: Range<u64>,
    /// Records that came before an earlier one.
    early: BTreeMap<u64, RawOp>,
    /// When `give_up_stalled` first saw it hold records, since it last moved on.
    stalled_since: Option<Instant>,
}

impl Replays {
    pub(super) fn begin(&mut self, ids: Range<u64>, plan: Plan, done: &mut Vec<RawOp>) {
        if self.0.len() == MAX
            && let Some((_, mut oldest)) = self.0.pop_first()
        {
            oldest.give_up(done);
        }
        let (pairing, early) = (Pairing::new(plan), BTreeMap::new());
        self.0.insert(ids.start, Replay { pairing, ids, early, stalled_since: None });
    }

    /// The call has returned, having used these ids.
    pub(super) fn returned(&mut self, ids: Range<u64>, done: &mut Vec<RawOp>) {
        if let Some(replay) = self.0.get_mut(&ids.start) {
            replay.ids.end = ids.end;
            self.advance(ids.start, done);
        }
    }

    /// Gives paths to those of `ops` that belong to a launch. It may keep some for a later call.
    pub(super) fn pair(&mut self, ops: &mut Vec<RawOp>) {
        if self.0.is_empty() {
            return;
        }
        for op in std::mem::replace(ops, Vec::with_capacity(ops.len())) {
            match self.owner_of(op.launch) {
                Some((first, replay)) if op.launch == replay.ids.start => {
                    replay.add_next(op, ops);
                    self.advance(first, ops);
                }
                // The copies of a batch share an id.
                Some((_, replay)) => ops.extend(replay.early.insert(op.launch, op)),
                None => ops.push(op),
            }
        }
    }

    /// No record will come with this id.
    pub(super) fn give_up(&mut self, id: u64, done: &mut Vec<RawOp>) {
        if let Some((first, replay)) = self.owner_of(id) {
            replay.give_up(done);
            self.0.remove(&first);
        }
    }

    pub(super) fn give_up_stalled(&mut self, now: Instant, done: &mut Vec<RawOp>) {
        self.0.retain(|_, replay| {
            let is_holding = !replay.early.is_empty() || replay.pairing.is_waiting();
            let is_stalled =
                is_holding && now - *replay.stalled_since.get_or_insert(now) > MAX_WAIT;
            if is_stalled {
                replay.give_up(done);
            }
            !is_stalled
        });
    }

    fn owner_of(&mut self, id: u64) -> Option<(u64, &mut Replay)> {
        let (&first, replay) = self.0.range_mut(..=id).next_back()?;
        replay.ids.contains(&id).then_some((first, replay))
    }

    fn advance(&mut self, first: u64, done: &mut Vec<RawOp>) {
        let Some(replay) = self.0.get_mut(&first) else { return };
        while let Some(op) = replay.early.remove(&replay.ids.start) {
            replay.add_next(op, done);
        }
        if replay.ids.is_empty() {
            replay.pairing.end_stretch(done);
            self.0.remove(&first);
        }
    }
}

impl Replay {
    fn add_next(&mut self, op: RawOp, done: &mut Vec<RawOp>) {
        (self.ids.start, self.stalled_since) = (self.ids.start + 1, None);
        self.pairing.add(op, done);
    }

    fn give_up(&mut self, done: &mut Vec<RawOp>) {
        self.pairing.give_up(done);
        done.extend(std::mem::take(&mut self.early).into_values());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::activity::source::hip_calls::literal::{op, paths, plan};

    fn records(replays: &mut Replays, ids: &[(char, u64)]) -> Vec<RawOp> {
        let mut ops =
            Vec::from_iter(ids.iter().map(|&(it, id)| RawOp { launch: id, ..op(it, id) }));
        replays.pair(&mut ops);
        ops
    }

    #[test]
    fn records_may_come_in_any_order_and_before_the_call_returns() {
        let (mut replays, mut done) = (Replays::default(), Vec::new());
        replays.begin(10..50, plan("Ka Kb Cc Cd"), &mut done);
        assert_eq!(paths(records(&mut replays, &[('K', 11), ('C', 13), ('K', 50)])), "-");
        assert_eq!(paths(records(&mut replays, &[('C', 12), ('K', 10)])), "ab");
        replays.returned(10..14, &mut done);
        assert_eq!((&*paths(done), replays.0.len()), ("cd", 0));
    }

    #[test]
    fn a_lost_record_holds_up_the_later_ones_only_for_a_while() {
        let (mut replays, mut done, now) = (Replays::default(), Vec::new(), Instant::now());
        replays.begin(10..50, plan("Ka Kb Kc"), &mut done);
        assert_eq!(paths(records(&mut replays, &[('K', 10), ('K', 12)])), "a");
        replays.give_up_stalled(now, &mut done);
        assert!(done.is_empty());
        replays.give_up_stalled(now + 2 * MAX_WAIT, &mut done);
        assert_eq!((&*paths(done), replays.0.len()), ("-", 0));
    }
}
