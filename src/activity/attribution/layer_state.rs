//! What one `ActivityLayer` shares with the threads that launch work, and the list of all layers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Metadata};
use tracing_core::callsite::Identifier;
use tracing_subscriber::Registry;

use super::batches::Batches;
use super::ended::EndedQueue;
use super::fields::{self, WantedFields};
use super::paths::PathTable;
use super::pauses::Pauses;
use super::selection::Selection;
use super::slow_spans::SlowSpans;
use super::span_table::SpanTable;
use crate::activity::events::{EventQueue, is_same_subscriber};
use crate::base::status;
use crate::base::sync::ForkSafeMutex;
use crate::spans::LayerKey;

/// The layers whose guards are alive, oldest first.
static LAYERS: ForkSafeMutex<Vec<Arc<LayerState>>> = ForkSafeMutex::new(Vec::new());

/// Tells whether a subscriber shows the layer that has this state.
pub(crate) type IsIn = fn(&LayerState, &Dispatch) -> bool;

/// The names of adopted threads that are remembered, for the report's notes.
const MAX_ADOPTED: usize = 64;

pub(crate) struct LayerOptions {
    pub(crate) hold_limit_ns: u64,
    /// A timeline also wants the entries that launch nothing.
    pub(crate) has_timeline: bool,
    pub(crate) has_host_calls: bool,
    /// `None` where it is off only because it was not asked for.
    pub(crate) has_batches: Option<bool>,
    pub(crate) fields: WantedFields,
    pub(crate) slow_spans: Option<SlowSpans>,
}

pub(crate) struct LayerState {
    pub(crate) key: LayerKey,
    pub(crate) selection: Selection,
    pub(crate) pauses: Pauses,
    pub(crate) options: LayerOptions,
    /// The options need neither a span's fields nor the time at which it is made.
    pub(crate) keeps_nothing_of_new_spans: bool,
    /// Its lock is also held while spans are taken hold of.
    pub(super) paths: ForkSafeMutex<PathTable>,
    pub(crate) totals: SpanTable,
    pub(crate) ended: EndedQueue,
    pub(crate) batches: Batches,
    pub(crate) events: EventQueue,
    /// Why the layer does nothing, if its subscriber turned out to have another.
    pub(crate) refusal: OnceLock<&'static str>,
    /// False once the layer itself is dropped, as by `reload`.
    pub(crate) has_layer: AtomicBool,
    /// Its last report has been made.
    pub(crate) has_ended: AtomicBool,
    /// Span entries that found the inbox full: all of them, and those that launched work.
    pub(crate) missed_entries: [AtomicU64; 2],
    /// Host calls that found it full.
    pub(crate) missed_calls: AtomicU64,
    pub(crate) adopted_threads: ForkSafeMutex<Vec<Box<str>>>,
    pub(crate) is_in: IsIn,
    pub(super) wake_joiner: fn(),
    span_callsites: ForkSafeMutex<FxHashMap<Identifier, &'static Metadata<'static>>>,
}

impl LayerState {
    pub(crate) fn new(
        selection: Selection,
        options: LayerOptions,
        events: EventQueue,
        is_in: IsIn,
        wake_joiner: fn(),
    ) -> Self {
        Self {
            key: LayerKey::new(),
            selection,
            pauses: Pauses::default(),
            refusal: OnceLock::new(),
            keeps_nothing_of_new_spans: options.fields.names().next().is_none()
                && options.slow_spans.is_none(),
            options,
            paths: ForkSafeMutex::default(),
            totals: SpanTable::new(),
            ended: EndedQueue::default(),
            batches: Batches::default(),
            events,
            has_layer: AtomicBool::new(true),
            has_ended: AtomicBool::new(false),
            missed_entries: Default::default(),
            missed_calls: AtomicU64::new(0),
            adopted_threads: ForkSafeMutex::default(),
            is_in,
            wake_joiner,
            span_callsites: ForkSafeMutex::default(),
        }
    }

