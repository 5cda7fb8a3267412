//! The chain of spans that a launch belongs to, which keeps them open until its work is in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

use super::layer_state::LayerState;
use super::paths::PathTable;
use super::span_total::{SpanTotal, Work};
use crate::record::{MAX_DEPTH, SpanPath};

/// Whom a launch belongs to.
pub(crate) enum Owner {
    Span(Arc<Scope>),
    NoSpan(Arc<LayerState>),
    /// No layer collects it.
    Nobody,
}

impl Owner {
    #[inline]
    pub(crate) fn layer(&self) -> Option<&Arc<LayerState>> {
        match self {
            Self::Span(scope) => Some(&scope.layer),
            Self::NoSpan(layer) => Some(layer),
            Self::Nobody => None,
        }
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Arc<Scope>> {
        if let Self::Span(scope) = self { Some(scope) } else { None }
    }
}

/// One span at one place in a path. It holds the span open until it is dropped.
pub(crate) struct Scope {
    pub(crate) layer: Arc<LayerState>,
    pub(crate) parent: Option<Arc<Scope>>,
    pub(crate) path: Arc<SpanPath>,
    pub(crate) total: Arc<SpanTotal>,
    pub(crate) id: Id,
    /// Whether it is inside a chosen occurrence of the capture window; `None` if inside none.
    pub(crate) is_chosen: Option<bool>,
    has_launched: AtomicBool,
    /// The subscriber in which this keeps the span open, unless too many are being kept.
    hold: Option<Dispatch>,
}

impl Scope {
    /// This scope and those around it, innermost first.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub(crate) fn totals(&self) -> impl Iterator<Item = &Arc<SpanTotal>> {
        self.chain().map(|scope| &scope.total)
    }

    /// Notes a launch whose work is missing from the totals of this span and those around it.
    pub(crate) fn count_unanswered(&self) {
        let mut work = Work::default();
        work.unanswered = 1;
        work.move_to(self.totals(), 0);
    }

    /// The span, if an event may name it as its parent.
    pub(crate) fn held_id(&self) -> Option<Id> {
        self.hold.as_ref().map(|_| self.id.clone())
    }

    pub(crate) fn has_launched(&self) -> bool {
        self.has_launched.load(Relaxed)
    }

    #[inline]
    pub(crate) fn mark_launched(&self) {
        for scope in self.chain().take_while(|scope| !scope.has_launched()) {
            scope.has_launched.store(true, Relaxed);
        }
    }
}

/// Drops `scopes`, waking each layer's event thread once rather than for every span.
pub(crate) fn drop_all(mut scopes: Vec<Arc<Scope>>) {
    for group in scopes.chunk_by_mut(|a, b| Arc::ptr_eq(&a.layer, &b.layer)) {
        let layer = Arc::clone(&group[0].layer);
        let holds = group
            .iter_mut()
            .filter_map(Arc::get_mut)
            .filter_map(|it| Some((it.hold.take()?, it.id.clone())));
        layer.events.release(holds);
    }
}

/// Closing a span runs the subscriber, so it is left to the event queue, which also puts it after
/// every event that names the span.
impl Drop for Scope {
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold the total's lock.
        if !self.layer.events.is_forked() {
            self.total.remove_scope();
        }
        if let Some(dispatch) = self.hold.take() {
            self.layer.events.release([(dispatch, self.id.clone())]);
        }
    }
}

/// Makes scopes on a launching thread. It asks only the registry, never a layer.
pub(super) struct ScopeBuilder<'a> {
    pub(crate) layer: &'a Arc<LayerState>,
    pub(crate) dispatch: &'a Dispatch,
    pub(crate) registry: &'a Registry,
    pub(crate) paths: &'a mut PathTable,
}

impl ScopeBuilder<'_> {
    /// The scope of the parents of the span `id`.
    pub(crate) fn parents_of(&mut self, id: &Id) -> Option<Arc<Scope>> {
        let parents = self.registry.span(id)?.parent()?.scope().from_root();
        let layer = self.layer;
        let shown = parents.filter(|span| layer.hears(span.metadata()));
        shown.fold(None, |outer, span| self.inside(outer.as_ref(), &span.id()).or(outer))
    }

    /// `None` if the span adds nothing to the path: it is there already, has closed, or is too deep.
    pub(crate) fn inside(&mut self, parent: Option<&Arc<Scope>>, id: &Id) -> Option<Arc<Scope>> {
        let outer = parent.into_iter().flat_map(|parent| parent.chain());
        if outer.enumerate().any(|(up, scope)| scope.id == *id || up + 1 == MAX_DEPTH) {
            return None;
        }
        let layer = self.layer;
        let metadata = self.registry.span_data(id)?.metadata();
        let hold = layer.events.reserve_hold().then(|| {
            self.registry.clone_span(id);
            self.dispatch.clone()
        });
        let path = self.paths.child(parent.map(|parent| &parent.path), metadata.name());
        let exists = |other: &Id| self.registry.span_data(other).is_some();
        let total = layer.totals.of(id, metadata, &path, exists);
        total.add_scope();
        if hold.is_none() {
            total.is_unheld.store(true, Relaxed);
        }
        let own_choice = layer.selection.choice_of(id, metadata);
        Some(Arc::new(Scope {
            layer: Arc::clone(layer),
            is_chosen: own_choice.max(parent.and_then(|parent| parent.is_chosen)),
            parent: parent.cloned(),
            path,
            total,
            id: id.clone(),
            has_launched: AtomicBool::new(false),
            hold,
        }))
    }
}
