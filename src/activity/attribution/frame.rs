//! One entry of a span on a thread's stack, and what a launch in it belongs to.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::span::Id;

use super::scope::{self, Carried, Scope, ScopeBuilder};
use super::span_total::SpanTotal;
use crate::record::SpanPath;
use crate::spans::LayerKey;

pub(super) struct Frame {
    pub(super) layer_key: LayerKey,
    pub(super) id: Id,
    pub(super) start_ns: u64,
    pub(super) state: State,
}

pub(super) enum State {
    /// Nothing was launched in it, as with most spans.
    Unscoped,
    Scoped(Arc<Scope>),
    /// It launched under this path, and the spans around it have changed since.
    Outdated(Arc<SpanPath>, Arc<SpanTotal>),
    /// It is left out of the path, as a second entry of one span is. Its launches go to this scope.
    Within(Arc<Scope>),
    /// Not a span: a `Context`, which replaces all frames beneath.
    Carried(Carried),
}

/// An entry that ended on the thread where it began.
pub(crate) struct Ended {
    pub(crate) start_ns: u64,
    /// The thread is still in a span that it entered later.
    pub(crate) is_out_of_order: bool,
    /// Its path, if GPU work was launched during it.
    pub(crate) launched_from: Option<Arc<SpanPath>>,
    /// The innermost path around it whose row in the report lacks work.
    pub(crate) partial: Option<Arc<SpanPath>>,
}

impl Frame {
    pub(super) fn end(self, end_ns: u64) -> Ended {
        let start_ns = self.start_ns;
        let partial = self.state.scope().and_then(|scope| scope.partial_path(start_ns));
        let launched_from = match self.state {
            State::Scoped(scope) => scope.end_entry(start_ns..end_ns),
            State::Outdated(path, total) => {
                total.cpu_ns.fetch_add(end_ns.saturating_sub(start_ns), Relaxed);
                Some(path)
            }
            _ => None,
        };
        Ended { start_ns, is_out_of_order: false, launched_from, partial }
    }
}

impl State {
    pub(super) fn scope(&self) -> Option<&Arc<Scope>> {
        match self {
            Self::Scoped(scope) | Self::Within(scope) => Some(scope),
            Self::Carried(carried) => Some(&carried.scope),
            Self::Unscoped | Self::Outdated(..) => None,
        }
    }

    pub(super) fn carried(&self) -> Option<&Carried> {
        if let Self::Carried(carried) = self { Some(carried) } else { None }
    }

    pub(super) fn forget_scope(&mut self) {
        match self {
            Self::Scoped(scope) => {
                scope.entered_ns.store(u64::MAX, Relaxed);
                *self = match scope.has_launched() {
                    true => Self::Outdated(Arc::clone(&scope.path), Arc::clone(&scope.total)),
                    false => Self::Unscoped,
                };
            }
            Self::Within(_) => *self = Self::Unscoped,
            _ => {}
        }
    }
}

/// Gives a scope to each of the layer's frames that has none, inside `base`. Returns the innermost.
pub(super) fn add_scopes(
    mut builder: ScopeBuilder<'_>,
    base: Option<Arc<Scope>>,
    frames: &mut [Frame],
) -> Option<Arc<Scope>> {
    let layer_key = builder.layer.key;
    let is_ours = |frame: &Frame| frame.layer_key == layer_key;
    let known = frames.iter().rposition(|frame| is_ours(frame) && frame.state.scope().is_some());
    let mut outer = known.and_then(|at| frames[at].state.scope().cloned()).or(base);
    for frame in frames.iter_mut().skip(known.map_or(0, |at| at + 1)).filter(|frame| is_ours(frame))
    {
        outer = outer.or_else(|| builder.parents_of(&frame.id));
        if let Some(scope) = builder.inside(outer.as_ref(), &frame.id, Some(frame.start_ns)) {
            if matches!(frame.state, State::Outdated(..)) {
                scope.mark_launched();
            }
            scope::list_as_entered(&scope, frame.start_ns);
            frame.state = State::Scoped(Arc::clone(&scope));
            outer = Some(scope);
        } else if let Some(outer) = &outer {
            frame.state = State::Within(Arc::clone(outer));
        }
    }
    outer
}