    /// Tells the layer which subscriber it is part of. Only the first call counts.
    pub(crate) fn bind(&self, dispatch: &Dispatch) {
        const SECOND: &str = "the subscriber has another ActivityLayer, which gets all its GPU work. \
            Add one, and share its guard through Guard::handle";
        let others = LAYERS.lock().clone();
        let is_second = others
            .iter()
            .any(|it| it.is_in_use() && it.is_bound_to(dispatch) && it.key != self.key);
        if !self.events.bind(dispatch, !(self.is_in)(self, dispatch)) {
            return;
        }
        if is_second {
            self.refusal.get_or_init(|| SECOND);
            self.selection.is_enabled.store(false, Relaxed);
            status::warn(format!("an ActivityLayer collects nothing, as {SECOND}"));
        } else if !dispatch.is::<Registry>() {
            status::warn(
                "GPU work is unattributed: ActivityLayer needs tracing_subscriber::Registry",
            );
        }
    }

    pub(crate) fn register_span(&self, callsite: &'static Metadata<'static>) {
        self.span_callsites.lock().insert(callsite.callsite(), callsite);
    }

    /// False for a span that a filter on the layer always hides.
    pub(crate) fn hears(&self, span: &Metadata<'_>) -> bool {
        self.span_callsites.lock().contains_key(&span.callsite())
    }

    pub(crate) fn has_seen_field(&self, name: &str) -> bool {
        self.span_callsites.lock().values().any(|span| fields::has_field(span, name))
    }

    pub(crate) fn has_seen_span(&self, name: &str) -> bool {
        self.span_callsites.lock().values().any(|span| span.name() == name)
    }

    /// Whether the span's length decides on its events.
    pub(crate) fn is_timed(&self, span: &Metadata<'_>) -> bool {
        self.options.slow_spans.as_ref().is_some_and(|slow| slow.matches(span))
    }

    /// Whether the layer acts on each entry and exit of the span, which so never take the fast path.
    pub(crate) fn is_watched(&self, span: &Metadata<'_>) -> bool {
        self.is_timed(span) || self.selection.is_window(span)
    }

    /// Whether work may have to be divided among requests or field values.
    #[inline]
    pub(crate) fn has_shares(&self) -> bool {
        self.batches.has_any() || !self.options.fields.groups.is_empty()
    }

    pub(super) fn note_adopted(&self, thread_name: &str) {
        let mut names = self.adopted_threads.lock();
        if names.len() < MAX_ADOPTED && !names.iter().any(|name| **name == *thread_name) {
            names.push(thread_name.into());
        }
    }

    fn is_in_use(&self) -> bool {
        self.has_layer.load(Relaxed) && self.refusal.get().is_none()
    }

    fn is_bound_to(&self, dispatch: &Dispatch) -> bool {
        self.events.dispatch().is_some_and(|ours| is_same_subscriber(&ours, dispatch))
    }
}

pub(crate) fn add(layer: &Arc<LayerState>) {
    LAYERS.lock().push(Arc::clone(layer));
}

pub(crate) fn remove(layer: &LayerState) {
    LAYERS.lock().retain(|other| other.key != layer.key);
}

/// Whether a layer of this very process, not of one that forked it, has its guard.
pub(crate) fn any_is_live() -> bool {
    crate::base::ENABLED && LAYERS.lock().iter().any(|layer| !layer.events.is_forked())
}

pub(super) fn with_key(key: LayerKey) -> Option<Arc<LayerState>> {
    LAYERS.lock().iter().find(|layer| layer.key == key).cloned()
}

/// Who gets a launch that is in no span: the thread's subscriber, or if it has none, the newest.
pub(super) fn of_this_thread() -> Option<Arc<LayerState>> {
    let layers = LAYERS.lock().clone();
    let live = || layers.iter().rev().filter(|layer| layer.is_in_use());
    tracing::dispatcher::get_default(|default| {
        for layer in live().filter(|it| !it.events.is_bound() && (it.is_in)(it, default)) {
            layer.bind(default);
        }
        let is_fallback =
            |it: &&Arc<LayerState>| default.is::<NoSubscriber>() || !it.events.is_bound();
        live().find(|it| it.is_bound_to(default)).or_else(|| live().find(is_fallback)).cloned()
    })
}
