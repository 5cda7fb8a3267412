//! Works around HIP 6's tracing of graphs that it replays as ready-made packets.
//!
//! HIP pairs a list of names with a list of times. Often the graph's closing barrier gets among the
//! times, so each later kernel has the times of the one before it and the last one's are dropped.
//! It shows as a record that starts after the next has ended. Two of HIP's threads can also grow
//! that list at once, which corrupts the heap.

use rustc_hash::FxHashMap;

use crate::record::RawOp;

pub(super) const WARNING: &str = "HIP 6 can crash when it traces graphs that it replays as packets, \
    and the time of a graph's last kernel is an estimate. Set DEBUG_CLR_GRAPH_PACKET_CAPTURE=0, or \
    leave it unset and build ActivityLayer before the first HIP call";

/// HIP reports a graph's kernels in one short loop, and does not say how many there are.
const QUIET_NS: u64 = 30_000_000;

/// Mends the records where packets could not be avoided.
#[derive(Default)]
pub(super) struct Graphs {
    replays: FxHashMap<u64, Replay>,
}

struct Replay {
    /// The latest record. Once shifted: the kernel whose times are still to come, as lasting until
    /// the barrier.
    held: RawOp,
    is_shifted: bool,
    heard_ns: u64,
}

impl Graphs {
    pub(super) fn add(&mut self, mut record: RawOp, now_ns: u64, out: &mut Vec<RawOp>) {
        let Some(replay) = self.replays.get_mut(&record.launch) else {
            let replay = Replay { held: record, is_shifted: false, heard_ns: now_ns };
            self.replays.insert(replay.held.launch, replay);
            return;
        };
        replay.heard_ns = now_ns;
        let held = &mut replay.held;
        if !replay.is_shifted && record.has_good_times() && record.end_ns <= held.start_ns {
            replay.is_shifted = true;
            held.end_ns = held.start_ns;
        }
        if replay.is_shifted {
            std::mem::swap(&mut held.name, &mut record.name);
            held.start_ns = record.end_ns;
        } else {
            std::mem::swap(held, &mut record);
        }
        out.push(record);
    }

    /// Gives up what is held for graphs whose records have stopped coming. Returns whether there
    /// were any.
    pub(super) fn settle(&mut self, now_ns: u64, out: &mut Vec<RawOp>) -> bool {
        let is_quiet = |_: &u64, it: &mut Replay| now_ns.saturating_sub(it.heard_ns) >= QUIET_NS;
        let before = out.len();
        out.extend(self.replays.extract_if(is_quiet).map(|(_, replay)| replay.held));
        out.len() > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{DeviceId, Name, OperationKind};

    fn mended(reported: &[(&str, u64, u64)]) -> Vec<(String, u64, u64)> {
        let (mut graphs, mut out) = (Graphs::default(), Vec::new());
        for &(name, start_ns, end_ns) in reported {
            let record = RawOp {
                launch: 1,
                correlation_id: 1,
                kind: OperationKind::Kernel,
                name: Name::new(name),
                device: DeviceId::UNKNOWN,
                queue: 0,
                start_ns,
                end_ns,
                bytes: None,
                direction: None,
                shape: None,
                stream: None,
                is_estimate: false,
            };
            graphs.add(record, 0, &mut out);
            graphs.settle(QUIET_NS - 1, &mut out);
        }
        graphs.settle(QUIET_NS, &mut out);
        assert!(graphs.replays.is_empty());
        out.iter().map(|it| (it.name.as_str().into(), it.start_ns, it.end_ns)).collect()
    }

    #[test]
    fn shifted_times_go_back_to_their_kernels() {
        let right = [("a", 10, 20), ("b", 21, 40), ("c", 40, 90)];
        let expected = right.map(|(name, start, end)| (name.to_owned(), start, end));
        assert_eq!(mended(&[("a", 90, 92), ("b", 10, 20), ("c", 21, 40)]), expected);
        assert_eq!(mended(&[("a", 10, 20), ("b", 90, 92), ("c", 21, 40)]), expected);
        assert_eq!(mended(&right), expected);
        assert_eq!(mended(&right[..1]), expected[..1]);
    }
}
