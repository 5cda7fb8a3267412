//! The process's one pipeline, which all layers share, as a process can have only one tracer.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use super::collector::Collector;
use super::host_events::Entry;
use super::inbox::Inbox;
use super::join::Joiner;
use super::pending::Flush;
use crate::activity::attribution::{LayerState, entered, layer_state};
use crate::activity::source::{End, Expect, Sink, Sources};
use crate::base::sync::{fork_generation, lock, watch_forks};
use crate::base::{ENABLED, Error, os, status};
use crate::capture::listeners::CaptureListener;
use crate::record::{Kinds, RawCall, RawOp, SpanPath};
use crate::spans::LayerKey;

static PIPELINE: OnceLock<Pipeline> = OnceLock::new();

pub(crate) struct Pipeline {
    pub(crate) sources: Sources,
    pub(super) inbox: Inbox,
    /// Oldest first.
    collectors: Mutex<Arc<[Arc<Collector>]>>,
    pub(super) joiner: Mutex<Joiner>,
    /// Whether its sources and its thread could be started.
    pub(super) started: OnceLock<Result<(), Error>>,
    /// Registered again once work has come: the runtime has made its lazy statics by then, and exit
    /// handlers run newest first.
    pub(super) exit_handler: Mutex<Option<extern "C" fn()>>,
    /// Why the tracer stopped reporting, if it has.
    pub(super) interruption: OnceLock<String>,
    /// How often a layer has come to want the tracer.
    requests: AtomicU64,
    /// Whether the program has allocated or freed device memory that we know of.
    has_used_memory: AtomicBool,
    fork_generation: u32,
}

/// What one round of joining came to.
pub(super) struct Round {
    /// Another round is due soon.
    pub(super) is_busy: bool,
    /// How many of the flush's launches are unanswered and still hold their spans.
    pub(super) awaited: u64,
}

impl Pipeline {
    /// The pipeline, with no tracer and no thread until `threads::start` has been called.
    pub(crate) fn get() -> &'static Self {
        PIPELINE.get_or_init(|| {
            watch_forks();
            Self {
                sources: Sources::new(&ToInbox),
                inbox: Inbox::default(),
                collectors: Mutex::default(),
                joiner: Mutex::default(),
                started: OnceLock::new(),
                exit_handler: Mutex::default(),
                interruption: OnceLock::new(),
                requests: AtomicU64::new(0),
                has_used_memory: AtomicBool::new(false),
                fork_generation: fork_generation(),
            }
        })
    }

    /// The pipeline, if a layer was built in this very process and not in one that forked it.
    #[inline]
    pub(crate) fn running() -> Option<&'static Self> {
        PIPELINE.get().filter(|it| ENABLED && it.fork_generation == fork_generation())
    }

    pub(crate) fn sink(&self) -> &'static dyn Sink {
        &ToInbox
    }

    pub(super) fn collectors(&self) -> Arc<[Arc<Collector>]> {
        Arc::clone(&lock(&self.collectors))
    }

    pub(super) fn add(&self, collector: &Arc<Collector>) {
        // Under the joiner's lock, so that no round sees a launch of a collector that it lacks.
        let joiner = lock(&self.joiner);
        let mut collectors = lock(&self.collectors);
        *collectors = collectors.iter().chain([collector]).cloned().collect();
        layer_state::add(&collector.layer);
        collector.has_seen_all_calls.store(!self.has_used_memory.load(SeqCst), SeqCst);
        drop((collectors, joiner));
        self.update_host_calls();
    }

    pub(super) fn remove(&self, collector: &Collector) {
        layer_state::remove(&collector.layer);
        let mut collectors = lock(&self.collectors);
        *collectors =
            collectors.iter().filter(|it| it.layer.key != collector.layer.key).cloned().collect();
        drop(collectors);
        self.update_host_calls();
    }

    fn update_host_calls(&self) {
        let is_wanted = || self.collectors().iter().any(|it| it.layer.options.has_host_calls);
        // Another layer may come or go meanwhile, and the last word must be the right one.
        let mut was_wanted = None;
        while was_wanted.replace(is_wanted()) != was_wanted {
            self.sources.set_host_calls(was_wanted == Some(true));
        }
    }

    pub(crate) fn add_entry(&self, layer: &LayerState, entry: Entry) {
        self.inbox.entry(layer, entry);
    }

    pub(crate) fn wake_joiner() {
        Self::running().into_iter().for_each(|pipeline| pipeline.inbox.wake_joiner());
    }

    #[cfg(any(test, tracing_roctx_synthetic))]
    pub(crate) fn add_device(&self, id: crate::record::DeviceId, info: crate::record::DeviceInfo) {
        self.inbox.add_devices([(id, info)]);
    }

    /// Whether any layer is collecting.
    pub(crate) fn is_wanted(&self) -> bool {
        lock(&self.collectors).iter().any(|collector| collector.layer.selection.may_collect())
    }

    /// Starts the tracer if a layer has come to want it. A stop is left to a later round, as it
    /// must wait for the work in flight.
    pub(crate) fn update_tracer() {
        let Some(pipeline) = Self::running() else { return };
        if pipeline.is_wanted() {
            pipeline.requests.fetch_add(1, SeqCst);
            pipeline.sources.start_tracing();
        }
        let collectors = pipeline.collectors();
        // The pause of a layer that is finishing begins after its last report.
        let live = collectors.iter().filter(|it| !it.layer.selection.is_finished.load(SeqCst));
        live.for_each(|collector| pipeline.update_pauses(collector));
        if collectors.iter().all(|it| it.layer.selection.may_be_ending()) {
            pipeline.inbox.hurry_joiner();
        }
        pipeline.inbox.wake_joiner();
    }

    pub(super) fn update_pauses(&self, Collector { layer, .. }: &Collector) {
        layer.pauses.update(|| layer.selection.may_collect() && self.interruption.get().is_none());
    }

    /// Marks a layer's row for a path as lacking work.
    pub(crate) fn mark_partial(row: Option<(LayerKey, Arc<SpanPath>)>) {
        if let Some(((layer, path), pipeline)) = row.zip(Self::running()) {
            pipeline.inbox.partial(layer, path);
        }
    }

    /// Joins what has arrived, on the calling thread.
    pub(crate) fn catch_up(&self) {
        self.round(None);
    }

    pub(super) fn round(&self, flush: Option<Flush<'_>>) -> Round {
        let (requests, was_wanted) = (self.requests.load(SeqCst), self.is_wanted());
        let mut joiner = lock(&self.joiner);
        let now_ns = os::now_ns();
        let (has_news, review) =
            joiner.join(&self.inbox, &self.collectors(), now_ns, flush, was_wanted);
        let is_drained = review.is_some_and(|review| !review.has_collected);
        let may_stop = is_drained && !was_wanted && !joiner.pending.expects_released(now_ns);
        drop(joiner);
        if may_stop {
            // A layer that collected at any time during this round may have launches on their way.
            self.sources.stop_tracing_if(|| self.requests.load(SeqCst) == requests);
        }
        if has_news && let Some(handler) = lock(&self.exit_handler).take() {
            os::at_exit(handler);
        }
        let awaited = review.map_or(0, |review| review.awaited);
        Round { is_busy: has_news || !is_drained, awaited }
    }

    /// Why no tracer reports HIP's work, if none does.
    pub(super) fn why_no_tracer(&self) -> Option<String> {
        // Without sources, a test or a benchmark plays the tracer.
        self.started.get().and_then(|_| self.sources.why_no_tracer())
    }
}

