//! One device's kernels and memory, and the HIP calls for a program's work and graphs.

use super::program::{Change, Node, NodeKind, Route, Work};
use crate::support::gpu::Gpu;
use crate::support::gpu::hip::{self, Buffer, Graph, GraphNode, Stream, Template};

const MAX_BYTES: usize = 1 << 20;

pub struct Device {
    pub gpu: Gpu,
    pub shared_streams: [Stream; 2],
    memory: [Buffer; 2],
    pinned: Buffer,
    pageable: Buffer,
}

/// A graph that can be launched, and what a launch of it does.
pub struct Replayable {
    pub graph: Graph,
    nodes: Vec<Node>,
    /// Empty if the graph was captured.
    handles: Vec<GraphNode>,
    disabled: Vec<usize>,
}

extern "C" fn do_nothing(_: usize) {}

impl Device {
    pub fn open(ordinal: usize) -> Self {
        let gpu = Gpu::on_device(ordinal as i32);
        Self {
            gpu,
            shared_streams: [(); 2].map(|()| gpu.stream()),
            memory: [(); 2].map(|()| gpu.device_memory(MAX_BYTES)),
            pinned: gpu.pinned_memory(MAX_BYTES),
            pageable: gpu.pageable_memory(MAX_BYTES),
        }
    }

    /// From where, to where, and HIP's name for that.
    pub fn ends_of(&self, route: Route, bytes: usize) -> (Buffer, Buffer, hip::Route) {
        let (from, to, stated) = match route {
            Route::Upload => (self.pinned, self.memory[0], hip::Route::HostToDevice),
            Route::Download => (self.memory[0], self.pinned, hip::Route::DeviceToHost),
            Route::PageableUpload => (self.pageable, self.memory[0], hip::Route::HostToDevice),
            Route::WithinDevice => (self.memory[0], self.memory[1], hip::Route::DeviceToDevice),
        };
        assert!(bytes <= MAX_BYTES);
        (Buffer { bytes, ..from }, to, stated)
    }

    pub fn queue(&self, work: Work, stream: Stream) {
        match work {
            Work::Kernel(micros) => self.gpu.work_on(stream, micros),
            Work::Fill(bytes) => self.gpu.zero(Buffer { bytes, ..self.memory[1] }, stream),
            Work::Copy(route, bytes) => {
                let (from, to, route) = self.ends_of(route, bytes);
                self.gpu.copy(from, to, route, stream);
            }
        }
    }

    pub fn build(&self, nodes: &[Node]) -> Replayable {
        let (template, handles) = self.template_of(nodes);
        let graph = self.gpu.instantiate(template);
        Replayable { graph, nodes: nodes.into(), handles, disabled: Vec::new() }
    }

    fn template_of(&self, nodes: &[Node]) -> (Template, Vec<GraphNode>) {
        let (template, mut handles) = (self.gpu.empty_template(), Vec::new());
        for Node(kind, after) in nodes {
            let node = match *kind {
                NodeKind::Work(Work::Kernel(micros)) => {
                    hip::Node::Kernel(self.gpu.named("work"), micros)
                }
                NodeKind::Work(Work::Fill(bytes)) => {
                    hip::Node::Zero(Buffer { bytes, ..self.memory[1] })
                }
                NodeKind::Work(Work::Copy(route, bytes)) => {
                    let (from, to, route) = self.ends_of(route, bytes);
                    hip::Node::Copy(from, to, route)
                }
                NodeKind::Empty => hip::Node::Empty,
                NodeKind::Host => hip::Node::Host(do_nothing, 0),
                NodeKind::Child(ref nodes) => hip::Node::Child(self.template_of(nodes).0),
            };
            let after: Vec<_> = after.iter().map(|&index| handles[index]).collect();
            handles.push(self.gpu.add_node(template, &after, node));
        }
        (template, handles)
    }

    /// Deals the nodes out to `streams`, of which the first is being captured.
    pub fn capture_nodes(&self, nodes: &[Node], streams: &[Stream]) {
        let gpu = &self.gpu;
        let mut events = Vec::new();
        streams[1..].iter().for_each(|&stream| gpu.order_after(stream, streams[0]));
        for (index, Node(kind, after)) in nodes.iter().enumerate() {
            let (lane, stream) = (index % streams.len(), streams[index % streams.len()]);
            // HIP 6 overflows its stack if two of the other streams wait for each other.
            let may_wait_for = |other: usize| other < lane || (lane == 0 && other > 0);
            let elsewhere = after.iter().filter(|&earlier| may_wait_for(earlier % streams.len()));
            elsewhere.for_each(|&earlier| gpu.stream_wait_event(stream, events[earlier]));
            match *kind {
                NodeKind::Work(work) => self.queue(work, stream),
                NodeKind::Host => {
                    hip::call!(gpu, hipLaunchHostFunc(stream.0 => usize, do_nothing => extern "C" fn(usize), 0 => usize));
                }
                NodeKind::Empty => {}
                NodeKind::Child(_) => unreachable!("only graphs that are built have children"),
            }
            events.push(gpu.record(stream));
        }
        streams[1..].iter().for_each(|&stream| gpu.order_after(streams[0], stream));
    }

    /// Does nothing to a graph that was captured, or has no kernel.
    pub fn change(&self, it: &mut Replayable, change: Change) {
        let (Change::SetKernel(nth, _) | Change::Update(nth, _) | Change::SetEnabled(nth, _)) =
            change;
        let is_kernel =
            |&index: &usize| matches!(it.nodes[index].0, NodeKind::Work(Work::Kernel(_)));
        let Some(index) = (0..it.handles.len()).filter(is_kernel).cycle().nth(nth) else { return };
        match change {
            Change::SetKernel(_, micros) => {
                it.nodes[index].0 = NodeKind::Work(Work::Kernel(micros));
                self.gpu.set_kernel(it.graph, it.handles[index], self.gpu.named("work"), micros);
            }
            Change::Update(_, micros) => {
                it.nodes[index].0 = NodeKind::Work(Work::Kernel(micros));
                assert_eq!(self.gpu.try_update(it.graph, self.template_of(&it.nodes).0), 0);
            }
            Change::SetEnabled(_, is_enabled) => {
                it.disabled.retain(|&other| other != index);
                it.disabled.extend((!is_enabled).then_some(index));
                self.gpu.set_node_enabled(it.graph, it.handles[index], is_enabled);
            }
        }
    }
}

impl Replayable {
    pub fn captured(graph: Graph, nodes: &[Node]) -> Self {
        Self { graph, nodes: nodes.into(), handles: Vec::new(), disabled: Vec::new() }
    }

    pub fn work(&self) -> Vec<Work> {
        fn work_of(node: &Node) -> Vec<Work> {
            match &node.0 {
                NodeKind::Work(work) => vec![*work],
                NodeKind::Child(nodes) => nodes.iter().flat_map(work_of).collect(),
                NodeKind::Empty | NodeKind::Host => Vec::new(),
            }
        }
        let enabled = self.nodes.iter().enumerate().filter(|it| !self.disabled.contains(&it.0));
        enabled.flat_map(|(_, node)| work_of(node)).collect()
    }
}
