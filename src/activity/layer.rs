//! `ActivityLayer`: notes which spans are entered, and gives a span's total as it closes.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Identity, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::attribution::{Ended, LayerState, entered, lifecycle};
use super::pipeline::{Entry, Pipeline};
use crate::base::{ENABLED, os, status};
use crate::spans::SharedLayerKey;
use crate::spans::idle::{Idle, free_when_idle};

/// Brings each kernel, copy and fill back as an event on the span that launched it. The
/// [module's page](super) has the events.
///
/// Add it **before** the layers that should see totals: one that comes earlier has closed a span by
/// the time of its total, and OpenTelemetry then drops the event.
///
/// It enables spans and no events, as a layer with a per-layer filter would. A subscriber can have
/// one such layer. With no AMD GPU driver, and under rocprofv3, it is idle and free.
pub struct ActivityLayer {
    /// `None` if it is idle.
    state: Option<Arc<LayerState>>,
    /// The state's key, once spans can take the fast path: it knows its subscriber, and has no
    /// timeline. Watched spans never take it.
    plain: SharedLayerKey,
    /// The same, if it also keeps nothing of a span as that is made.
    plain_when_made: SharedLayerKey,
    idle: Idle,
}

impl ActivityLayer {
    pub(super) fn on(state: Option<Arc<LayerState>>) -> Self {
        Self {
            state,
            plain: SharedLayerKey::default(),
            plain_when_made: SharedLayerKey::default(),
            idle: Idle::new(),
        }
    }

    /// Whether the subscriber shows the layer that has `state`. `reload` hides what it wraps.
    pub(super) fn is_in(state: &LayerState, dispatch: &Dispatch) -> bool {
        dispatch.downcast_ref().and_then(Self::state).is_some_and(|found| found.key == state.key)
    }

    #[inline(always)]
    fn state(&self) -> Option<&Arc<LayerState>> {
        self.state.as_ref().filter(|_| ENABLED)
    }

    /// An active layer also passes for one with a per-layer filter: see `register_callsite`.
    #[inline]
    fn idle(&self) -> Option<&Idle> {
        Some(&self.idle)
    }

    #[inline(never)]
    fn begin_entry<S>(&self, id: &Id, context: Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let Some(state) = self.state() else { return };
        let span = context.span(id);
        let is_watched = span.as_ref().is_some_and(|it| state.is_watched(it.metadata()));
        let unknown = span.as_ref().filter(|_| is_watched || self.plain.get().is_none());
        if unknown.is_none_or(|span| self.before_entry(state, id, span.metadata())) {
            let lineage = std::iter::successors(span, |span| span.parent());
            entered::enter(state, id, os::now_ns(), lineage.map(|it| (it.id(), it.metadata())));
            if is_watched {
                entered::prevent_quick_exit();
            }
        }
    }

    #[inline(never)]
    fn end_unusual_entry<S>(&self, state: &LayerState, id: &Id, ns: u64, context: Context<'_, S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let has_parent = || context.span(id).is_some_and(|span| span.parent().is_some());
        if self.plain.get().is_none()
            || !entered::exit_quickly_after_pause(state, id, ns, has_parent)
        {
            end_entry(state, id, ns, context);
        }
    }

    /// Returns whether the layer follows spans.
    fn before_entry(
        &self,
        state: &LayerState,
        id: &Id,
        metadata: &'static Metadata<'static>,
    ) -> bool {
        if !state.events.is_bound() {
            // A boxed subscriber, or `reload`, does not tell a layer whose it is.
            tracing::dispatcher::get_default(|default| {
                let current = default.current_span().into_inner();
                if Self::is_in(state, default)
                    || current.is_some_and(|(it, of)| it == *id && std::ptr::eq(of, metadata))
                {
                    state.bind(default);
                }
            });
        }
        if state.refusal.get().is_some() {
            return false;
        }
        update_tracer_if(state.selection.entered(id, metadata));
        if state.events.is_bound() && !state.options.has_timeline {
            self.plain.set(state.key);
            if state.keeps_nothing_of_new_spans && state.selection.window().is_none() {
                self.plain_when_made.set(state.key);
            }
        }
        true
    }
}

fn update_tracer_if(has_window_changed: bool) {
    if has_window_changed {
        Pipeline::update_tracer();
    }
}

#[inline(never)]
fn make<S>(state: &LayerState, id: &Id, attributes: &Attributes<'_>, context: Context<'_, S>)
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let span = attributes.metadata();
    if state.keeps_nothing_of_new_spans && state.selection.ignores(span) {
        return entered::made(state.key, id, attributes, false);
    }
    entered::made(state.key, id, attributes, state.is_watched(span));
    update_tracer_if(state.selection.made(id, span));
    lifecycle::record(state, id, span, |it| context.exists(it), |it| attributes.record(it));
}

