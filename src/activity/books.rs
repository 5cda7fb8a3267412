//! One layer's counters and report totals.

use std::sync::Arc;

use super::Stats;
use super::path::Thread;
use super::record::Record;
use super::report::{Launch, Ledger};

/// Threads that are told apart as sources of unattributed work.
const MAX_THREADS: usize = 64;

pub(super) struct Books {
    pub(super) ledger: Ledger,
    stats: Stats,
    /// Work that was launched before this belongs to a warm-up.
    since_ns: u64,
    time_ns: u64,
    time_outside_spans: Vec<(Arc<Thread>, u64)>,
}

impl Books {
    pub(super) fn new(ledger: Ledger) -> Self {
        Self {
            ledger,
            stats: Stats::default(),
            since_ns: 0,
            time_ns: 0,
            time_outside_spans: Vec::new(),
        }
    }

    pub(super) fn stats(&self) -> Stats {
        self.stats
    }

    /// Changes the counters for something launched at `at_ns`, unless a reset has left that out.
    #[inline]
    pub(super) fn count(&mut self, at_ns: u64, change: impl FnOnce(&mut Stats)) {
        if at_ns >= self.since_ns {
            change(&mut self.stats);
        }
    }

    pub(super) fn reset(&mut self, now_ns: u64) {
        self.ledger.reset();
        (self.stats, self.since_ns, self.time_ns) = (Stats::default(), now_ns, 0);
        self.time_outside_spans.clear();
    }

    /// Takes a record with good times.
    #[inline]
    pub(super) fn add(&mut self, record: &Record, launch: Option<(Launch<'_>, &Arc<Thread>)>) {
        if launch.map_or(record.start_ns, |(launch, _)| launch.at_ns) < self.since_ns {
            return;
        }
        self.stats.delivered += 1;
        self.time_ns = self.time_ns.saturating_add(record.duration_ns());
        self.ledger.op(record, launch.map(|(launch, _)| launch));
        match launch {
            Some((Launch { path: Some(_), .. }, _)) => {}
            Some((_, thread)) => self.add_outside_spans(thread, record.duration_ns()),
            None => self.stats.unattributed += 1,
        }
    }

    fn add_outside_spans(&mut self, thread: &Arc<Thread>, time_ns: u64) {
        self.stats.unattributed += 1;
        let threads = &mut self.time_outside_spans;
        match threads.iter().position(|(other, _)| other.name == thread.name) {
            Some(at) => threads[at].1 = threads[at].1.saturating_add(time_ns),
            None if threads.len() < MAX_THREADS => threads.push((Arc::clone(thread), time_ns)),
            None => {}
        }
    }

    /// What to do about it, if most GPU time was launched outside all spans.
    pub(super) fn advice(&self) -> Option<String> {
        let threads = &self.time_outside_spans;
        let outside_ns: u128 = threads.iter().map(|&(_, time_ns)| u128::from(time_ns)).sum();
        let name = &threads.iter().max_by_key(|(_, time_ns)| time_ns)?.0.name;
        (2 * outside_ns > self.time_ns.into()).then(|| {
            format!(
                "most GPU work is unattributed: the thread {name} launches it outside all spans. \
                 Enter a span there, carry an activity::Context to it, or, for a framework's own \
                 thread, hold activity::adopt({name:?}, flush) inside your spans"
            )
        })
    }
}
