//! Ties each kernel and copy to the call or range that has its correlation id.
//!
//! With an API trace the id is that of the launching call. Without one, from ROCm 7.0, it is that of
//! the innermost range. A kernel's own times say nothing of where it was launched.

use std::mem::take;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::calls;
use super::names;
use super::nesting::{NONE, Nesting};
use crate::record::{CallKind, OperationKind, RawOp};
use crate::rocprof::labels;
use crate::rocprof::trace::{GpuRow, HostRow, Trace};

/// The GPU's clock may be behind the CPU's, but work that ends this long before a call is not its.
const MAX_SKEW_NS: u64 = 1_000_000_000;

/// An empty range that lasts longer than this is a span, and not a mark.
const MAX_MARK_NS: u64 = 100_000;

/// A kernel or a copy, and where it was launched.
#[derive(Clone, Copy)]
pub(super) struct Op {
    pub(super) id: u64,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) details: u32,
    pub(super) launch: Launch,
    pub(super) is_estimate: bool,
}

impl Op {
    pub(super) fn has_good_times(&self) -> bool {
        self.start_ns != 0 && self.start_ns <= self.end_ns
    }
}

/// Indices of the launching call and of the innermost range. Each may be `NONE`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Launch {
    pub(super) call: u32,
    pub(super) range: u32,
}

impl Launch {
    pub(super) const UNKNOWN: Self = Self { call: NONE, range: NONE };
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Content {
    /// It stands for a mark.
    Mark,
    Nothing,
    CallsOrRanges,
    GpuWork,
}

/// One process, ready to be replayed.
pub(crate) struct Run {
    pub(crate) trace: Trace,
    pub(super) nesting: Nesting,
    /// What each range has inside it, at any depth.
    pub(super) contents: Vec<Content>,
    /// In the order of their launches.
    pub(super) ops: Vec<Op>,
    /// The range of each of the trace's counters.
    pub(super) ranges_of_counters: Vec<u32>,
    pub(super) templates: Vec<RawOp>,
    /// For each of the trace's functions.
    pub(super) call_kinds: Vec<Option<(&'static str, CallKind)>>,
    /// From the first row to the last.
    pub(crate) time: Range<u64>,
}

impl Run {
    pub(crate) fn new(mut trace: Trace) -> Self {
        let nesting = Nesting::new(&mut trace);
        let work = take(&mut trace.work);
        let (calls, ranges) = (ById::new(&trace.calls), ById::new(&nesting.ranges));
        let launch = |id: u64, details: u32, end_ns: u64| {
            // Files of different runs have the same ids.
            let fits = |row: &HostRow| {
                trace.details[details].thread.is_none_or(|thread| thread == row.thread)
                    && (end_ns == 0 || row.start_ns <= end_ns.saturating_add(MAX_SKEW_NS))
            };
            match calls.find(id, fits) {
                NONE => Launch { call: NONE, range: ranges.find(id, fits) },
                call => Launch { call, range: nesting.ranges_of_calls[call as usize] },
            }
        };
        let tie = |GpuRow { id, start_ns, end_ns, details }| {
            let launch = launch(id, details, if start_ns <= end_ns { end_ns } else { 0 });
            Op { id, start_ns, end_ns, details, launch, is_estimate: false }
        };
        let ops = work.into_iter().map(tie).collect();
        let ranges_of_counters =
            trace.counters.iter().map(|row| launch(row.id, row.details, 0).range).collect();
        let mut run = Self {
            contents: vec![Content::Nothing; nesting.ranges.len()],
            templates: names::templates(&trace),
            call_kinds: trace.functions.values().iter().map(|it| calls::classify(it)).collect(),
            time: 0..0,
            trace,
            nesting,
            ops,
            ranges_of_counters,
        };
        run.order_ops();
        run.find_contents();
        run.find_marks();
        let on_gpu = run.good_ops().map(|op| op.start_ns..op.end_ns);
        let on_host = run.trace.calls.iter().chain(&run.nesting.ranges);
        let times = on_gpu.chain(on_host.map(|row| row.start_ns..row.end_ns));
        run.time = times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0);
        run
    }

    pub(super) fn good_ops(&self) -> impl DoubleEndedIterator<Item = &Op> + Clone {
        self.ops.iter().filter(|op| op.has_good_times())
    }

    pub(super) fn call_of(&self, op: &Op) -> Option<&HostRow> {
        self.trace.calls.get(op.launch.call as usize)
    }

    pub(super) fn is_kernel(&self, op: &Op) -> bool {
        self.templates[op.details as usize].kind == OperationKind::Kernel
    }

