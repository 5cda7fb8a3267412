//! Notes the spans in which each node of a graph was captured, and follows the graph to its launches.
//!
//! After a captured call, HIP says which node that call added. So nodes are known by identity, and
//! the program may add, remove or reorder others before it instantiates the graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::pairing::{Plan, Step};
use crate::activity::source::tracer::Sink;
use crate::base::sync::ForkSafeMutex;
use crate::base::{os, status};
use crate::record::{OperationKind, SpanPath};
use crate::sys::tracer::hip::{HipCalls, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sys::tracer::hip_graphs::{Graph, NodeWork};
use crate::sys::tracer::watched::{GraphOutcome, GraphRequest, Returned};

const MAX_OPEN: usize = 1024;
/// Of all captures, graphs and executable graphs together.
const MAX_NODES: usize = 2 << 20;

pub(crate) struct Captures {
    sink: &'static dyn Sink,
    hip: HipCalls,
    is_any_open: AtomicBool,
    /// A capture may have begun unseen.
    has_missed: AtomicBool,
    /// HIP is never called under it.
    state: ForkSafeMutex<State>,
}

#[derive(Default)]
struct State {
    open: Vec<OpenCapture>,
    /// Only those that have a node which was captured in a span.
    graphs: FxHashMap<usize, Nodes>,
    executables: FxHashMap<usize, Plan>,
    node_count: usize,
}

struct OpenCapture {
    /// The handle that it was begun with, and the thread if that names a stream of the thread's.
    origin: (usize, Option<u64>),
    graph: usize,
    began_ns: u64,
    nodes: Nodes,
}

type Nodes = FxHashMap<usize, Node>;

#[derive(Clone, Default)]
struct Node {
    path: Option<Arc<SpanPath>>,
    copy_bytes: Option<u64>,
}

/// Only a thread's own stream can be captured under one of the constant handles.
fn origin(stream: usize) -> (usize, Option<u64>) {
    (stream, (stream <= PER_THREAD_STREAM).then(os::thread_id))
}

impl Captures {
    pub(crate) fn new(sink: &'static dyn Sink, hip: HipCalls) -> Self {
        let (is_any_open, has_missed) = Default::default();
        Self { sink, hip, is_any_open, has_missed, state: ForkSafeMutex::default() }
    }

    /// While this holds, each successful launch, copy and fill must be given to [`Self::note_call`].
    #[inline]
    pub(crate) fn is_any_open(&self) -> bool {
        self.is_any_open.load(Relaxed)
    }

    /// Graphs have been out of sight, so they may have changed.
    pub(crate) fn forget(&self, has_hip_run: bool) {
        self.with_state(|state| *state = State::default());
        self.has_missed.fetch_or(has_hip_run, Relaxed);
    }

    /// Whether the call that has just succeeded on `stream` went into a graph, and did not run.
    pub(crate) fn is_captured(&self, stream: usize) -> bool {
        // Only a captured call leaves an earlier error, and asking would erase that.
        (self.is_any_open() || self.has_missed.load(Relaxed))
            && (self.hip.has_failed() || self.hip.is_capturing(self.meant(stream)) == Some(true))
    }

    /// roctracer shows the default stream's handle where an `_spt` call means the thread's stream.
    fn meant(&self, stream: usize) -> usize {
        let is_origin = || self.state.lock().open.iter().any(|it| it.origin == origin(stream));
        if stream <= LEGACY_STREAM && is_origin() { PER_THREAD_STREAM } else { stream }
    }

    /// The calling thread has just put work on `stream`.
    #[cold]
    pub(crate) fn note_call(&self, stream: usize, copy_bytes: Option<u64>) {
        let capture = (!self.hip.has_failed()).then(|| self.hip.capture_of(self.meant(stream)));
        let Some((graph, Some(node))) = capture.flatten() else { return };
        let began = |state: &mut State| Some(state.capture_of(graph)?.began_ns);
        let Some(began_ns) = self.with_state(began) else { return };
        let path = self.sink.spans_entered_since(began_ns);
        self.with_state(|state| {
            // A call that added nothing leaves the node of the one before it.
            let is_new = state.capture_of(graph).is_some_and(|it| !it.nodes.contains_key(&node));
            if is_new && state.make_room(1) {
                state.capture_of(graph)?.nodes.insert(node, Node { path, copy_bytes });
            }
            Some(())
        });
    }

    /// Before HIP does the call. For a launch, gives the graph's work if any of it has a path.
    pub(crate) fn begin(&self, request: GraphRequest) -> Option<Plan> {
        self.with_state(|state| {
            match request {
                GraphRequest::Launch(executable) => {
                    let has_path = |plan: &&Plan| plan.iter().any(|step| step.path.is_some());
                    return state.executables.get(&executable).filter(has_path).cloned();
                }
                GraphRequest::DestroyStream(stream) => _ = state.close(stream),
                GraphRequest::DestroyGraph(graph) => _ = state.take_graph(graph),
                GraphRequest::DestroyExecutable(executable) => _ = state.take_plan(executable),
                GraphRequest::DestroyNode(node) => {
                    let open = state.open.iter_mut().map(|capture| &mut capture.nodes);
                    let all = state.graphs.values_mut().chain(open);
                    state.node_count -= all.filter_map(|nodes| nodes.remove(&node)).count();
                }
            }
            None
        })
    }

    pub(crate) fn end(&self, returned: &Returned<'_>) {
        let Some(outcome) = returned.graph_outcome(&self.hip) else { return };
        match outcome {
            GraphOutcome::CaptureBegan { stream } => {
                let Some((graph, _)) = self.hip.capture_of(stream.max(PER_THREAD_STREAM)) else {
                    return;
                };
                let (origin, began_ns, nodes) = (origin(stream), os::now_ns(), Nodes::default());
                self.with_state(|state| {
                    state.close(stream);
                    if state.open.len() < MAX_OPEN {
                        state.open.push(OpenCapture { origin, graph, began_ns, nodes });
                    }
                });
            }
            GraphOutcome::CaptureEnded { stream, graph } => self.with_state(|state| {
                if let Some((mut nodes, graph)) = state.close(stream).zip(graph) {
                    // A capture can add to a graph that exists.
                    nodes.extend(state.take_graph(graph).unwrap_or_default());
                    state.put_graph(graph, nodes);
                }
            }),
            GraphOutcome::Cloned { clone, original } => {
                let nodes = self.cloned_nodes(clone, original).unwrap_or_default();
                self.with_state(|state| state.put_graph(clone.handle(), nodes));
            }
            GraphOutcome::Instantiated { executable, graph } => {
                let steps = self.steps_of(graph);
                self.with_state(|state| state.put_plan(executable, steps));
            }
            GraphOutcome::Updated { executable, graph } => self.update(executable, graph),
            GraphOutcome::NodeSwitched { executable, node, is_enabled } => {
                self.with_state(|state| {
                    let plan = state.executables.get_mut(&executable);
                    let steps = plan.into_iter().flat_map(|plan| Arc::make_mut(plan).iter_mut());
                    steps.filter(|it| it.node == node).for_each(|it| it.is_enabled = is_enabled);
                });
            }
        }
    }

    /// An update keeps each node's handle and whether it is enabled, so those must be known.
    fn update(&self, executable: usize, graph: Option<Graph<'_>>) {
        let new = graph.and_then(|graph| self.steps_of(graph));
        self.with_state(|state| {
            let Some(old) = state.take_plan(executable) else { return };
            let mut steps: Vec<Step> = old.to_vec();
            let new =
                new.filter(|new| new.iter().map(|it| it.kind).eq(old.iter().map(|it| it.kind)));
            let mut new = new.into_iter().flatten();
            for step in &mut steps {
                (step.path, step.copy_bytes) =
                    new.next().map(|it| (it.path, it.copy_bytes)).unwrap_or_default();
            }
            state.put_plan(executable, Some(steps));
        });
    }

    fn cloned_nodes(&self, clone: Graph<'_>, original: Graph<'_>) -> Option<Nodes> {
        let known = self.with_state(|state| state.graphs.get(&original.handle()).cloned())?;
        let pairs = clone.nodes()?.into_iter().zip(original.nodes()?);
        Some(pairs.filter_map(|(clone, node)| Some((clone, known.get(&node)?.clone()))).collect())
    }

    fn steps_of(&self, graph: Graph<'_>) -> Option<Vec<Step>> {
        let work = graph.work_in_order()?;
        self.with_state(|state| {
            let known = state.graphs.get(&graph.handle());
            let step = |(node, work)| {
                let Node { path, copy_bytes } =
                    known.and_then(|it| it.get(&node)).cloned().unwrap_or_default();
                let kind = match work {
                    NodeWork::Kernel => OperationKind::Kernel,
                    NodeWork::Copy => OperationKind::Copy,
                    NodeWork::Fill => OperationKind::Fill,
                };
                Step { node, kind, path, copy_bytes, is_enabled: true }
            };
            Some(work.into_iter().map(step).collect())
        })
    }

    fn with_state<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = work(&mut state);
        self.is_any_open.store(!state.open.is_empty(), Relaxed);
        result
    }
}

