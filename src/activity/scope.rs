//! The chain of spans that a launch belongs to, which keeps them open until its work is in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

use super::collector::Collector;
use super::path::{MAX_DEPTH, Path};
use super::tally::{Tally, Work};
use crate::sys;

/// One span at one place in a path.
pub(super) struct Scope {
    pub(super) collector: Arc<Collector>,
    pub(super) parent: Option<Arc<Scope>>,
    pub(super) path: Arc<Path>,
    pub(super) tally: Arc<Tally>,
    pub(super) id: Id,
    /// Whether it is inside a chosen occurrence of the capture window; `None` if inside none.
    pub(super) is_chosen: Option<bool>,
    has_launched: AtomicBool,
    /// The subscriber in which this keeps the span open, unless too many are being kept.
    hold: Option<Dispatch>,
}

impl Scope {
    /// This scope and those around it, innermost first.
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub(super) fn tallies(&self) -> impl Iterator<Item = &Arc<Tally>> {
        self.chain().map(|scope| &scope.tally)
    }

    /// Notes a launch whose work is missing from the totals of this span and those around it.
    pub(super) fn count_unanswered(&self) {
        let mut work = Work::default();
        work.sums.unanswered = 1;
        work.move_to(self.tallies(), 0);
    }

    /// The span, if an event may name it as its parent.
    pub(super) fn held_id(&self) -> Option<Id> {
        self.hold.as_ref().map(|_| self.id.clone())
    }

    pub(super) fn has_launched(&self) -> bool {
        self.has_launched.load(Relaxed)
    }

    #[inline]
    pub(super) fn note_launch(&self) {
        for scope in self.chain().take_while(|scope| !scope.has_launched()) {
            scope.has_launched.store(true, Relaxed);
        }
    }
}

/// Drops `scopes`, waking each delivery thread once rather than for every span.
pub(super) fn drop_all(mut scopes: Vec<Arc<Scope>>) {
    for group in scopes.chunk_by_mut(|a, b| Arc::ptr_eq(&a.collector, &b.collector)) {
        let collector = Arc::clone(&group[0].collector);
        let holds = group
            .iter_mut()
            .filter_map(Arc::get_mut)
            .filter_map(|it| Some((it.hold.take()?, it.id.clone())));
        collector.delivery.release(holds);
    }
}

/// Closing a span runs users' code, which is for the delivery thread alone. Its queue also puts
/// the release after every event that names the span.
impl Drop for Scope {
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold the tally's lock.
        if !self.collector.delivery.is_forked() {
            self.tally.remove_scope();
        }
        if let Some(dispatch) = self.hold.take() {
            self.collector.delivery.release([(dispatch, self.id.clone())]);
        }
    }
}

/// Makes scopes on a launching thread. It asks only the registry, never a layer.
pub(super) struct Builder<'a> {
    pub(super) collector: &'a Arc<Collector>,
    pub(super) dispatch: &'a Dispatch,
    pub(super) registry: &'a Registry,
}

impl Builder<'_> {
    /// The scope of the parents of the span `id`.
    pub(super) fn parents_of(&self, id: &Id) -> Option<Arc<Scope>> {
        let parents = self.registry.span(id)?.parent()?.scope().from_root();
        let shown = parents.filter(|span| self.collector.hears(span.metadata()));
        shown.fold(None, |outer, span| self.inside(outer.as_ref(), &span.id()).or(outer))
    }

    /// `None` if the span adds nothing to the path: it is there already, has closed, or is too deep.
    pub(super) fn inside(&self, parent: Option<&Arc<Scope>>, id: &Id) -> Option<Arc<Scope>> {
        let outer = parent.into_iter().flat_map(|parent| parent.chain());
        if outer.enumerate().any(|(up, scope)| scope.id == *id || up + 1 == MAX_DEPTH) {
            return None;
        }
        let collector = self.collector;
        let metadata = self.registry.span_data(id)?.metadata();
        let hold = if collector.delivery.reserve_hold() {
            // It panics on a span that is closing, which only a forgotten guard can lead us to.
            if sys::contain(|| self.registry.clone_span(id)).is_none() {
                collector.delivery.cancel_hold();
                return None;
            }
            Some(self.dispatch.clone())
        } else {
            None
        };
        let path = collector.paths.lock().child(parent.map(|parent| &parent.path), metadata.name());
        let exists = |other: &Id| self.registry.span_data(other).is_some();
        let tally = collector.tallies.of(id, metadata, &path, exists);
        tally.add_scope();
        if hold.is_none() {
            tally.is_partial.store(true, Relaxed);
        }
        let own_choice = collector.selection.choice_of(id, metadata);
        Some(Arc::new(Scope {
            collector: Arc::clone(collector),
            is_chosen: own_choice.max(parent.and_then(|parent| parent.is_chosen)),
            parent: parent.cloned(),
            path,
            tally,
            id: id.clone(),
            has_launched: AtomicBool::new(false),
            hold,
        }))
    }
}
