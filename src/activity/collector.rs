//! What one `ActivityLayer`, its guard and its threads share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashSet;
use tracing::dispatcher::WeakDispatch;
use tracing::{Dispatch, Metadata};
use tracing_core::callsite::Identifier;
use tracing_subscriber::Registry;

use super::books::Books;
use super::delivery::Delivery;
use super::inbox::MissedEntries;
use super::path::Paths;
use super::report::{Ledger, Output, Report};
use super::selection::Selection;
use super::tally::Tallies;
use super::{Stats, hub};
use crate::base::status;
use crate::base::sync::{ForkSafeMutex, lock};
use crate::capture::followers::Follower;
use crate::spans::LayerKey;
use crate::sys;

pub(super) struct Collector {
    pub(super) layer_key: LayerKey,
    pub(super) selection: Selection,
    pub(super) hold_limit_ns: u64,
    pub(super) wants_all_spans: bool,
    pub(super) paths: ForkSafeMutex<Paths>,
    pub(super) tallies: Tallies,
    pub(super) books: Mutex<Books>,
    pub(super) delivery: Delivery,
    pub(super) has_layer: AtomicBool,
    pub(super) missed_entries: MissedEntries,
    subscriber: OnceLock<WeakDispatch>,
    span_callsites: ForkSafeMutex<FxHashSet<Identifier>>,
    /// Taken by the last write.
    outputs: Mutex<Vec<Output>>,
}

impl Collector {
    pub(super) fn new(selection: Selection, hold_limit: Duration, outputs: Vec<Output>) -> Self {
        let ledger = Ledger::new(&outputs);
        Self {
            layer_key: LayerKey::new(),
            selection,
            hold_limit_ns: hold_limit.as_nanos().try_into().unwrap_or(u64::MAX),
            wants_all_spans: ledger.wants_all_spans(),
            paths: ForkSafeMutex::default(),
            tallies: Tallies::new(),
            books: Mutex::new(Books::new(ledger)),
            delivery: Delivery::new(),
            has_layer: AtomicBool::new(true),
            missed_entries: MissedEntries::default(),
            subscriber: OnceLock::new(),
            span_callsites: ForkSafeMutex::default(),
            outputs: Mutex::new(outputs),
        }
    }

    pub(super) fn start_threads(self: &Arc<Self>) -> std::io::Result<()> {
        const REWRITE_EVERY: Duration = Duration::from_secs(2);
        let collector = Arc::clone(self);
        hub::spawn("gpu-events", move || collector.delivery.run(&collector))?;
        if !lock(&self.outputs).is_empty() {
            let collector = Arc::downgrade(self);
            hub::spawn("gpu-report", move || {
                loop {
                    std::thread::sleep(REWRITE_EVERY);
                    if !collector.upgrade().is_some_and(|collector| collector.write_reports(false))
                    {
                        break;
                    }
                }
            })?;
        }
        Ok(())
    }

    /// Returns whether there is anything to write.
    pub(super) fn write_reports(&self, is_last: bool) -> bool {
        let mut outputs = lock(&self.outputs);
        if outputs.is_empty() {
            return false;
        }
        let report = self.report();
        outputs.iter().for_each(|output| output.write(&report, is_last));
        if is_last {
            outputs.clear();
        }
        true
    }

    pub(super) fn stats(&self) -> Stats {
        self.with_dropped(lock(&self.books).stats())
    }

    pub(super) fn report(&self) -> Report {
        let mut books = lock(&self.books);
        let stats = self.with_dropped(books.stats());
        books.ledger.report(stats)
    }

    fn with_dropped(&self, stats: Stats) -> Stats {
        Stats { dropped_events: self.delivery.dropped.load(Ordering::Relaxed), ..stats }
    }

    pub(super) fn reset(&self) {
        lock(&self.books).reset(sys::now_ns());
        self.delivery.dropped.store(0, Ordering::Relaxed);
    }

    pub(super) fn publish_advice(&self) {
        let advice = lock(&self.books).advice();
        status::update(|status| status.gpu_advice = advice);
    }

    pub(super) fn bind(&self, dispatch: &Dispatch) {
        if self.subscriber.set(dispatch.downgrade()).is_ok() && !dispatch.is::<Registry>() {
            status::warn(
                "GPU work is unattributed: ActivityLayer needs tracing_subscriber::Registry",
            );
        }
    }

    pub(super) fn is_bound(&self) -> bool {
        self.subscriber.get().is_some()
    }

    pub(super) fn dispatch(&self) -> Option<Dispatch> {
        self.subscriber.get()?.upgrade()
    }

    pub(super) fn heard_of(&self, callsite: &Metadata<'_>) {
        if callsite.is_span() {
            self.span_callsites.lock().insert(callsite.callsite());
        }
    }

    /// False for a span that a filter on the layer always hides.
    pub(super) fn hears(&self, span: &Metadata<'_>) -> bool {
        self.span_callsites.lock().contains(&span.callsite())
    }
}

impl Follower for Collector {
    fn refresh(&self) {
        if !self.delivery.is_forked() {
            hub::retune();
        }
    }

    fn starts_paused(&self) -> bool {
        self.selection.plan.is_some()
    }
}

pub(super) fn is_same_subscriber(a: &Dispatch, b: &Dispatch) -> bool {
    let registries = a.downcast_ref::<Registry>().zip(b.downcast_ref::<Registry>());
    registries.is_some_and(|(a, b)| std::ptr::eq(a, b))
}
