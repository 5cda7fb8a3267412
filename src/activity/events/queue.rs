//! Takes one layer's events to its subscriber, and releases the spans that were held open for them.
//!
//! Only our own threads call the subscriber. On the program's threads that is never known to be
//! safe: a span can close while the thread holds the logger's lock, or after the logger's
//! thread-locals are gone.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tracing::dispatcher::{self, Dispatch, WeakDispatch};
use tracing::span::Id;
use tracing_core::callsite::DefaultCallsite;
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::emit::{self, CallEvent, OpEvent, TotalEvent};
use super::worker::Worker;
use crate::base::os;
use crate::base::sync::{fork_generation, thread_number};
use crate::report::Finding;
use crate::sys::contain;

/// Events that wait for the subscriber. More are dropped and counted.
const MAX_EVENTS: u64 = 1 << 17;
/// Spans that are kept open for their GPU work. More close at once, with no total.
const MAX_HOLDS: usize = 1 << 16;
/// After a closing span has waited for the subscriber in vain, none waits for this long.
const BACK_OFF_NS: u64 = 1_000_000_000;

/// Few enough that a flush sees the progress of a subscriber which is slow to close spans.
const RELEASES_TOGETHER: usize = 16;

/// A reference to a span, which keeps it open.
pub(crate) type Hold = (Dispatch, Id);

enum Item {
    Op(OpEvent),
    Call(CallEvent),
    Finding(Box<Finding>),
    /// With the span, and the time since when its thread has been waiting to close it.
    Total(Box<TotalEvent>, Option<(Id, u64)>),
    /// Items are large, so many releases share one.
    Releases(Dispatch, SmallVec<[Id; RELEASES_TOGETHER]>),
}

pub(crate) struct EventQueue {
    delivery: Arc<Delivery>,
    /// Sends operations and releases spans, in order.
    events: Worker<Item>,
    /// Sends the total of a span that another thread is closing, while that thread waits.
    totals: OnceLock<Option<Worker<Item>>>,
    has_op_events: bool,
    is_release_awaited: AtomicBool,
    fork_generation: u32,
}

/// What the queue shares with its threads.
#[derive(Default)]
struct Delivery {
    subscriber: OnceLock<Subscriber>,
    holds: AtomicUsize,
    dropped: AtomicU64,
    /// The number of the thread that is releasing a span, or 0.
    releasing_on: AtomicU64,
    /// When a closing span last gave up waiting for its total to be sent.
    gave_up_ns: AtomicU64,
}

struct Subscriber {
    dispatch: WeakDispatch,
    /// The layer is inside `reload`, or another wrapper that may hold a lock while it runs.
    wraps_layer: bool,
}

impl EventQueue {
    pub(crate) fn start(has_op_events: bool) -> std::io::Result<Self> {
        emit::register_callsites();
        let delivery = Arc::<Delivery>::default();
        Ok(Self {
            events: delivery.start_worker("gpu-events")?,
            delivery,
            totals: OnceLock::new(),
            has_op_events,
            is_release_awaited: AtomicBool::new(false),
            fork_generation: fork_generation(),
        })
    }

    /// Sets the subscriber. Returns false if it has one already.
    pub(crate) fn bind(&self, dispatch: &Dispatch, wraps_layer: bool) -> bool {
        let subscriber = Subscriber { dispatch: dispatch.downgrade(), wraps_layer };
        self.delivery.subscriber.set(subscriber).is_ok()
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.delivery.subscriber.get().is_some()
    }

    pub(crate) fn dispatch(&self) -> Option<Dispatch> {
        self.delivery.dispatch()
    }

    /// A forked child has none of our threads, and must repeat nothing.
    pub(crate) fn is_forked(&self) -> bool {
        self.fork_generation != fork_generation()
    }

    /// The count of events that were not sent.
    pub(crate) fn dropped(&self) -> &AtomicU64 {
        &self.delivery.dropped
    }

    /// Whether one more span may be held open. If so, it must be given to [`Self::release`].
    pub(crate) fn reserve_hold(&self) -> bool {
        let one_more = |holds: usize| (holds < MAX_HOLDS).then_some(holds + 1);
        self.delivery.holds.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }

    /// Takes back a reservation that was not used.
    pub(crate) fn return_hold(&self) {
        self.delivery.holds.fetch_sub(1, Relaxed);
    }

