//! A report as stacks of spans with kernels on top, for flame graphs, folded stacks and pprof.

use std::collections::{HashMap, HashSet};

use super::labels::{Subject, labels};
use crate::report::model::UNATTRIBUTED;
use crate::report::{Operation, Report, Span};

/// More than any name takes.
pub(super) const WHOLE_NAMES: usize = 1 << 20;

/// The frame of the operations of one name.
pub(super) struct Leaf {
    pub(super) name: String,
    pub(super) count: u64,
    pub(super) gpu_ns: u64,
}

/// A span, or a span inside the capture of a graph that it replayed.
struct Node<'a> {
    path: Vec<&'a str>,
    is_incomplete: bool,
    /// Each operation, with its count and time here.
    work: Vec<(&'a Operation, u64, u64)>,
}

/// Calls `visit` with each span's frames, outermost first, and its own work. Names take at most
/// `columns`, and no two are alike after `escape`.
pub(super) fn for_each(
    report: &Report,
    columns: usize,
    escape: fn(&str) -> String,
    mut visit: impl FnMut(&[String], Vec<Leaf>),
) {
    let nodes = Vec::from_iter(report.rows().flat_map(nodes_of));
    let names = nodes.iter().flat_map(|node| &node.path).map(|name| Subject::named(name));
    let span_labels = labels(names, columns, escape);
    let span_label = |name| &span_labels[&Subject::named(name)];
    let operations = nodes.iter().flat_map(|node| &node.work).map(|it| Subject::operation(it.0));
    let operation_labels = labels(operations, columns, escape);
    let mut children = HashMap::<_, HashSet<_>>::new();
    for (name, parent) in nodes.iter().filter_map(|node| node.path.split_last()) {
        children.entry(parent).or_default().insert(span_label(name));
    }
    let incomplete: HashSet<_> =
        nodes.iter().filter(|node| node.is_incomplete).map(|node| &node.path[..]).collect();

    for node in &nodes {
        let frames = node.path.iter().enumerate().map(|(depth, name)| {
            let is_marked = incomplete.contains(&node.path[..=depth]);
            escape(&format!("{}{}", span_label(name), if is_marked { " (incomplete)" } else { "" }))
        });
        // A kernel would share the frame of a span beside it that has its name.
        let inner = children.get(&node.path[..]);
        let leaves = node.work.iter().map(|&(operation, count, gpu_ns)| {
            let mut name = operation_labels[&Subject::operation(operation)].clone();
            if inner.is_some_and(|inner| inner.contains(&name)) {
                name += &format!(" [{}]", operation.kind.as_str());
            }
            name += if operation.estimates > 0 { " (estimate)" } else { "" };
            Leaf { name, count, gpu_ns }
        });
        visit(&Vec::from_iter(frames), leaves.collect());
    }
}

/// The span, and then the spans of its captures, which take their work from it.
fn nodes_of(span: &Span) -> Vec<Node<'_>> {
    let path =
        span.path.iter().map(String::as_str).chain(span.path.is_empty().then_some(UNATTRIBUTED));
    let work = span.operations.iter().map(|it| (it, it.count, it.gpu_ns)).collect();
    let mut own = Node { path: path.collect(), is_incomplete: span.total.incomplete, work };
    let places: HashMap<_, usize> =
        span.operations.iter().map(Operation::identity).zip(0..).collect();
    let mut nodes = Vec::new();
    for captured in &span.captured {
        let work = captured.operations.iter().filter_map(|operation| {
            let (_, count_left, ns_left) = &mut own.work[*places.get(&operation.identity())?];
            let (count, ns) = (operation.count.min(*count_left), operation.gpu_ns.min(*ns_left));
            (*count_left, *ns_left) = (*count_left - count, *ns_left - ns);
            Some((operation, count, ns))
        });
        let work = work.collect();
        let path = own.path.iter().copied().chain(captured.path.iter().map(String::as_str));
        nodes.push(Node { path: path.collect(), is_incomplete: captured.total.incomplete, work });
    }
    own.work.retain(|&(_, count, ns)| count > 0 || ns > 0);
    nodes.insert(0, own);
    nodes
}
