//! Matches roctracer's records to the calls that launched them, and decides when a launch has ended.
//!
//! A launch has ended when it has brought the number of records that it is known to bring, or when
//! a wait for its device has shown that HIP holds none back. Nothing here reads a clock or calls HIP.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::code::KernelNames;
use super::copies;
use super::graphs::{self, Graph, Graphs};
use super::notes::{KernelCall, LaunchCall, Note, Notes, Place};
use crate::activity::source::hip_calls::{Pairing, Plan};
use crate::activity::source::plain_names::PlainNames;
use crate::activity::source::tracer::{End, Sink};
use crate::base::status;
use crate::record::{DeviceId, Direction, OperationKind, RawOp};
use crate::sys::tracer::calls::Work;
use crate::sys::tracer::roctracer::{Activity, COPY, DISPATCH};

/// Beyond this many open launches the oldest is given up, and stays unanswered.
const MAX_OPEN: usize = 256 * 1024;
/// Beyond this many records that wait for the end of their graphs, all are passed on as they are.
const MAX_HELD: usize = 64 * 1024;
/// HIP's command type for a kernel that it replays as a ready-made packet.
const PACKET: u32 = 0x11f1;

struct Launch {
    call: LaunchCall,
    graph: Option<Graph>,
    plan: Option<Plan>,
    state: State,
    records: usize,
    /// Records that can be finished only once all of the graph's are in.
    held: Vec<Held>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    InCall,
    Returned,
    /// It had returned before the wait for its device that is under way.
    Awaited,
}

/// The latest record of a queue.
struct Latest {
    launch: u64,
    /// HIP gives a queue's number to another stream when one is destroyed.
    stream: Option<u64>,
    end_ns: u64,
}

struct Held {
    op: RawOp,
    is_packet: bool,
    /// The symbol, if the graph has different kernels of that name.
    shared_symbol: Option<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct Launches {
    /// Swapped with those that calls add to, so that they never have to allocate.
    pub(super) notes: Notes,
    open: BTreeMap<u64, Launch>,
    graphs: Graphs,
    kernels: KernelNames,
    plain: PlainNames,
    /// By the record's device and queue.
    latest: FxHashMap<(u32, u64), Latest>,
    held_count: usize,
    has_faulty_packets: bool,
    /// No time can be trusted, as rocprofiler-sdk has another client.
    are_all_estimates: bool,
    has_missed_calls: bool,
    /// Of the launches since tracing was last switched.
    first_id: Option<u64>,
    pub(super) has_had_record: bool,
    finished: Vec<RawOp>,
    ended: Vec<(u64, End)>,
}

impl Launch {
    fn expected(&self) -> Option<usize> {
        match self.call.work {
            Work::Kernel | Work::Copy | Work::Fill => Some(1),
            Work::Graph => self.graph.as_ref()?.records,
            Work::Kernels | Work::Transfers | Work::Unknown => None,
        }
    }

    /// Whether a copy may be missing. HIP moves one that concerns another device's memory to that
    /// device's default stream, where HIP 7 reports it only at a wait for that device.
    fn may_lack_a_copy(&self) -> bool {
        match (self.call.work, &self.graph) {
            (Work::Copy | Work::Transfers, _) => {
                self.records == 0 && self.call.copy.direction != Some(Direction::HostToHost)
            }
            (_, Some(Graph { nodes, records, .. })) if !nodes.has_only_kernels => {
                let node_count = nodes.functions.len() + nodes.transfers;
                // No node is known of a graph that was made while tracing was off.
                records.or((node_count > 0).then_some(node_count)).is_none_or(|n| self.records < n)
            }
            _ => false,
        }
    }

    fn functions(&self) -> &[usize] {
        self.graph.as_ref().map_or(&[], |graph| &graph.nodes.functions)
    }
}

impl Launches {
    pub(super) fn new(has_faulty_packets: bool, are_all_estimates: bool) -> Self {
        Self { has_faulty_packets, are_all_estimates, ..Self::default() }
    }

    pub(super) fn read_notes(&mut self) {
        let mut notes = std::mem::take(&mut self.notes);
        notes.list.drain(..).for_each(|note| self.note(note, &notes.kernels));
        notes.kernels.clear();
        self.notes = notes;
    }

