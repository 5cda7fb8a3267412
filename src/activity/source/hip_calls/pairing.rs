//! Pairs the operations of one launch of a graph with its nodes, for a graph without branches.
//!
//! A kernel node runs exactly one kernel. A copy or a fill may become several operations, or none
//! if the CPU does it, so those are paired only within the stretch between two kernels.

use std::ops::Range;
use std::sync::Arc;

use crate::record::{OperationKind, RawOp, SpanPath};

const TRANSFERS: [OperationKind; 2] = [OperationKind::Copy, OperationKind::Fill];

/// An executable graph's work, in the order in which it runs.
pub(crate) type Plan = Arc<[Step]>;

#[derive(Clone)]
pub(crate) struct Step {
    pub(super) node: usize,
    pub(super) kind: OperationKind,
    pub(super) path: Option<Arc<SpanPath>>,
    pub(super) copy_bytes: Option<u64>,
    pub(super) is_enabled: bool,
}

pub(crate) struct Pairing {
    plan: Plan,
    /// The steps from the last kernel to the next.
    stretch: Range<usize>,
    /// For each of `TRANSFERS`, the path that all such steps in the stretch have, if they agree.
    shared_paths: [Option<Option<Arc<SpanPath>>>; 2],
    /// Operations whose steps do not agree, until it is known how many there are.
    waiting: Vec<RawOp>,
}

impl Pairing {
    pub(crate) fn new(plan: Plan) -> Self {
        let (shared_paths, waiting) = Default::default();
        let mut pairing = Self { plan, stretch: 0..0, shared_paths, waiting };
        pairing.begin_stretch(0);
        pairing
    }

    /// Whether `ops` has as many kernels as the graph.
    pub(crate) fn has_all_kernels<'a>(&self, ops: impl Iterator<Item = &'a RawOp>) -> bool {
        let kernels = steps(&self.plan, OperationKind::Kernel).count();
        ops.filter(|op| is_programs_kernel(op)).count() == kernels
    }

    /// Takes the launch's operations in the order in which they ran, with none left out.
    pub(crate) fn add(&mut self, mut op: RawOp, done: &mut Vec<RawOp>) {
        if is_programs_kernel(&op) {
            self.end_stretch(done);
            op.captured = self.plan.get(self.stretch.end).and_then(|step| step.path.clone());
            self.begin_stretch(self.stretch.end + 1);
        } else if let Some(kind) = TRANSFERS.iter().position(|&kind| kind == op.kind) {
            let Some(path) = &self.shared_paths[kind] else { return self.waiting.push(op) };
            op.captured = path.clone();
        }
        done.push(op);
    }

    /// Call it after the launch's last operation.
    pub(crate) fn end_stretch(&mut self, done: &mut Vec<RawOp>) {
        for kind in if self.waiting.is_empty() { &[][..] } else { &TRANSFERS } {
            let steps: Vec<&Step> = steps(&self.plan[self.stretch.clone()], *kind).collect();
            let ops = Vec::from_iter(self.waiting.iter_mut().filter(|op| op.kind == *kind));
            // A copy in parts and one that left no record could make the count right by chance.
            let is_whole = |(op, step): (&&mut RawOp, &&Step)| {
                op.bytes.zip(step.copy_bytes).is_none_or(|(done, asked)| done == asked)
            };
            if ops.len() == steps.len() && ops.iter().zip(&steps).all(is_whole) {
                ops.into_iter().zip(steps).for_each(|(op, step)| op.captured = step.path.clone());
            }
        }
        self.give_up(done);
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Passes on what is waiting, with no path.
    pub(crate) fn give_up(&mut self, done: &mut Vec<RawOp>) {
        done.append(&mut self.waiting);
    }

    fn begin_stretch(&mut self, start: usize) {
        let start = start.min(self.plan.len());
        let is_kernel = |step: &Step| step.is_enabled && step.kind == OperationKind::Kernel;
        let length = self.plan[start..].iter().take_while(|step| !is_kernel(step)).count();
        self.stretch = start..start + length;
        self.shared_paths = TRANSFERS.map(|kind| {
            let mut paths = steps(&self.plan[self.stretch.clone()], kind).map(|step| &step.path);
            let first = paths.next().cloned().flatten();
            let text = first.as_ref().map(|path| &path.text);
            paths.all(|path| path.as_ref().map(|it| &it.text) == text).then_some(first)
        });
    }
}

fn steps(plan: &[Step], kind: OperationKind) -> impl Iterator<Item = &Step> {
    plan.iter().filter(move |step| step.is_enabled && step.kind == kind)
}

/// HIP runs kernels of its own too, as to prepare a heap.
fn is_programs_kernel(op: &RawOp) -> bool {
    op.kind == OperationKind::Kernel && !op.name.as_str().starts_with("__amd_rocclr_")
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::record::Name;

    fn kind(letter: char) -> OperationKind {
        match letter.to_ascii_uppercase() {
            'C' => OperationKind::Copy,
            'F' => OperationKind::Fill,
            _ => OperationKind::Kernel,
        }
    }

    /// Each word is `K`, `C` or `F`, in lower case if disabled, and a path. A copy has 100 bytes.
    pub(crate) fn plan(words: &str) -> Plan {
        let step = |word: &str| Step {
            node: 0,
            kind: kind(word.chars().next().unwrap()),
            path: (word.len() > 1).then(|| SpanPath::new(None, &word[1..])),
            copy_bytes: Some(100),
            is_enabled: word.starts_with(char::is_uppercase),
        };
        words.split(' ').map(step).collect()
    }

    /// `H` is a kernel of HIP's, and `c` half of a copy.
    pub(crate) fn op(letter: char, start_ns: u64) -> RawOp {
        let name = Name::new(if letter == 'H' { "__amd_rocclr_initHeap" } else { "work" });
        let bytes = [('C', 100), ('c', 50)].into_iter().find(|it| it.0 == letter).map(|it| it.1);
        RawOp { bytes, ..RawOp::new(kind(letter), name, start_ns, start_ns) }
    }

    pub(crate) fn paths(mut ops: Vec<RawOp>) -> String {
        ops.sort_by_key(|op| op.start_ns);
        ops.iter().map(|op| op.captured.as_ref().map_or("-", |path| &path.text)).collect()
    }

    #[test]
    fn only_certain_pairs_are_made() {
        for (steps, ops, expected) in [
            ("Ka K Kb", "HKKK", "-a-b"),
            ("Ka kx Kb", "KK", "ab"),
            ("Fa Ka Cb Fc Kd Ce", "FFFKccFKC", "aaaabbcde"),
            ("Ca Cb Fa Fb Kc", "CCFFK", "ababc"),
            ("Fa Fb Kc", "FFFK", "---c"),
            ("Ca Cb Kc Cd", "CKC", "-cd"),
            ("Ca Cb", "cc", "--"),
            ("Ka", "CKKF", "-a--"),
        ] {
            let (mut pairing, mut done) = (Pairing::new(plan(steps)), Vec::new());
            ops.chars().zip(1..).for_each(|(it, ns)| pairing.add(op(it, ns), &mut done));
            pairing.end_stretch(&mut done);
            assert_eq!(paths(done), expected, "{steps}");
        }
    }
}