    /// The ids and times of its first and last kernel, or else copy, or else range. Files that share
    /// one of these are of the same run.
    pub(crate) fn landmarks(&self) -> Vec<[u64; 3]> {
        let of_kind = |is_kernel: bool| {
            let ops = self.good_ops().filter(move |op| self.is_kernel(op) == is_kernel);
            let ops = ops.map(|op| [op.start_ns, op.end_ns, op.id]);
            [ops.clone().min(), ops.max()]
        };
        let range = self.nesting.ranges.first().map(|row| [row.start_ns, row.end_ns, row.id]);
        let all = [of_kind(true), of_kind(false), [range.filter(|_| self.ops.is_empty()), None]];
        all.into_iter().flatten().flatten().collect()
    }

    /// Whether its calls show that it launched kernels.
    pub(crate) fn has_launch_calls(&self) -> bool {
        self.trace.functions.values().iter().any(|function| calls::is_launch(function))
    }

    fn order_ops(&mut self) {
        let mut ops = take(&mut self.ops);
        let launch_ns = |op: &Op| self.call_of(op).map_or(op.start_ns, |call| call.start_ns);
        ops.sort_unstable_by_key(|op| (launch_ns(op), op.start_ns, op.end_ns, op.id));
        // Each copy of a batch comes with the times of the whole batch, which must count once.
        let is_one_batch = |a: &Op, b: &Op| {
            (a.id, a.start_ns, a.end_ns) == (b.id, b.start_ns, b.end_ns)
                && a.has_good_times()
                && !self.is_kernel(a)
                && !self.is_kernel(b)
        };
        for batch in ops.chunk_by_mut(is_one_batch).filter(|batch| batch.len() > 1) {
            batch.iter_mut().for_each(|op| op.is_estimate = true);
            batch[1..].iter_mut().for_each(|op| op.start_ns = op.end_ns);
        }
        self.ops = ops;
    }

    fn find_contents(&mut self) {
        let raise = |contents: &mut [Content], range: u32, content: Content| {
            if let Some(known) = contents.get_mut(range as usize).filter(|known| **known < content)
            {
                *known = content;
            }
        };
        let contents = &mut self.contents;
        for &range in &self.nesting.ranges_of_calls {
            raise(contents, range, Content::CallsOrRanges);
        }
        self.ops.iter().for_each(|op| raise(contents, op.launch.range, Content::GpuWork));
        for (range, &parent) in self.nesting.parents.iter().enumerate().rev() {
            let has_work = contents[range] == Content::GpuWork;
            raise(
                contents,
                parent,
                if has_work { Content::GpuWork } else { Content::CallsOrRanges },
            );
        }
    }

    /// From ROCm 7.1, `RoctxLayer` makes an empty range of each mark. Its marks that name threads show
    /// that it did. Events must then not become spans, as each message would be a path.
    fn find_marks(&mut self) {
        let Self { trace, nesting, contents, .. } = self;
        let names_thread = |row: &HostRow| labels::thread_name(&trace.labels[row.name]).is_some();
        let ranges = || nesting.ranges.iter().zip(&*contents);
        if !ranges().any(|(row, &content)| content == Content::Nothing && names_thread(row)) {
            return;
        }
        let name = |row: &HostRow| labels::span_name(&trace.labels[row.name]);
        let is_span = |&(row, &content): &(&HostRow, &Content)| {
            content != Content::Nothing
                || (row.end_ns - row.start_ns > MAX_MARK_NS && !names_thread(row))
        };
        let spans = FxHashSet::from_iter(ranges().filter(is_span).map(|(row, _)| name(row)));
        for (row, content) in nesting.ranges.iter().zip(contents) {
            if !spans.contains(name(row)) {
                *content = Content::Mark;
            }
        }
    }
}

/// Finds rows by their correlation id.
struct ById<'a> {
    rows: &'a [HostRow],
    order: Vec<u32>,
}

impl<'a> ById<'a> {
    fn new(rows: &'a [HostRow]) -> Self {
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_unstable_by_key(|&index| (rows[index as usize].id, index));
        Self { rows, order }
    }

    /// The row's index, or `NONE` if there is none or it does not fit.
    fn find(&self, id: u64, fits: impl Fn(&HostRow) -> bool) -> u32 {
        let row = |index: u32| &self.rows[index as usize];
        let found = self.order.get(self.order.partition_point(|&index| row(index).id < id));
        found
            .copied()
            .filter(|&index| id != 0 && row(index).id == id && fits(row(index)))
            .unwrap_or(NONE)
    }
}