    fn add_launch(&mut self, id: u64, call: LaunchCall, state: State) {
        self.first_id.get_or_insert(id);
        if self.open.len() == MAX_OPEN
            && let Some((&oldest, _)) = self.open.first_key_value()
        {
            self.end(oldest, End::Incomplete);
        }
        let executable = call.handle.filter(|_| call.work == Work::Graph);
        let graph = executable.map(|it| self.graphs.launched(it, id));
        let held = Vec::new();
        self.open.insert(id, Launch { call, graph, plan: None, state, records: 0, held });
    }

    fn note(&mut self, note: Note, all_kernels: &[KernelCall]) {
        match note {
            Note::Launched(id, call) => self.add_launch(id, call, State::InCall),
            Note::Series { call, kernels, has_returned } => {
                let kernels = all_kernels.get(kernels).unwrap_or_default();
                for (number, &KernelCall { id, function }) in (1..).zip(kernels) {
                    let is_in_call = number == kernels.len() && !has_returned;
                    let state = if is_in_call { State::InCall } else { State::Returned };
                    self.add_launch(id, LaunchCall { handle: Some(function), ..call }, state);
                }
            }
            Note::Replayed(id, plan) => {
                self.open.entry(id).and_modify(|launch| launch.plan = Some(plan));
            }
            Note::Returned { id, has_failed } => {
                let Some(launch) = self.open.get_mut(&id) else { return };
                launch.state = State::Returned;
                launch.call.may_be_empty |= has_failed;
                if launch.expected() == Some(0) {
                    self.end(id, End::Whole);
                }
            }
            Note::Graph { executable, nodes, is_updated } => {
                self.graphs.set(executable, nodes, is_updated)
            }
            Note::Module { module, ids } => self.kernels.set_module(module, ids),
            Note::Function { function, module, symbol } => {
                self.kernels.set_function(function, module, &symbol);
            }
        }
    }

    /// HIP reports some of the work that was launched while tracing was off, or being switched. Its
    /// id is 0 if nobody listened to the call, and else older than those of the traced launches.
    pub(super) fn is_from_pause(&self, id: u64, last_untraced_id: u64) -> bool {
        self.has_missed_calls
            && (id <= last_untraced_id || self.first_id.is_none_or(|first| id < first))
            && !self.open.contains_key(&id)
    }

