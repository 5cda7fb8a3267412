//! Gives a run's records to a consumer, in the order in which a live run would.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nesting::NONE;
use super::occurrences;
use super::paths::Paths;
use super::tie::{Content, Launch, Op, Run};
use crate::record::{
    CallKind, Consumer, Counter, Coverage, Gap, GpuOp, HostCall, Origin, Place, Position, RawCall,
    RawOp, Record, SpanEntry, Thread,
};
use crate::report::Stats;
use crate::rocprof::trace::HostRow;

impl Run {
    pub(crate) fn replay(&self, consumer: &mut impl Consumer) -> Stats {
        self.trace.devices.iter().for_each(|(id, info)| consumer.device(*id, info));
        // Idle time is split at the next launch, so positions are of no use without launch times.
        let has_positions = self.ops.iter().any(|op| op.launch.call != NONE)
            && self.trace.repeating_threads.is_empty();
        let host_calls = self.trace.has_hip_calls;
        let coverage = Coverage { host_calls, positions: has_positions, ..Coverage::default() };
        consumer.add(&Record::Coverage(coverage));
        let paths = Paths::new(&self.trace, &self.nesting);
        let is_repeated = |&(range, row): &(u32, &HostRow)| {
            self.trace.repeating_threads.contains(&row.thread)
                && self.contents[range as usize] == Content::GpuWork
        };
        let repeated = (0..).zip(&self.nesting.ranges).filter(is_repeated);
        let repeated = repeated.map(|(range, _)| paths.number(range)).collect();
        let mut replay = Replay {
            run: self,
            consumer,
            paths,
            repeated,
            threads: FxHashMap::default(),
            has_positions,
            next_range: 0,
            next_call: 0,
            open: BinaryHeap::new(),
            stats: Stats::default(),
        };
        let pauses = self.pauses();
        replay.gaps(&pauses);
        self.ops.iter().for_each(|op| replay.op(op));
        replay.host_until(u64::MAX);
        replay.mark_paused_ranges(&pauses);
        replay.counters();
        self.nesting.beside.iter().for_each(|row| replay.entry(row, NONE));
        occurrences::replay(self, &mut replay.paths, &replay.repeated, replay.consumer);
        replay.stats
    }

    /// Gives each mark's thread, label and time to `take`.
    pub(crate) fn marks(&self, mut take: impl FnMut(&Thread, &str, u64)) {
        let ranges = self.nesting.ranges.iter().zip(&self.contents);
        let empty = ranges.filter(|(_, content)| **content == Content::Mark).map(|(row, _)| row);
        for row in self.trace.marks.iter().chain(empty) {
            take(&self.thread(row.thread), &self.trace.labels[row.name], row.start_ns);
        }
    }

    fn thread(&self, id: u32) -> Thread {
        Thread {
            id: id.into(),
            name: self.trace.thread_names.get(&id).cloned().unwrap_or_default(),
        }
    }

    /// The times from a pause to the next resume, in order.
    fn pauses(&self) -> Vec<Range<u64>> {
        let mut changes = self.trace.pauses.clone();
        changes.sort_unstable();
        changes.dedup_by_key(|(_, is_pause)| *is_pause);
        let ends = changes.iter().skip(1).map(|&(ns, _)| ns).chain([u64::MAX]);
        changes.iter().zip(ends).filter(|(it, _)| it.1).map(|(it, end_ns)| it.0..end_ns).collect()
    }
}

struct Replay<'a, C> {
    run: &'a Run,
    consumer: &'a mut C,
    paths: Paths<'a>,
    /// The paths under which a thread launched work for another.
    repeated: FxHashSet<u32>,
    threads: FxHashMap<u32, Rc<Thread>>,
    has_positions: bool,
    next_range: usize,
    next_call: usize,
    /// The ranges that were entered and not left. The first to end is on top, an inner one first.
    open: BinaryHeap<(Reverse<u64>, u32)>,
    stats: Stats,
}