    /// Lets the spans close, after the events that are queued now.
    pub(crate) fn release(&self, holds: impl IntoIterator<Item = Hold>) {
        let mut holds = holds.into_iter();
        if let Some((dispatch, first)) = holds.next() {
            let ids: SmallVec<[Id; 1]> = [first].into_iter().chain(holds.map(|it| it.1)).collect();
            self.release_ids(&dispatch, &ids);
        }
    }

    /// The same for holds that have been taken apart. All of a layer's have one subscriber.
    pub(crate) fn release_ids(&self, dispatch: &Dispatch, ids: &[Id]) {
        if self.is_forked() {
            return;
        }
        let item = |ids: &[Id]| Item::Releases(dispatch.clone(), ids.into());
        self.events.add(ids.chunks(RELEASES_TOGETHER).map(item), u64::MAX);
        if self.is_release_awaited.load(Relaxed) && !self.is_own_thread() {
            self.events.wait();
        }
    }

    /// Makes each later release wait until it is done. Call it once no flush will follow, as a
    /// span that was still held at exit would never close.
    pub(crate) fn await_releases(&self) {
        self.is_release_awaited.store(true, Relaxed);
    }

    pub(crate) fn wants_ops(&self) -> bool {
        self.has_op_events && self.may_be_heard(OpEvent::callsite())
    }

    pub(crate) fn wants_calls(&self) -> bool {
        self.has_op_events && self.may_be_heard(CallEvent::callsite())
    }

    pub(crate) fn wants_findings(&self) -> bool {
        self.is_bound() && self.may_be_heard(emit::finding_callsite())
    }

    fn may_be_heard(&self, callsite: &'static DefaultCallsite) -> bool {
        // A layer that `reload` brought in may have callsites that its subscriber was never asked about.
        self.wraps_layer() || emit::is_heard(callsite)
    }

    /// Takes all of `ops`.
    pub(crate) fn send_ops(&self, ops: &mut Vec<OpEvent>) {
        self.send_all(ops.drain(..).map(Item::Op));
    }

    /// Takes all of `calls`.
    pub(crate) fn send_calls(&self, calls: &mut Vec<CallEvent>) {
        self.send_all(calls.drain(..).map(Item::Call));
    }

    pub(crate) fn send_findings(&self, findings: &[Finding]) {
        self.send_all(findings.iter().map(|finding| Item::Finding(finding.clone().into())));
    }

    fn send_all(&self, items: impl ExactSizeIterator<Item = Item>) {
        let offered = items.len() as u64;
        if offered > 0 {
            let taken = self.events.add(items, MAX_EVENTS);
            self.delivery.dropped.fetch_add(offered - taken, Relaxed);
        }
    }

    /// Sends the total of the span `id`, which this thread is closing. The event has the span as
    /// its parent unless the subscriber is stalled.
    pub(crate) fn send_total(&self, id: Id, mut total: TotalEvent) {
        let Delivery { releasing_on, gave_up_ns, dropped, .. } = &*self.delivery;
        if !self.wraps_layer() {
            if !emit::is_heard(TotalEvent::callsite(total.level)) && total.ops.is_empty() {
                return;
            }
            if releasing_on.load(Relaxed) == thread_number()
                && let Some(dispatch) = self.dispatch()
            {
                return total.send(&dispatch, || Some(id.clone()));
            }
        }
        let worker = self.totals.get_or_init(|| self.delivery.start_worker("gpu-totals").ok());
        let is_stalled = self.is_stalled() || self.delivery.is_backing_off();
        match worker.as_ref().filter(|it| !is_stalled && !it.is_stalled() && !it.is_this_thread()) {
            Some(worker) => {
                worker.add([Item::Total(total.into(), Some((id, os::now_ns())))], u64::MAX);
                if !worker.wait() {
                    gave_up_ns.store(os::now_ns(), Relaxed);
                }
            }
            None => {
                self.send_ops(&mut total.ops);
                // Totals have room of their own, beyond that of operations and releases.
                let taken = self.events.add([Item::Total(total.into(), None)], 2 * MAX_EVENTS);
                dropped.fetch_add(1 - taken, Relaxed);
            }
        }
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.events.is_stalled()
    }