    pub(super) fn add(&mut self, record: &Activity, symbol: Option<&[u8]>) {
        let id = record.correlation_id;
        let launch = self.open.get(&id);
        let call = launch.map(|launch| &launch.call);
        let mut op = RawOp {
            captured: None,
            launch: id,
            correlation_id: id,
            kind: OperationKind::Kernel,
            name: self.plain.unnamed_kernel.clone(),
            device: DeviceId(record.node),
            queue: record.queue,
            stream: call.and_then(|call| call.stream_number),
            start_ns: record.begin_ns,
            end_ns: record.end_ns,
            bytes: Some(record.bytes as u64).filter(|&bytes| record.op == COPY && bytes != 0),
            direction: None,
            shape: None,
            is_estimate: false,
            is_dispatch: true,
        };
        let latest = Latest { launch: id, stream: op.stream, end_ns: op.end_ns };
        let earlier = self.latest.insert((record.node, op.queue), latest);
        let mut shared_symbol = None;
        match (record.op, symbol) {
            (DISPATCH, None | Some([])) => {}
            (DISPATCH, Some(symbol)) => {
                let function = call.filter(|it| it.work == Work::Kernel).and_then(|it| it.handle);
                // HIP 7 reports a graph's fills and copies as the kernels that do them.
                if let Some(transfer) = self.plain.of_transfer_kernel(symbol) {
                    (op.kind, op.name) = transfer;
                } else if let Some(function) = function {
                    op.name = self.kernels.of_function(symbol, function, record.node);
                } else {
                    let name =
                        self.kernels.of_symbol(symbol, launch.map_or(&[], Launch::functions));
                    shared_symbol = name.is_err().then(|| symbol.into());
                    op.name = name.unwrap_or_else(|name| name);
                }
            }
            (COPY, _) if copies::FILL.contains(&record.kind) => {
                (op.kind, op.name) = (OperationKind::Fill, self.plain.fill.clone());
            }
            (COPY, _) => {
                let stated = call.map(|call| call.copy).unwrap_or_default();
                (op.direction, op.bytes) = (stated.direction(record), op.bytes.or(stated.bytes));
                (op.kind, op.name) = (OperationKind::Copy, self.plain.copy(op.direction));
                // The record does not say, and HIP copies within a GPU with a kernel.
                op.is_dispatch = op.direction == Some(Direction::DeviceToDevice);
                let earlier = earlier.filter(|it| it.stream == op.stream);
                let was_overtaken = |call: &LaunchCall| {
                    earlier.as_ref().is_some_and(|it| it.launch != call.previous_launch)
                };
                if call.is_none_or(|call| call.may_start_early || was_overtaken(call)) {
                    copies::correct_early_start(&mut op, earlier.map(|it| it.end_ns));
                }
            }
            _ => return,
        }
        self.has_had_record = true;
        let is_packet = self.has_faulty_packets && record.kind == PACKET;
        let Some(launch) = self.open.get_mut(&id) else {
            return self.finished.push(RawOp { is_estimate: op.is_estimate || is_packet, ..op });
        };
        launch.records += 1;
        if is_packet || shared_symbol.is_some() || launch.plan.is_some() {
            launch.held.push(Held { op, is_packet, shared_symbol });
            self.held_count += 1;
        } else {
            self.finished.push(op);
        }
        if launch.expected() == Some(launch.records) {
            self.end(id, End::Whole);
        } else if self.held_count > MAX_HELD {
            self.release_all();
        }
    }

    /// Passes on the records that wait for the end of their graphs.
    pub(super) fn release_all(&mut self) {
        for launch in self.open.values_mut() {
            release(launch, &mut self.kernels, &mut self.finished);
        }
        self.held_count = 0;
    }

    fn end(&mut self, id: u64, end: End) {
        let Some(mut launch) = self.open.remove(&id) else { return };
        self.held_count -= launch.held.len();
        release(&mut launch, &mut self.kernels, &mut self.finished);
        // A launch of one operation is completed by its record.
        if launch.records == 0
            || !matches!(launch.call.work, Work::Kernel | Work::Copy | Work::Fill)
        {
            self.ended.push((id, end));
        }
    }

    /// Each place where records are due, with the id of its oldest launch.
    pub(super) fn due(&self) -> FxHashMap<Place, u64> {
        let mut places = FxHashMap::default();
        for (&id, launch) in &self.open {
            if launch.state != State::InCall {
                places.entry(launch.call.place).or_insert(id);
            }
        }
        places
    }

    /// Notes the launches that the coming wait will settle: those on the devices that it `covers`.
    pub(super) fn begin_wait(&mut self, covers: impl Fn(Option<u32>) -> bool) {
        for launch in self.open.values_mut() {
            if launch.state != State::InCall {
                let is_covered = covers(launch.call.place.device);
                launch.state = if is_covered { State::Awaited } else { State::Returned };
            }
        }
    }

    /// False until a launch has been traced, as one that was under way at the start is not open.
    pub(super) fn are_all_in(&self) -> bool {
        self.open.is_empty() && self.first_id.is_some()
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.open.values().any(|launch| launch.state == State::Awaited)
    }

    /// The wait is over, and every record that HIP wrote until then has been added.
    pub(super) fn end_wait(&mut self, has_left_out_devices: bool) {
        let mut ends = Vec::new();
        for (&id, launch) in self.open.iter_mut().filter(|it| it.1.state == State::Awaited) {
            if has_left_out_devices && launch.may_lack_a_copy() {
                (launch.state, launch.call.place.device) = (State::Returned, None);
                continue;
            }
            let LaunchCall { work, handle, may_be_empty, .. } = launch.call;
            let is_whole = may_be_empty
                || launch.expected().is_none()
                || launch.graph.as_ref().is_some_and(|it| it.is_updated);
            if !is_whole {
                status::note(
                    "roctracer gave no record for kernels that have finished, so they count as \
                     unanswered. Other code in the process may be taking its records",
                );
            } else if let (Work::Graph, Some(executable), false) = (work, handle, may_be_empty) {
                self.graphs.learn(executable, id, launch.records);
            }
            ends.push((id, if is_whole { End::Whole } else { End::Incomplete }));
        }
        ends.into_iter().for_each(|(id, end)| self.end(id, end));
    }

