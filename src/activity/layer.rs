//! `ActivityLayer`: notes which spans are entered, and gives a span's total as it closes.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Dispatch, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::collector::Collector;
use super::inbox::Entry;
use super::path::Path;
use super::{Builder, Guard, entered, hub};
use crate::base::ENABLED;
use crate::base::status;
use crate::spans::idle::{Idle, free_when_idle};
use crate::sys;

/// Brings each kernel, copy and fill back as an event on the span that launched it. The
/// [module's page](super) has the events.
///
/// Add it **before** the layers that should see totals: one that comes earlier has closed a span by
/// the time of its total, and OpenTelemetry then drops the event.
///
/// With no AMD GPU driver, and under rocprofv3, it is idle and free.
pub struct ActivityLayer {
    collector: Option<Arc<Collector>>,
    /// It knows its subscriber, and has no window and no timeline.
    is_plain: AtomicBool,
    idle: Idle,
}

impl ActivityLayer {
    /// The layer with its default options, and the guard that keeps it collecting.
    /// See [`Builder::build`].
    pub fn new() -> (Self, Guard) {
        Self::builder().build()
    }

    /// Starts choosing options.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(super) fn on(collector: Option<Arc<Collector>>) -> Self {
        Self { collector, is_plain: AtomicBool::new(false), idle: Idle::new() }
    }

    #[inline(always)]
    pub(super) fn collector(&self) -> Option<&Arc<Collector>> {
        self.collector.as_ref().filter(|_| ENABLED)
    }

    #[inline]
    fn idle(&self) -> Option<&Idle> {
        self.collector.is_none().then_some(&self.idle)
    }

    #[inline(never)]
    fn before_entry(
        &self,
        collector: &Collector,
        id: &Id,
        find: impl FnOnce() -> Option<&'static Metadata<'static>>,
    ) {
        let Some(metadata) = find() else { return };
        if !collector.is_bound() {
            // A boxed subscriber, or `reload`, never told us whose layer we are.
            tracing::dispatcher::get_default(|default| {
                let is_ours = match default.downcast_ref::<Self>() {
                    Some(layer) => std::ptr::eq(layer, self),
                    None => default
                        .current_span()
                        .into_inner()
                        .is_some_and(|(current, of)| current == *id && std::ptr::eq(of, metadata)),
                };
                if is_ours {
                    collector.bind(default);
                }
            });
        }
        collector.selection.entered(id, metadata);
        if collector.is_bound()
            && collector.selection.window().is_none()
            && !collector.wants_all_spans
        {
            self.is_plain.store(true, Relaxed);
        }
    }
}

#[inline(never)]
fn end_entry<S: Subscriber + for<'a> LookupSpan<'a>>(
    collector: &Arc<Collector>,
    id: &Id,
    context: Context<'_, S>,
) {
    let end_ns = sys::now_ns();
    if let Some(ended) = entered::exit(collector.layer_key, id)
        && let Some(hub) = hub::running()
    {
        let has_launched = ended.launched_at.is_some();
        let is_drawn = collector.wants_all_spans && collector.selection.may_collect();
        if let Some(path) =
            ended.launched_at.or_else(|| is_drawn.then(|| path_to(collector, id, &context)))
        {
            let collector = Arc::clone(collector);
            hub.inbox.entry(Entry {
                collector,
                path,
                start_ns: ended.start_ns,
                end_ns,
                has_launched,
            });
        }
    }
    if let Some(metadata) = collector.selection.window().and_then(|_| context.metadata(id)) {
        collector.selection.exited(id, metadata);
    }
}

/// The path of a span that has just been left, for the timeline alone.
fn path_to<S: Subscriber + for<'a> LookupSpan<'a>>(
    collector: &Collector,
    id: &Id,
    context: &Context<'_, S>,
) -> Arc<Path> {
    let mut ids = entered::ids(collector.layer_key);
    ids.push(id.clone());
    let lead = ids.first().and_then(|outermost| context.span_scope(outermost));
    let lead = lead.into_iter().flat_map(|scope| scope.from_root()).map(|span| span.name());
    let rest = ids.iter().skip(1).filter_map(|id| Some(context.metadata(id)?.name()));
    Arc::new(Path::unlisted(&lead.chain(rest).collect::<Vec<_>>()))
}

#[inline(never)]
fn close<S: Subscriber + for<'a> LookupSpan<'a>>(
    collector: &Collector,
    id: Id,
    context: Context<'_, S>,
) {
    if let Some(metadata) = collector.selection.window().and_then(|_| context.metadata(&id)) {
        collector.selection.closed(&id, metadata);
    }
    let Some(tally) = collector.tallies.take(&id).filter(|_| !collector.delivery.is_forked())
    else {
        return;
    };
    if tally.is_partial.load(Relaxed) {
        collector.delivery.dropped.fetch_add(1, Relaxed);
    } else if let Some((total, dispatch)) = tally.total().zip(collector.dispatch()) {
        collector.delivery.send_total(&dispatch, id, total);
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ActivityLayer {
    fn on_layer(&mut self, _: &mut S) {
        if self.collector().is_some_and(|collector| collector.selection.is_finished.load(Relaxed)) {
            status::warn(
                "no GPU work is collected: ActivityLayer's guard was dropped. Keep it in a named variable",
            );
        }
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        match self.collector() {
            Some(collector) => collector.bind(dispatch),
            None => self.idle.registered::<Self, S>(dispatch),
        }
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if let Some(collector) = self.collector() {
            collector.heard_of(metadata);
        }
        Interest::always()
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        if !self.is_plain.load(Relaxed)
            && let Some(collector) = self.collector()
        {
            collector.selection.made(id, attributes.metadata());
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let Some(collector) = self.collector() else { return };
        if !self.is_plain.load(Relaxed) {
            self.before_entry(collector, id, move || context.metadata(id));
        }
        entered::enter(collector.layer_key, id, sys::now_ns());
    }

    #[inline]
    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let Some(collector) = self.collector() else { return };
        if !(self.is_plain.load(Relaxed) && entered::exit_quietly(collector.layer_key, id)) {
            end_entry(collector, id, context);
        }
    }

    #[inline]
    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(collector) = self.collector() else { return };
        if !self.is_plain.load(Relaxed) || collector.tallies.may_have(&id) {
            close(collector, id, context);
        }
    }

    free_when_idle!();
}

impl Drop for ActivityLayer {
    fn drop(&mut self) {
        if let Some(collector) = &self.collector {
            collector.has_layer.store(false, Relaxed);
        }
    }
}

impl fmt::Debug for ActivityLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActivityLayer")
            .field("is_idle", &self.collector.is_none())
            .finish_non_exhaustive()
    }
}