impl<C: Consumer> Replay<'_, C> {
    fn op(&mut self, op: &Op) {
        let run = self.run;
        let path = self.paths.of_range(op.launch.range);
        self.stats.launches += 1;
        if !op.has_good_times() {
            self.stats.bad_times += 1;
            return self.consumer.add(&Record::Missing(path.as_ref(), 1));
        }
        self.stats.delivered += 1;
        self.stats.unattributed += u64::from(path.is_none());
        let call = run.call_of(op);
        let now_ns = call.map_or(op.start_ns, |call| call.start_ns);
        self.host_until(now_ns);
        self.consumer.settle(now_ns);

        let &Op { id: correlation_id, start_ns, end_ns, is_estimate, details, launch } = op;
        let template = run.templates[details as usize].clone();
        let raw = &RawOp { correlation_id, start_ns, end_ns, is_estimate, ..template };
        let thread = (launch != Launch::UNKNOWN).then(|| {
            self.thread(call.unwrap_or_else(|| &run.nesting.ranges[launch.range as usize]).thread)
        });
        let launch_ns = call.map_or(0, |call| call.start_ns);
        let origin = thread.as_deref().map(|thread| Origin::new(path.as_ref(), thread, launch_ns));
        self.consumer.add(&Record::Gpu(GpuOp { raw, origin }));
    }

    /// Gives what the threads did up to and at `ns`.
    fn host_until(&mut self, ns: u64) {
        let (run, nesting) = (self.run, &self.run.nesting);
        loop {
            let next = nesting.ranges.get(self.next_range).filter(|range| range.start_ns <= ns);
            let until_ns = next.map_or(ns, |range| range.start_ns);
            while let Some(&(_, range)) = self.open.peek().filter(|(end, _)| end.0 <= until_ns) {
                self.open.pop();
                let row = &nesting.ranges[range as usize];
                self.entry(row, range);
                self.position(row.thread, row.end_ns, nesting.parents[range as usize]);
            }
            let Some(row) = next else { break };
            if run.contents[self.next_range] != Content::Mark {
                self.open.push((Reverse(row.end_ns), self.next_range as u32));
                self.position(row.thread, row.start_ns, self.next_range as u32);
            }
            self.next_range += 1;
        }
        while let Some(row) = run.trace.calls.get(self.next_call).filter(|it| it.start_ns <= ns) {
            self.call(row, nesting.ranges_of_calls[self.next_call]);
            self.next_call += 1;
        }
    }

    /// `range` is `NONE` for one that is in no path.
    fn entry(&mut self, row: &HostRow, range: u32) {
        let has_work = self.run.contents.get(range as usize) == Some(&Content::GpuWork);
        let has_launched = (has_work || self.repeated.contains(&self.paths.number(range)))
            && !self.run.trace.repeating_threads.contains(&row.thread)
            && !self.paths.is_too_deep(range, &self.run.nesting);
        let path = if has_launched { self.paths.of_range(range) } else { None };
        let thread = self.thread(row.thread);
        self.consumer.add(&Record::Entry(SpanEntry {
            name: &self.run.trace.labels[row.name],
            launched_from: path.as_ref(),
            thread: &thread,
            time: row.start_ns..row.end_ns,
            is_out_of_order: range == NONE,
            fields: &[],
        }));
    }

    fn position(&mut self, thread: u32, from_ns: u64, range: u32) {
        if self.has_positions {
            let (thread, path) = (&self.thread(thread), self.paths.of_range(range));
            let place = path.as_ref().map_or(Place::NoSpan, Place::Span);
            self.consumer.add(&Record::Position(Position { thread, from_ns, place }));
        }
    }

    fn call(&mut self, row: &HostRow, range: u32) {
        let Some((name, mut kind)) = self.run.call_kinds[row.name as usize] else { return };
        if let CallKind::Copy { bytes, .. } = &mut kind {
            *bytes = self.run.trace.call_bytes.get(&row.id).copied();
        }
        self.consumer.add(&Record::Host(HostCall {
            raw: &RawCall { name, kind, time: row.start_ns..row.end_ns },
            path: self.paths.of_range(range).as_ref(),
            for_thread: row.thread.into(),
            occurrence: range.into(),
            is_collected: true,
        }));
    }

    /// Work that was launched in a pause may run until a device starts work that was recorded.
    fn gaps(&mut self, pauses: &[Range<u64>]) {
        let run = self.run;
        let device_of = |op: &Op| run.templates[op.details as usize].device;
        let launch_ns = |op: &Op| run.call_of(op).map_or(op.start_ns, |call| call.start_ns);
        let mut ops = run.good_ops().peekable();
        for (index, pause) in pauses.iter().enumerate() {
            let next_pause_ns = pauses.get(index + 1).map_or(u64::MAX, |next| next.start);
            let mut devices = FxHashSet::default();
            while let Some(op) = ops.next_if(|op| launch_ns(op) < next_pause_ns) {
                if launch_ns(op) >= pause.end && devices.insert(device_of(op)) {
                    let time = pause.start..op.start_ns.max(pause.end);
                    self.consumer.add(&Record::Gap(Gap::Ran(device_of(op), time)));
                }
            }
        }
    }

    fn mark_paused_ranges(&mut self, pauses: &[Range<u64>]) {
        for (range, row) in (0..).zip(&self.run.nesting.ranges) {
            let next = pauses.get(pauses.partition_point(|pause| pause.end <= row.start_ns));
            if next.is_some_and(|pause| pause.start < row.end_ns)
                && let Some(path) = &self.paths.of_range(range)
            {
                self.consumer.add(&Record::Partial(path));
            }
        }
    }

    fn counters(&mut self) {
        let run = self.run;
        for (row, &range) in run.trace.counters.iter().zip(&run.ranges_of_counters) {
            self.consumer.add(&Record::Counter(Counter {
                path: self.paths.of_range(range).as_ref(),
                kernel: &run.templates[row.details as usize].name,
                name: &run.trace.counter_names[row.name],
                value: row.value,
            }));
        }
    }

    fn thread(&mut self, id: u32) -> Rc<Thread> {
        Rc::clone(self.threads.entry(id).or_insert_with(|| Rc::new(self.run.thread(id))))
    }
}
