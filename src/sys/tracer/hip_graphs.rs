//! Asks HIP what a graph holds.

use std::ffi::c_int;
use std::ptr::null_mut;

use rustc_hash::FxHashSet;

use super::install::Hip;

/// HIP's `hipGraphNodeType`s.
const KERNEL: c_int = 0;
const COPY: c_int = 1;
const FILL: c_int = 2;
const CHILD_GRAPH: c_int = 4;
const SYMBOL_COPIES: [c_int; 2] = [12, 13];
/// A host function, an empty node, and waiting for or recording an event.
const NO_WORK: [c_int; 4] = [3, 5, 6, 7];
/// Child graphs that are deeper than this are not looked into.
const MAX_DEPTH: usize = 16;

#[derive(Clone)]
pub(super) struct GraphCalls {
    nodes: unsafe extern "C" fn(usize, *mut usize, &mut usize) -> c_int,
    edges: unsafe extern "C" fn(usize, *mut usize, *mut usize, &mut usize) -> c_int,
    node_type: unsafe extern "C" fn(usize, &mut c_int) -> c_int,
    kernel_parameters: unsafe extern "C" fn(usize, &mut [usize; 8]) -> c_int,
    child: unsafe extern "C" fn(usize, &mut usize) -> c_int,
}

/// What a graph holds, apart from its child graphs.
#[derive(Debug, Default)]
pub(crate) struct GraphNodes {
    /// The function of each kernel node, each after those that it depends on.
    pub(crate) functions: Vec<usize>,
    /// How many nodes are copies or fills.
    pub(crate) transfers: usize,
    /// No other node brings a record.
    pub(crate) has_only_kernels: bool,
    /// The nodes run one at a time.
    pub(crate) is_chain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NodeWork {
    Kernel,
    Copy,
    Fill,
}

/// A `hipGraph_t` that nobody changes or destroys for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Graph<'a> {
    calls: Option<&'a GraphCalls>,
    handle: usize,
}

impl GraphCalls {
    pub(super) fn bind(Hip { library, .. }: &Hip) -> Option<Self> {
        // SAFETY: the fields have the types of HIP's headers.
        unsafe {
            Some(Self {
                nodes: library.symbol(c"hipGraphGetNodes")?,
                edges: library.symbol(c"hipGraphGetEdges")?,
                node_type: library.symbol(c"hipGraphNodeGetType")?,
                kernel_parameters: library.symbol(c"hipGraphKernelNodeGetParams")?,
                child: library.symbol(c"hipGraphChildGraphNodeGetGraph")?,
            })
        }
    }
}

fn check(status: c_int) -> Option<()> {
    (status == 0).then_some(())
}

impl<'a> Graph<'a> {
    /// # Safety
    /// `handle` must be such a graph.
    pub(super) unsafe fn new(calls: Option<&'a GraphCalls>, handle: usize) -> Self {
        Self { calls, handle }
    }

    pub(crate) fn handle(self) -> usize {
        self.handle
    }

    /// Each node comes after those that it depends on, and a clone's are in the same order.
    pub(crate) fn nodes(self) -> Option<Vec<usize>> {
        let (get, mut count) = (self.calls?.nodes, 0);
        // SAFETY: the graph is valid, and the array has the length given with it.
        unsafe {
            check(get(self.handle, null_mut(), &mut count))?;
            let mut nodes = vec![0; count];
            check(get(self.handle, nodes.as_mut_ptr(), &mut count)).map(|()| nodes)
        }
    }

    pub(super) fn contents(self) -> Option<GraphNodes> {
        /// The place of `func` among the words of `hipKernelNodeParams`.
        const FUNCTION: usize = 3;
        let nodes = self.nodes()?;
        let is_chain = self.is_chain(&nodes)?;
        let mut found = GraphNodes { has_only_kernels: true, is_chain, ..GraphNodes::default() };
        for node in nodes {
            let (kind, mut parameters) = (self.node_type(node)?, [0; 8]);
            if kind == KERNEL {
                // SAFETY: it is a kernel node of this graph.
                check(unsafe { (self.calls?.kernel_parameters)(node, &mut parameters) })?;
                found.functions.push(parameters[FUNCTION]);
            }
            found.transfers += usize::from([COPY, FILL].contains(&kind));
            found.has_only_kernels &= kind == KERNEL || NO_WORK.contains(&kind);
        }
        Some(found)
    }

    /// The kernels, copies and fills in the order in which they run, each with this graph's node
    /// for it. `None` if the graph or a child has branches.
    pub(crate) fn work_in_order(self) -> Option<Vec<(usize, NodeWork)>> {
        self.work_at_depth(0)
    }

    fn work_at_depth(self, depth: usize) -> Option<Vec<(usize, NodeWork)>> {
        let (nodes, mut work) = (self.nodes()?, Vec::new());
        if depth > MAX_DEPTH || !self.is_chain(&nodes)? {
            return None;
        }
        for node in nodes {
            match self.node_type(node)? {
                KERNEL => work.push((node, NodeWork::Kernel)),
                FILL => work.push((node, NodeWork::Fill)),
                kind if kind == COPY || SYMBOL_COPIES.contains(&kind) => {
                    work.push((node, NodeWork::Copy));
                }
                CHILD_GRAPH => {
                    let mut handle = 0;
                    // SAFETY: it is such a node of this graph, which owns the child.
                    check(unsafe { (self.calls?.child)(node, &mut handle) })?;
                    let inner = Self { handle, ..self }.work_at_depth(depth + 1)?;
                    work.extend(inner.into_iter().map(|(_, kind)| (node, kind)));
                }
                _ => {}
            }
        }
        Some(work)
    }

    /// `node` must be one of [`Self::nodes`].
    fn node_type(self, node: usize) -> Option<c_int> {
        let mut kind = KERNEL;
        // SAFETY: it is a node of this graph.
        check(unsafe { (self.calls?.node_type)(node, &mut kind) }).map(|()| kind)
    }

    fn is_chain(self, nodes: &[usize]) -> Option<bool> {
        let (get, mut count) = (self.calls?.edges, 0);
        // SAFETY: the graph is valid, and each array has the length given with it.
        let edges: FxHashSet<(usize, usize)> = unsafe {
            check(get(self.handle, null_mut(), null_mut(), &mut count))?;
            let (mut from, mut to) = (vec![0; count], vec![0; count]);
            check(get(self.handle, from.as_mut_ptr(), to.as_mut_ptr(), &mut count))?;
            from.into_iter().zip(to).collect()
        };
        Some(nodes.windows(2).all(|pair| edges.contains(&(pair[0], pair[1]))))
    }
}
