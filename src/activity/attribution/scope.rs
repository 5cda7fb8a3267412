//! The chain of spans that a launch belongs to, which keeps them open until its work is in.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

use super::layer_state::LayerState;
use super::paths::PathTable;
use super::span_total::{SpanTotal, Work};
use crate::base::sync::ForkSafeMutex;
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

    #[inline]
    pub(crate) fn path(&self) -> Option<&Arc<SpanPath>> {
        self.scope().map(|scope| &scope.path)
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
    /// When its thread entered the span, or `u64::MAX` if that is not in it.
    pub(super) entered_ns: AtomicU64,
    /// The subscriber in which this keeps the span open, unless too many are being kept.
    hold: Option<Dispatch>,
    without_holds: OnceLock<Arc<Scope>>,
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
        self.mark_partial();
    }

    /// Notes that this span, and those around it, have or may have work that was not collected.
    pub(crate) fn mark_partial(&self) {
        self.layer.totals.mark_totals_partial(self.totals());
    }

    /// The innermost path around this scope whose row in the report lacks work, given that the
    /// scope has been taking launches since `since_ns`.
    pub(crate) fn partial_path(&self, since_ns: u64) -> Option<Arc<SpanPath>> {
        if !self.layer.pauses.none_since(since_ns) {
            self.mark_partial();
            if self.has_launched() {
                return Some(Arc::clone(&self.path));
            }
        }
        self.layer.totals.has_partial().then(|| self.total.partial_path())?
    }

    /// A copy of the chain that keeps no span open.
    pub(crate) fn without_holds(&self) -> Arc<Self> {
        let copy = || {
            self.total.add_scope();
            Arc::new(Self {
                layer: Arc::clone(&self.layer),
                parent: self.parent.as_deref().map(Self::without_holds),
                path: Arc::clone(&self.path),
                total: Arc::clone(&self.total),
                id: self.id.clone(),
                has_launched: AtomicBool::new(true),
                entered_ns: AtomicU64::new(u64::MAX),
                hold: None,
                without_holds: OnceLock::new(),
                ..*self
            })
        };
        Arc::clone(self.without_holds.get_or_init(copy))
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
            scope.total.has_launched.store(true, Relaxed);
        }
    }
}

/// Drops `scopes`, waking each layer's event thread once rather than for every span.
pub(crate) fn drop_all(scopes: Vec<Arc<Scope>>) {
    let mut scopes: Vec<Scope> = scopes.into_iter().filter_map(Arc::into_inner).collect();
    for group in scopes.chunk_by_mut(|a, b| a.layer.key == b.layer.key) {
        let layer = Arc::clone(&group[0].layer);
        layer
            .events
            .release(group.iter_mut().filter_map(|it| Some((it.hold.take()?, it.id.clone()))));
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

/// The scopes of span entries, so that a report can mark those that are open across a pause.
static ENTERED: ForkSafeMutex<Vec<Weak<Scope>>> = ForkSafeMutex::new(Vec::new());

pub(super) fn list_as_entered(scope: &Arc<Scope>, start_ns: u64) {
    scope.entered_ns.store(start_ns, Relaxed);
    let mut entered = ENTERED.lock();
    if entered.len() == entered.capacity() {
        entered.retain(|scope| scope.strong_count() > 0);
        let len = entered.len();
        entered.reserve(len.max(64));
    }
    entered.push(Arc::downgrade(scope));
}

/// The paths whose rows lack work, going by the layer's spans that threads are in now.
pub(crate) fn partial_paths(layer: &LayerState) -> Vec<Arc<SpanPath>> {
    let scopes: Vec<_> = ENTERED.lock().iter().filter_map(Weak::upgrade).collect();
    let scopes = scopes.iter().filter(|it| it.layer.key == layer.key && it.has_launched());
    scopes.filter_map(|scope| scope.partial_path(scope.entered_ns.load(Relaxed))).collect()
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

    /// `None` if the span adds nothing to the path: it is there already, has closed, or is too deep or verbose.
    pub(crate) fn inside(&mut self, parent: Option<&Arc<Scope>>, id: &Id) -> Option<Arc<Scope>> {
        let outer = parent.into_iter().flat_map(|parent| parent.chain());
        if outer.enumerate().any(|(up, scope)| scope.id == *id || up + 1 == MAX_DEPTH) {
            return None;
        }
        let layer = self.layer;
        let metadata = self.registry.span_data(id)?.metadata();
        if !layer.selection.takes(metadata) {
            return None;
        }
        let hold = layer.events.reserve_hold().then(|| {
            self.registry.clone_span(id);
            self.dispatch.clone()
        });
        let path = self.paths.child(parent.map(|parent| &parent.path), metadata.name());
        let exists = |other: &Id| self.registry.span_data(other).is_some();
        let own_choice = layer.selection.choice_of(id, metadata);
        let has_chosen_entries = own_choice.is_some() && layer.selection.counts_entries;
        let place = (&path, parent.map(|parent| &parent.total));
        let total = layer.totals.of(id, metadata, place, has_chosen_entries, exists);
        total.add_scope();
        if hold.is_none() {
            total.is_unheld.store(true, Relaxed);
        }
        Some(Arc::new(Scope {
            layer: Arc::clone(layer),
            is_chosen: own_choice.max(parent.and_then(|parent| parent.is_chosen)),
            parent: parent.cloned(),
            path,
            total,
            id: id.clone(),
            has_launched: AtomicBool::new(false),
            entered_ns: AtomicU64::new(u64::MAX),
            hold,
            without_holds: OnceLock::new(),
        }))
    }
}
