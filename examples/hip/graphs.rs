//! Graphs: work that is described once, by a stream capture or node by node, and launched often.

use std::ffi::{c_int, c_uint};
use std::ptr::null;

use super::kernels::Kernel;
use super::library::{Handle, Hip, call, status};
use super::memory::{Buffer, Route};
use super::streams::Stream;

/// A graph that can be launched: HIP's `hipGraphExec_t`.
#[derive(Clone, Copy, Debug)]
pub struct Graph(pub Handle);

/// The description that a [`Graph`] is made from: HIP's `hipGraph_t`.
#[derive(Clone, Copy, Debug)]
pub struct Template(pub Handle);

#[derive(Clone, Copy, Debug)]
pub struct GraphNode(pub Handle);

/// What a node does.
#[derive(Clone, Copy, Debug)]
pub enum Node {
    /// On that many workgroups of 100 work-items.
    Kernel(Kernel, u32),
    Zero(Buffer),
    Copy(Buffer, Buffer, Route),
    Empty,
    Host(extern "C" fn(usize), usize),
    Child(Template),
}

/// HIP's `hipStreamCaptureMode`: which threads may not make calls that could disturb a capture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CaptureMode {
    Global,
    ThreadLocal,
    Relaxed,
}

#[repr(C)]
struct KernelParams {
    workgroup: [u32; 3],
    extra: usize,
    kernel: Handle,
    groups: [u32; 3],
    arguments: *const usize,
    lds_bytes: u32,
}

impl KernelParams {
    fn new(kernel: Kernel, groups: u32) -> Self {
        // HIP wants a list of arguments, even for a kernel that takes none.
        let (workgroup, groups, arguments) = ([100, 1, 1], [groups, 1, 1], &0);
        Self { workgroup, extra: 0, kernel: kernel.0, groups, arguments, lds_bytes: 0 }
    }
}

#[repr(C)]
struct MemsetParams {
    address: usize,
    element_bytes: u32,
    height: usize,
    pitch: usize,
    value: u32,
    width: usize,
}

#[repr(C)]
struct HostParams(extern "C" fn(usize), usize);

impl Hip {
    /// Makes a graph of what `body` puts on `stream`, without running it. `body` adds a branch by
    /// [`Self::order_after`], from `stream` to another stream and back.
    pub fn capture(&self, stream: Stream, body: impl FnOnce()) -> Graph {
        self.instantiate(self.capture_template(stream, CaptureMode::Global, body))
    }

    pub fn capture_template(
        &self,
        stream: Stream,
        mode: CaptureMode,
        body: impl FnOnce(),
    ) -> Template {
        assert_eq!(self.try_begin_capture(stream, mode), 0, "hipStreamBeginCapture");
        body();
        self.try_end_capture(stream).expect("hipStreamEndCapture")
    }

    pub fn try_begin_capture(&self, stream: Stream, mode: CaptureMode) -> c_int {
        status!(self, hipStreamBeginCapture(stream.0 => Handle, mode as c_int => c_int))
    }

    pub fn try_end_capture(&self, stream: Stream) -> Result<Template, c_int> {
        let mut template = 0;
        match status!(self, hipStreamEndCapture(stream.0 => Handle, &mut template => *mut Handle)) {
            0 => Ok(Template(template)),
            error => Err(error),
        }
    }

    pub fn empty_template(&self) -> Template {
        let mut template = 0;
        call!(self, hipGraphCreate(&mut template => *mut Handle, 0 => c_uint));
        Template(template)
    }

    pub fn clone_template(&self, template: Template) -> Template {
        let mut clone = 0;
        call!(self, hipGraphClone(&mut clone => *mut Handle, template.0 => Handle));
        Template(clone)
    }