    /// While tracing is off, records are dropped and graphs change without our knowledge.
    pub(super) fn forget(&mut self, has_hip_run: bool) {
        self.has_missed_calls |= has_hip_run;
        self.first_id = None;
        self.latest.clear();
        // Otherwise a flush would wait for them.
        while let Some((&id, _)) = self.open.first_key_value() {
            self.end(id, End::Incomplete);
        }
        self.graphs = Graphs::default();
    }

    pub(super) fn send(&mut self, sink: &dyn Sink) {
        if !self.finished.is_empty() {
            if self.are_all_estimates {
                self.finished.iter_mut().for_each(|op| op.is_estimate = true);
            }
            sink.finished(&mut self.finished);
        }
        self.ended.drain(..).for_each(|(id, end)| sink.ended(id, end));
    }
}

fn release(launch: &mut Launch, kernels: &mut KernelNames, finished: &mut Vec<RawOp>) {
    if launch.held.is_empty() {
        return;
    }
    let mut held = std::mem::take(&mut launch.held);
    let mut packets: Vec<_> =
        held.iter_mut().filter(|it| it.is_packet).map(|it| &mut it.op).collect();
    if !packets.is_empty() {
        graphs::repair_packet_times(&mut packets);
        status::warn(graphs::PACKET_WARNING);
    }
    // In a chain, the kernels of one symbol start in the order of their nodes.
    if launch.graph.as_ref().is_some_and(|graph| graph.nodes.is_chain) {
        held.sort_by(|a, b| {
            (&a.shared_symbol, a.op.start_ns).cmp(&(&b.shared_symbol, b.op.start_ns))
        });
        for alike in held.chunk_by_mut(|a, b| a.shared_symbol == b.shared_symbol) {
            let Some(symbol) = &alike[0].shared_symbol else { continue };
            let names = kernels.in_order(symbol, launch.functions());
            if names.len() == alike.len() {
                alike.iter_mut().zip(names).for_each(|(it, name)| it.op.name = name);
            }
        }
    }
    match launch.plan.take() {
        Some(plan) => pair_with_nodes(held, Pairing::new(plan), finished),
        None => finished.extend(held.into_iter().map(|it| it.op)),
    }
}

/// HIP reports packets after the graph's other work, so only the times tell the order.
fn pair_with_nodes(mut held: Vec<Held>, mut pairing: Pairing, finished: &mut Vec<RawOp>) {
    let ops = || held.iter().map(|it| &it.op);
    let is_certain = pairing.has_all_kernels(ops()) && ops().all(RawOp::has_good_times);
    // Repaired times may put a kernel on the wrong side of a copy.
    let has_repairs = held.iter().any(|it| it.is_packet);
    held.sort_by_key(|it| (it.op.end_ns, it.op.start_ns));
    for Held { op, .. } in held {
        if is_certain && (op.kind == OperationKind::Kernel || !has_repairs) {
            pairing.add(op, finished);
        } else {
            finished.push(op);
        }
    }
    pairing.end_stretch(finished);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unseen_graph_ends_only_after_a_wait_for_every_device() {
        let call = LaunchCall::new(Work::Graph, Some(100), Place { stream: None, device: Some(0) });
        let mut launches = Launches::default();
        launches.notes.list =
            vec![Note::Launched(1, call), Note::Returned { id: 1, has_failed: false }];
        launches.read_notes();
        launches.begin_wait(|device| device == Some(0));
        launches.end_wait(true);
        assert_eq!(Vec::from_iter(launches.due().keys().map(|it| it.device)), [None]);
        launches.begin_wait(|_| true);
        launches.end_wait(false);
        assert!(matches!(launches.ended[..], [(1, End::Whole)]));
    }
}
