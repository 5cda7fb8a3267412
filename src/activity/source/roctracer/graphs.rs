//! How many records a graph's launch brings, and the repair of HIP 6's times for its kernels.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::RawOp;
use crate::sys::tracer::hip_graphs::GraphNodes;

/// Past this many executable graphs, those known so far are forgotten.
const MAX: usize = 16 * 1024;

/// What is known of each executable graph, by its handle.
#[derive(Default)]
pub(super) struct Graphs(FxHashMap<usize, Graph>);

#[derive(Clone, Default)]
pub(super) struct Graph {
    pub(super) nodes: Arc<GraphNodes>,
    /// A kernel node brings one record. What a copy, a fill or a child graph brings depends on
    /// HIP's version, so that is learnt from a launch that is known to have ended.
    pub(super) records: Option<usize>,
    /// An update leaves disabled nodes disabled, so it may bring fewer records.
    pub(super) is_updated: bool,
    /// The id of the first launch since the graph last changed.
    first_launch: Option<u64>,
}

impl Graphs {
    /// The graph is new or has changed. `nodes` is what it holds now, if that is known.
    pub(super) fn set(&mut self, executable: usize, nodes: Option<GraphNodes>, is_updated: bool) {
        self.0.remove(&executable);
        if let Some(nodes) = nodes {
            let records = nodes.has_only_kernels.then_some(nodes.functions.len());
            *self.entry(executable) =
                Graph { nodes: Arc::new(nodes), records, is_updated, first_launch: None };
        }
    }

    pub(super) fn launched(&mut self, executable: usize, launch: u64) -> Graph {
        let graph = self.entry(executable);
        graph.first_launch.get_or_insert(launch);
        graph.clone()
    }

    pub(super) fn learn(&mut self, executable: usize, launch: u64, records: usize) {
        if let Some(graph) = self.0.get_mut(&executable)
            && graph.first_launch.is_some_and(|first| first <= launch)
        {
            graph.records = graph.records.max(Some(records));
        }
    }

    fn entry(&mut self, executable: usize) -> &mut Graph {
        if self.0.len() == MAX {
            self.0.clear();
        }
        self.0.entry(executable).or_default()
    }
}

pub(super) const PACKET_WARNING: &str = "HIP 6 can crash when it traces graphs that it replays as \
    packets, and the time of a graph's last kernel is an estimate. Set \
    DEBUG_CLR_GRAPH_PACKET_CAPTURE=0, or leave it unset and build ActivityLayer before the first \
    HIP call";

/// Repairs the kernels of a graph that HIP 6 replayed as ready-made packets, given in HIP's order.
///
/// HIP pairs a list of names with a list of times. Often the graph's closing barrier gets among the
/// times, so each later kernel has the times of the one before it and the last one's are dropped.
/// It shows as a record that starts after the next has ended, unless the barrier took the last place.
pub(super) fn repair_packet_times(kernels: &mut [&mut RawOp]) {
    let is_barrier =
        |pair: &[&mut RawOp]| pair[1].has_good_times() && pair[1].end_ns <= pair[0].start_ns;
    if let Some(barrier) = kernels.windows(2).position(is_barrier) {
        let graph_end_ns = kernels[barrier].start_ns;
        for at in barrier..kernels.len() {
            let times = match kernels.get(at + 1) {
                Some(next) => (next.start_ns, next.end_ns),
                None => (kernels[at].end_ns, graph_end_ns),
            };
            (kernels[at].start_ns, kernels[at].end_ns) = times;
            kernels[at].is_estimate = true;
        }
    } else if let Some(last) = kernels.last_mut() {
        last.is_estimate = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{DeviceId, Name, OperationKind};

    /// Gives each kernel's times, and whether they are marked.
    fn repaired(reported: &[(u64, u64)]) -> Vec<(u64, u64, bool)> {
        let op = |&(start_ns, end_ns)| RawOp {
            captured: None,
            launch: 1,
            correlation_id: 1,
            kind: OperationKind::Kernel,
            name: Name::new("work"),
            device: DeviceId(1),
            queue: 0,
            stream: None,
            start_ns,
            end_ns,
            bytes: None,
            direction: None,
            shape: None,
            is_estimate: false,
            is_dispatch: true,
        };
        let mut ops: Vec<_> = reported.iter().map(op).collect();
        repair_packet_times(&mut Vec::from_iter(&mut ops));
        ops.iter().map(|it| (it.start_ns, it.end_ns, it.is_estimate)).collect()
    }

    #[test]
    fn shifted_times_go_back_to_their_kernels() {
        let right = |first, second| [(10, 20, first), (21, 40, second), (40, 90, true)];
        assert_eq!(repaired(&[(90, 92), (10, 20), (21, 40)]), right(true, true));
        assert_eq!(repaired(&[(10, 20), (90, 92), (21, 40)]), right(false, true));
        assert_eq!(repaired(&[(10, 20), (21, 40), (40, 90)]), right(false, false));
        assert_eq!(repaired(&[(10, 20)]), [(10, 20, true)]);
    }

    #[test]
    fn nothing_is_learnt_from_a_launch_before_a_change() {
        let mut graphs = Graphs::default();
        graphs.launched(100, 1);
        graphs.set(100, None, false);
        graphs.launched(100, 2);
        graphs.learn(100, 1, 5);
        assert_eq!(graphs.launched(100, 3).records, None);
        graphs.learn(100, 2, 4);
        assert_eq!(graphs.launched(100, 4).records, Some(4));
    }
}