    /// Each node comes after those that it depends on.
    pub fn nodes(&self, template: Template) -> Vec<GraphNode> {
        let get = |nodes: *mut Handle, mut count: usize| {
            call!(self, hipGraphGetNodes(
                template.0 => Handle,
                nodes => *mut Handle,
                &mut count => *mut usize,
            ));
            count
        };
        let mut nodes = vec![0; get(std::ptr::null_mut(), 0)];
        get(nodes.as_mut_ptr(), nodes.len());
        nodes.into_iter().map(GraphNode).collect()
    }

    /// Adds a node that runs when those in `after` are done.
    pub fn add_node(&self, template: Template, after: &[GraphNode], node: Node) -> GraphNode {
        let mut added = 0;
        let after: Vec<Handle> = after.iter().map(|node| node.0).collect();
        let first = if after.is_empty() { null() } else { after.as_ptr() };
        macro_rules! add {
            ($name:ident($($rest:tt)*)) => {
                call!(self, $name(
                    &mut added => *mut Handle,
                    template.0 => Handle,
                    first => *const Handle,
                    after.len() => usize,
                    $($rest)*
                ))
            };
        }
        match node {
            Node::Kernel(kernel, groups) => {
                add!(hipGraphAddKernelNode(&KernelParams::new(kernel, groups) => *const KernelParams));
            }
            Node::Zero(Buffer { address, bytes: width }) => {
                let params = MemsetParams {
                    address,
                    element_bytes: 1,
                    height: 1,
                    pitch: 0,
                    value: 0,
                    width,
                };
                add!(hipGraphAddMemsetNode(&params => *const MemsetParams));
            }
            Node::Copy(from, to, route) => add!(hipGraphAddMemcpyNode1D(
                to.address => usize,
                from.address => usize,
                from.bytes.min(to.bytes) => usize,
                route as c_int => c_int,
            )),
            Node::Empty => add!(hipGraphAddEmptyNode()),
            Node::Host(function, argument) => {
                add!(hipGraphAddHostNode(&HostParams(function, argument) => *const HostParams));
            }
            Node::Child(child) => add!(hipGraphAddChildGraphNode(child.0 => Handle)),
        }
        GraphNode(added)
    }

    pub fn instantiate(&self, template: Template) -> Graph {
        let mut graph = 0;
        call!(self, hipGraphInstantiateWithFlags(
            &mut graph => *mut Handle,
            template.0 => Handle,
            0 => u64,
        ));
        Graph(graph)
    }

    pub fn replay(&self, graph: Graph, stream: Stream) {
        call!(self, hipGraphLaunch(graph.0 => Handle, stream.0 => Handle));
    }

    /// Gives `graph` the parameters of `template`, which must have the same shape.
    pub fn try_update(&self, graph: Graph, template: Template) -> c_int {
        let (mut bad_node, mut result) = (0, 0);
        status!(self, hipGraphExecUpdate(
            graph.0 => Handle,
            template.0 => Handle,
            &mut bad_node => *mut Handle,
            &mut result => *mut c_int,
        ))
    }

    /// Changes what a kernel node of `graph` launches. `node` is its template's.
    pub fn set_kernel(&self, graph: Graph, node: GraphNode, kernel: Kernel, groups: u32) {
        call!(self, hipGraphExecKernelNodeSetParams(
            graph.0 => Handle,
            node.0 => Handle,
            &KernelParams::new(kernel, groups) => *const KernelParams,
        ));
    }

    /// Switches a kernel, fill or copy node of `graph` on or off. `node` is its template's.
    pub fn set_node_enabled(&self, graph: Graph, node: GraphNode, is_enabled: bool) {
        call!(self, hipGraphNodeSetEnabled(
            graph.0 => Handle,
            node.0 => Handle,
            is_enabled.into() => c_uint,
        ));
    }

    pub fn destroy_graph(&self, graph: Graph) {
        call!(self, hipGraphExecDestroy(graph.0 => Handle));
    }

    pub fn destroy_template(&self, template: Template) {
        call!(self, hipGraphDestroy(template.0 => Handle));
    }
}