impl State {
    fn capture_of(&mut self, graph: usize) -> Option<&mut OpenCapture> {
        self.open.iter_mut().rfind(|capture| capture.graph == graph)
    }

    fn make_room(&mut self, nodes: usize) -> bool {
        let has_room = self.node_count + nodes <= MAX_NODES;
        if has_room {
            self.node_count += nodes;
        } else {
            status::note("there are too many graph nodes to note the spans of further captures");
        }
        has_room
    }

    fn close(&mut self, stream: usize) -> Option<Nodes> {
        let (_, thread) = origin(stream);
        let is_its = |it: &OpenCapture| {
            if thread.is_some() { it.origin.1 == thread } else { it.origin.0 == stream }
        };
        let nodes = self.open.remove(self.open.iter().position(is_its)?).nodes;
        self.node_count -= nodes.len();
        Some(nodes)
    }

    fn take_graph(&mut self, graph: usize) -> Option<Nodes> {
        self.graphs.remove(&graph).inspect(|nodes| self.node_count -= nodes.len())
    }

    fn put_graph(&mut self, graph: usize, nodes: Nodes) {
        self.take_graph(graph);
        if nodes.values().any(|node| node.path.is_some()) && self.make_room(nodes.len()) {
            self.graphs.insert(graph, nodes);
        }
    }

    fn take_plan(&mut self, executable: usize) -> Option<Plan> {
        self.executables.remove(&executable).inspect(|plan| self.node_count -= plan.len())
    }

    /// One with no path is kept too, as an update may give it some.
    fn put_plan(&mut self, executable: usize, steps: Option<Vec<Step>>) {
        self.take_plan(executable);
        if let Some(steps) = steps.filter(|steps| !steps.is_empty() && self.make_room(steps.len()))
        {
            self.executables.insert(executable, steps.into());
        }
    }
}