#[inline(never)]
fn end_entry<S>(state: &LayerState, id: &Id, end_ns: u64, context: Context<'_, S>)
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if state.refusal.get().is_some() {
        return;
    }
    let ended = entered::exit(state, id, end_ns);
    let Some(span) = context.span(id) else { return };
    let selection = &state.selection;
    if state.is_timed(span.metadata())
        && let Some(total) = state.totals.get(id).filter(|_| !state.events.is_forked())
    {
        total.details_or_default().lifetime.1 = end_ns;
    }
    // The span may have work from before a pause, or get some after it.
    let mark_partial = || state.totals.mark_partial(span.scope().map(|span| span.id()));
    // If another thread had entered the span, only that one knows when.
    if ended.is_none() && !state.pauses.none_since(state.totals.since_ns(id).unwrap_or(end_ns)) {
        Pipeline::mark_partial(mark_partial().and_then(|it| Some((state.key, it.partial_path()?))));
    }
    if let Some((Ended { start_ns, is_out_of_order, launched_from, mut partial }, pipeline)) =
        ended.zip(Pipeline::running())
    {
        if !state.pauses.none_since(start_ns) {
            let total = mark_partial();
            partial = partial.or(launched_from.clone()).or_else(|| total?.partial_path());
        }
        let is_drawn = state.options.has_timeline
            && selection.may_collect()
            && selection.takes(span.metadata());
        if launched_from.is_some() || is_drawn {
            let has_fields = is_drawn && !state.options.fields.shown.is_empty();
            let total = has_fields.then(|| state.totals.get(id)).flatten();
            let fields = total.and_then(|it| Some(Box::new(it.details()?.fields.shown[..].into())));
            let (layer, span, time) = (state.key, span.metadata(), start_ns..end_ns);
            pipeline.add_entry(
                state,
                Entry { layer, span, launched_from, time, is_out_of_order, fields },
            );
        }
        Pipeline::mark_partial(partial.map(|path| (state.key, path)));
    }
    if selection.is_window(span.metadata()) {
        entered::prevent_quick_close();
        update_tracer_if(selection.exited(id, span.metadata()));
    }
}

#[inline(never)]
fn close(
    state: &LayerState,
    id: &Id,
    find: impl FnOnce(&Id) -> Option<&'static Metadata<'static>>,
) {
    let may_be_window =
        state.selection.window().is_some() && !entered::was_just_exited(state.key, id);
    entered::close(state.key, id);
    if let Some(metadata) = may_be_window.then(|| find(id)).flatten() {
        update_tracer_if(state.selection.closed(id, metadata));
    }
    lifecycle::close(state, id);
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ActivityLayer {
    fn on_layer(&mut self, subscriber: &mut S) {
        // The registry heeds per-layer interests only once it has a filter. Other types may panic here.
        if self.state().is_some() && TypeId::of::<S>() == TypeId::of::<Registry>() {
            subscriber.register_filter();
        }
        if self.state().is_some_and(|state| state.selection.is_finished.load(Relaxed)) {
            status::warn(
                "no GPU work is collected: ActivityLayer's guard was dropped. Keep it in a named variable",
            );
        }
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        match self.state() {
            Some(state) => state.bind(dispatch),
            None => self.idle.registered::<Self, S>(dispatch),
        }
    }

    /// A plain layer can only enable a callsite or veto it for all. So this gives its interest the
    /// way a per-layer filter does, without a real one's cost for each span.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let Some(state) = self.state() else { return Interest::always() };
        let is_wanted = metadata.is_span() && state.selection.takes(metadata);
        if is_wanted {
            state.register_span(metadata);
        }
        let filter = if is_wanted { LevelFilter::TRACE } else { LevelFilter::OFF };
        Filtered::<_, _, Registry>::new(Identity::new(), filter).register_callsite(metadata)
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(key) = self.plain_when_made.get() {
            entered::made(key, id, attributes, false);
        } else if let Some(state) = self.state() {
            make(state, id, attributes, context);
        }
    }

    #[inline]
    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(state) = self.state().filter(|_| self.plain_when_made.get().is_none())
            && let Some(span) = context.metadata(id)
        {
            lifecycle::record(state, id, span, |it| context.exists(it), |it| values.record(it));
        }
    }

    fn on_follows_from(&self, id: &Id, follows: &Id, _: Context<'_, S>) {
        self.state().and_then(|state| lifecycle::follow(state, id, follows));
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let is_done =
            self.plain.get().is_some_and(|key| entered::enter_quickly(key, id, os::now_ns()));
        if !is_done && self.state().is_some() {
            self.begin_entry(id, context);
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let Some(state) = self.state() else { return };
        let ns = os::now_ns();
        if !self.plain.get().is_some_and(|key| entered::exit_quickly(state, key, id, ns)) {
            self.end_unusual_entry(state, id, ns, context);
        }
    }

    #[inline]
    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(state) = self.state() else { return };
        let is_plain = self.plain.get().is_some_and(|key| entered::was_just_exited(key, &id));
        if !is_plain || state.totals.may_have(&id) {
            close(state, &id, move |id| context.metadata(id));
        }
        state.totals.unmark(&id);
    }

    free_when_idle!();
}

impl Drop for ActivityLayer {
    fn drop(&mut self) {
        if let Some(state) = &self.state {
            state.has_layer.store(false, Relaxed);
        }
    }
}

impl fmt::Debug for ActivityLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActivityLayer")
            .field("is_idle", &self.state.is_none())
            .finish_non_exhaustive()
    }
}