    /// Returns a function that tells how much of what is queued now is still unsent.
    pub(crate) fn watch_backlog(&self) -> impl Fn() -> u64 {
        // A subscriber that flushes would wait for itself.
        let queued = if self.is_own_thread() { 0 } else { self.events.queued() };
        move || {
            let totals = self.totals_worker().filter(|_| queued > 0);
            self.events.left_of(queued) + totals.map_or(0, |it| it.left_of(it.queued()).min(1))
        }
    }

    fn wraps_layer(&self) -> bool {
        self.delivery.subscriber.get().is_none_or(|subscriber| subscriber.wraps_layer)
    }

    fn totals_worker(&self) -> Option<&Worker<Item>> {
        self.totals.get()?.as_ref()
    }

    fn is_own_thread(&self) -> bool {
        self.events.is_this_thread() || self.totals_worker().is_some_and(Worker::is_this_thread)
    }
}

impl Drop for EventQueue {
    fn drop(&mut self) {
        if !self.is_forked() {
            self.totals_worker().into_iter().chain([&self.events]).for_each(Worker::close);
        }
    }
}

impl Delivery {
    fn dispatch(&self) -> Option<Dispatch> {
        self.subscriber.get()?.dispatch.upgrade()
    }

    fn is_backing_off(&self) -> bool {
        let gave_up_ns = self.gave_up_ns.load(Relaxed);
        gave_up_ns != 0 && os::now_ns().saturating_sub(gave_up_ns) < BACK_OFF_NS
    }

    fn start_worker(self: &Arc<Self>, name: &str) -> std::io::Result<Worker<Item>> {
        let delivery = Arc::clone(self);
        Worker::start(name, move |items, progress| delivery.deliver_all(items, progress))
    }

    fn deliver_all(&self, items: &mut dyn Iterator<Item = Item>, progress: &dyn Fn()) {
        let dispatch = self.dispatch();
        // The registry closes a span's parents through the thread's default subscriber. Setting
        // one slows every thread down, so it is done only where needed.
        let is_default =
            |ours: &Dispatch| dispatcher::get_default(|it| is_same_subscriber(it, ours));
        let _default = dispatch.as_ref().filter(|it| !is_default(it)).map(dispatcher::set_default);
        for item in items {
            if contain(|| self.deliver(dispatch.as_ref(), item, progress)).flatten().is_none() {
                self.dropped.fetch_add(1, Relaxed);
            }
        }
    }

    fn deliver(&self, dispatch: Option<&Dispatch>, item: Item, progress: &dyn Fn()) -> Option<()> {
        match item {
            Item::Op(op) => op.send(dispatch?),
            Item::Call(call) => call.send(dispatch?),
            Item::Finding(finding) => emit::send_finding(dispatch?, &finding),
            Item::Total(total, span) => total.send(dispatch?, || {
                let (id, since_ns) = span.clone()?;
                (self.gave_up_ns.load(Relaxed) < since_ns).then_some(id)
            }),
            Item::Releases(dispatch, ids) => {
                for id in ids {
                    self.release(&dispatch, id);
                    progress();
                }
            }
        }
        Some(())
    }

    fn release(&self, dispatch: &Dispatch, id: Id) {
        self.holds.fetch_sub(1, Relaxed);
        self.releasing_on.store(thread_number(), Relaxed);
        if contain(|| close(dispatch, id)).is_none() {
            self.dropped.fetch_add(1, Relaxed);
        }
        self.releasing_on.store(0, Relaxed);
    }
}

/// Drops one reference to a span.
///
/// The registry closes the parents that only this span kept open by recursion, which a long chain
/// would take past the end of the stack. So every 64th ancestor is held, and closed from here.
fn close(dispatch: &Dispatch, id: Id) {
    const STRIDE: usize = 64;
    let mut held = Vec::new();
    if let Some(registry) = dispatch.downcast_ref::<Registry>()
        && let Some(span) = registry.span(&id)
    {
        let ancestors = span.scope().skip(STRIDE).step_by(STRIDE);
        held.extend(ancestors.map(|it| tracing::Subscriber::clone_span(registry, &it.id())));
    }
    for id in [id].into_iter().chain(held) {
        dispatch.try_close(id);
    }
}

pub(crate) fn is_same_subscriber(a: &Dispatch, b: &Dispatch) -> bool {
    let registries = a.downcast_ref::<Registry>().zip(b.downcast_ref::<Registry>());
    registries.is_some_and(|(a, b)| std::ptr::eq(a, b))
}