impl CaptureListener for Collector {
    fn refresh(&self) {
        Pipeline::update_tracer();
    }

    fn starts_paused(&self) -> bool {
        self.layer.selection.plan.is_some()
    }
}

/// Leads to the inbox, except in a forked child, where nobody would empty that.
struct ToInbox;

impl Sink for ToInbox {
    fn launched(&self, id: u64, kinds: Kinds, expect: Expect) {
        match Pipeline::running() {
            Some(pipeline) => pipeline.inbox.launched(id, kinds, expect),
            None => Pipeline::get().sources.detach_in_child(),
        }
    }

    fn finished(&self, ops: &mut Vec<RawOp>) {
        if let Some(pipeline) = Pipeline::running().filter(|_| !ops.is_empty()) {
            pipeline.inbox.finished(ops);
        }
        ops.clear();
    }

    fn ended(&self, id: u64, end: End) {
        Pipeline::running().into_iter().for_each(|pipeline| pipeline.inbox.ended(id, end));
    }

    fn called(&self, call: RawCall) {
        let Some(pipeline) = Pipeline::running() else { return };
        if call.kind.changes_memory() {
            pipeline.has_used_memory.store(true, SeqCst);
        }
        if !pipeline.inbox.called(call) {
            pipeline
                .collectors()
                .iter()
                .for_each(|it| _ = it.layer.missed_calls.fetch_add(1, SeqCst));
        }
    }

    fn spans_entered_since(&self, ns: u64) -> Option<Arc<SpanPath>> {
        Pipeline::running().and_then(|_| entered::path_since(ns))
    }

    fn lost(&self, count: u64) {
        Pipeline::running().into_iter().for_each(|pipeline| pipeline.inbox.lost(count));
    }

    fn interrupted(&self, why: &str) {
        if let Some(pipeline) = Pipeline::running() {
            pipeline.interruption.get_or_init(|| why.into());
            pipeline.collectors().iter().for_each(|collector| pipeline.update_pauses(collector));
        }
        // Last, so that a span which ends after the warning is sure to be marked.
        status::warn(format!("GPU work is no longer collected: {why}"));
    }
}
