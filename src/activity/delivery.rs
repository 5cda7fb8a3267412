//! The one thread per layer that calls the subscriber, so that a stalled one holds up nothing else.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::span::Id;

use super::collector::{Collector, is_same_subscriber};
use super::events;
use super::path::Path;
use super::record::Record;
use super::tally::Total;
use crate::base::sync::{fork_generation, lock};
use crate::sys;

/// Events that wait for the subscriber. More are dropped and counted.
const MAX_EVENTS: u64 = 1 << 17;
/// Spans that are kept open for their GPU work. More close at once, with no total.
const MAX_HOLDS: usize = 1 << 16;
const STALL_NS: u64 = 250_000_000;

thread_local!(static IS_DELIVERING: Cell<bool> = const { Cell::new(false) });

pub(super) struct Op {
    pub(super) record: Record,
    pub(super) parent: Option<Id>,
    pub(super) path: Option<Arc<Path>>,
}

enum Item {
    Op(Op),
    /// Of a span that closed while the subscriber was stalled.
    Total(Total),
    Release(Dispatch, Id),
}

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    is_waiting: bool,
    is_closed: bool,
    has_ended: bool,
}

#[derive(Default)]
pub(super) struct Delivery {
    queue: Mutex<Queue>,
    filled: Condvar,
    born: u32,
    holds: AtomicUsize,
    queued: AtomicU64,
    done: AtomicU64,
    /// When the call in hand began, or 0.
    busy_since_ns: AtomicU64,
    pub(super) dropped: AtomicU64,
}

impl Delivery {
    pub(super) fn new() -> Self {
        Self { born: fork_generation(), ..Self::default() }
    }

    /// A forked child has none of our threads, and must repeat nothing.
    pub(super) fn is_forked(&self) -> bool {
        self.born != fork_generation()
    }

    pub(super) fn reserve_hold(&self) -> bool {
        self.holds.fetch_update(Relaxed, Relaxed, |n| (n < MAX_HOLDS).then_some(n + 1)).is_ok()
    }

    pub(super) fn cancel_hold(&self) {
        self.holds.fetch_sub(1, Relaxed);
    }

    pub(super) fn release(&self, holds: impl IntoIterator<Item = (Dispatch, Id)>) {
        let mut holds = holds.into_iter();
        self.add(|items| {
            items.extend(holds.by_ref().map(|(dispatch, id)| Item::Release(dispatch, id)))
        });
        // What is left has no delivery thread to go to: the guard is gone, or this is a forked child.
        for (dispatch, id) in holds {
            self.cancel_hold();
            let _default = as_default(&dispatch);
            dispatch.try_close(id);
        }
    }

    /// Takes all of `ops`.
    pub(super) fn send_ops(&self, ops: &mut Vec<Op>) {
        let offered = ops.len();
        let taken = self.add(|items| {
            let room = MAX_EVENTS.saturating_sub(self.backlog()) as usize;
            items.extend(ops.drain(..).take(room).map(Item::Op));
        });
        ops.clear();
        self.dropped.fetch_add((offered - taken) as u64, Relaxed);
    }

    /// Delivers a closing span's total on this thread, where it can still name the span, unless
    /// that would stall the program.
    pub(super) fn send_total(&self, dispatch: &Dispatch, id: Id, total: Total) {
        if IS_DELIVERING.get() || !self.is_stalled() {
            return events::total(dispatch, Some(id), &total);
        }
        // Totals have room of their own, beyond that of operations and releases.
        let has_room = self.backlog() < 2 * MAX_EVENTS;
        if self.add(|items| items.extend(has_room.then_some(Item::Total(total)))) == 0 {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        let since = self.busy_since_ns.load(Relaxed);
        since != 0 && sys::now_ns().saturating_sub(since) >= STALL_NS
    }

    fn add(&self, fill: impl FnOnce(&mut Vec<Item>)) -> usize {
        if self.is_forked() {
            return 0;
        }
        let mut queue = lock(&self.queue);
        if queue.has_ended {
            return 0;
        }
        let before = queue.items.len();
        fill(&mut queue.items);
        let added = queue.items.len() - before;
        self.queued.fetch_add(added as u64, SeqCst);
        if added > 0 && std::mem::take(&mut queue.is_waiting) {
            self.filled.notify_one();
        }
        added
    }

    fn backlog(&self) -> u64 {
        self.queued.load(SeqCst).saturating_sub(self.done.load(SeqCst))
    }

    /// Returns a function that tells how much of what is queued now is still undelivered.
    pub(super) fn watch_backlog(&self) -> impl Fn() -> u64 {
        // A subscriber that flushes would wait for itself.
        let queued = if IS_DELIVERING.get() { 0 } else { self.queued.load(SeqCst) };
        move || queued.saturating_sub(self.done.load(SeqCst))
    }

    /// Lets the thread end once the queue is empty.
    pub(super) fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.filled.notify_one();
    }

    pub(super) fn run(&self, collector: &Collector) {
        IS_DELIVERING.set(true);
        let mut batch = Vec::new();
        while self.next_batch(&mut batch) {
            let dispatch = collector.dispatch();
            let _default = dispatch.as_ref().and_then(as_default);
            for item in batch.drain(..) {
                self.busy_since_ns.store(sys::now_ns(), Relaxed);
                if sys::contain(|| self.deliver(dispatch.as_ref(), item)).flatten().is_none() {
                    self.dropped.fetch_add(1, Relaxed);
                }
                self.done.fetch_add(1, SeqCst);
            }
            self.busy_since_ns.store(0, Relaxed);
        }
    }

    fn next_batch(&self, batch: &mut Vec<Item>) -> bool {
        let mut queue = lock(&self.queue);
        while queue.items.is_empty() && !queue.is_closed {
            queue.is_waiting = true;
            queue = self.filled.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        std::mem::swap(batch, &mut queue.items);
        queue.has_ended = batch.is_empty();
        !queue.has_ended
    }

    fn deliver(&self, dispatch: Option<&Dispatch>, item: Item) -> Option<()> {
        match item {
            Item::Op(op) => events::op(dispatch?, op.parent, op.path.as_deref(), &op.record),
            Item::Total(total) => events::total(dispatch?, None, &total),
            Item::Release(dispatch, id) => {
                self.cancel_hold();
                dispatch.try_close(id);
            }
        }
        Some(())
    }
}

/// The registry closes parents through the thread's default subscriber. Setting one slows every
/// thread down, so it is done only where needed.
fn as_default(dispatch: &Dispatch) -> Option<DefaultGuard> {
    let is_default = dispatcher::get_default(|default| is_same_subscriber(default, dispatch));
    // Setting one panics inside another subscriber's callback.
    (!is_default).then(|| sys::contain(|| dispatcher::set_default(dispatch)))?
}
