//! The spans entered on each thread, and whom a launch there belongs to.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tracing::span::Id;
use tracing_subscriber::Registry;

use super::adoption::{self, Adopter};
use super::collector::Collector;
use super::hub;
use super::path::Path;
use super::scope::{Builder, Scope};
use crate::base::sync::ForkSafeMutex;
use crate::spans::{CrossThreadExits, LayerKey, SHORT, ShortStack};

static STRAYS: ForkSafeMutex<CrossThreadExits> = ForkSafeMutex::new(CrossThreadExits::new());
/// How many have been posted, readable without the lock.
static STRAY_COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The layer_key, key and start of the innermost entries, until a launch moves them to `ENTERED`.
    static QUIET: ShortStack<(LayerKey, u64, u64)> =
        const { ShortStack::new([const { Cell::new((LayerKey::NONE, 0, 0)) }; SHORT]) };
    static STRAY_CURSOR: Cell<u64> = const { Cell::new(0) };
    static ENTERED: RefCell<Entered> = const { RefCell::new(Entered { frames: Vec::new() }) };
}

struct Entered {
    frames: Vec<Frame>,
}

struct Frame {
    layer_key: LayerKey,
    id: Id,
    start_ns: u64,
    state: State,
}

enum State {
    /// Nothing has asked for its scope, as with most spans.
    Quiet,
    Scoped(Arc<Scope>),
    /// It launched under this path, and the spans around it have changed since.
    Moved(Arc<Path>),
    /// It adds nothing to this scope.
    Within(Arc<Scope>),
    /// Not a span: a [`Context`](super::Context) stands in for everything beneath.
    Carried(Arc<Scope>),
}

/// An entry that ended on the thread where it began.
pub(super) struct Ended {
    pub(super) start_ns: u64,
    /// Its path, if GPU work was launched during it.
    pub(super) launched_at: Option<Arc<Path>>,
}

/// Whom a launch belongs to.
pub(super) enum Owner {
    Span(Arc<Scope>),
    NoSpan(Arc<Collector>),
    /// Nobody wants it, so its record is let go.
    Nobody,
}

impl Owner {
    #[inline]
    pub(super) fn collector(&self) -> Option<&Arc<Collector>> {
        match self {
            Self::Span(scope) => Some(&scope.collector),
            Self::NoSpan(collector) => Some(collector),
            Self::Nobody => None,
        }
    }

    #[inline]
    pub(super) fn scope(&self) -> Option<&Arc<Scope>> {
        if let Self::Span(scope) = self { Some(scope) } else { None }
    }
}

#[inline]
fn with<R>(body: impl FnOnce(&mut Entered) -> R) -> Option<R> {
    let result = ENTERED.try_with(|entered| {
        let entered = &mut *entered.try_borrow_mut().ok()?;
        QUIET.with(|quiet| {
            quiet.drain(|(layer_key, key, start_ns)| entered.push(layer_key, key, start_ns))
        });
        Some(body(entered))
    });
    result.ok()?
}

#[inline(always)]
pub(super) fn enter(layer_key: LayerKey, id: &Id, start_ns: u64) {
    let key = layer_key.key(id);
    if has_new_strays() || !QUIET.with(|quiet| quiet.push((layer_key, key, start_ns))) {
        enter_slowly(layer_key, key, start_ns);
    }
}

#[cold]
fn enter_slowly(layer_key: LayerKey, key: u64, start_ns: u64) {
    with(|entered| {
        entered.drop_strays();
        entered.push(layer_key, key, start_ns);
    });
}

#[inline(always)]
fn has_new_strays() -> bool {
    STRAY_COUNT.load(Ordering::Acquire) != STRAY_CURSOR.get()
}

/// Handles the usual exit, of an innermost span that launched nothing. Returns whether it was one.
#[inline(always)]
pub(super) fn exit_quietly(layer_key: LayerKey, id: &Id) -> bool {
    QUIET.with(|quiet| quiet.pop_if(|(_, top, _)| top == layer_key.key(id)))
}

pub(super) fn exit(layer_key: LayerKey, id: &Id) -> Option<Ended> {
    let key = layer_key.key(id);
    let Some(frame) = with(|entered| entered.remove(key))? else {
        let mut strays = STRAYS.lock();
        STRAY_COUNT.store(strays.post(key), Ordering::Release);
        return None;
    };
    Some(Ended { start_ns: frame.start_ns, launched_at: frame.state.launched_at() })
}

/// The spans of one subscriber that are entered here, outermost first.
pub(super) fn ids(layer_key: LayerKey) -> Vec<Id> {
    let of_layer = |entered: &mut Entered| {
        entered
            .frames
            .iter()
            .filter(|frame| frame.layer_key == layer_key)
            .map(|frame| frame.id.clone())
            .collect()
    };
    with(of_layer).unwrap_or_default()
}

/// Puts `scope` in force on this thread, until [`put_down`] is given the result.
pub(super) fn carry(scope: Arc<Scope>) -> u64 {
    let (layer_key, id) = (LayerKey::new(), scope.id.clone());
    let key = layer_key.key(&id);
    let frame = Frame { layer_key, id, start_ns: 0, state: State::Carried(scope) };
    with(|entered| entered.frames.push(frame));
    key
}

pub(super) fn put_down(key: u64) {
    drop(with(|entered| entered.remove(key)));
}

/// Whom a launch on this thread belongs to now. Scopes are made only if `is_worth_it` says so.
#[inline]
pub(super) fn owner(thread_name: &str, is_worth_it: impl Fn(&Collector) -> bool) -> Owner {
    let adopter = adoption::adopter_of(thread_name);
    let found = with(|entered| {
        entered.drop_strays();
        match entered.frames.last().and_then(|top| top.state.scope()) {
            Some(scope) if adopter.is_none() => Some(Owner::Span(Arc::clone(scope))),
            _ => entered.find_owner(adopter, is_worth_it),
        }
    });
    found
        .flatten()
        .unwrap_or_else(|| hub::collector_of_thread().map_or(Owner::Nobody, Owner::NoSpan))
}

impl State {
    fn scope(&self) -> Option<&Arc<Scope>> {
        match self {
            Self::Scoped(scope) | Self::Within(scope) | Self::Carried(scope) => Some(scope),
            Self::Quiet | Self::Moved(_) => None,
        }
    }

    fn launched_at(&self) -> Option<Arc<Path>> {
        match self {
            Self::Scoped(scope) if scope.has_launched() => Some(Arc::clone(&scope.path)),
            Self::Moved(path) => Some(Arc::clone(path)),
            _ => None,
        }
    }

    fn forget_scope(&mut self) {
        if !matches!(self, Self::Carried(_)) {
            *self = self.launched_at().map_or(Self::Quiet, Self::Moved);
        }
    }
}

impl Entered {
    fn push(&mut self, layer_key: LayerKey, key: u64, start_ns: u64) {
        self.frames.extend(layer_key.id(key).map(|id| Frame {
            layer_key,
            id,
            start_ns,
            state: State::Quiet,
        }));
    }

    #[inline(always)]
    fn drop_strays(&mut self) {
        if has_new_strays() {
            self.claim_strays();
        }
    }

    #[cold]
    fn claim_strays(&mut self) {
        let (mut cursor, mut removed) = (STRAY_CURSOR.get(), Vec::new());
        STRAYS
            .lock()
            .claim(&mut cursor, |key| self.remove(key).map(|frame| removed.push(frame)).is_some());
        STRAY_CURSOR.set(cursor);
    }

    fn remove(&mut self, key: u64) -> Option<Frame> {
        let position =
            self.frames.iter().rposition(|frame| frame.layer_key.key(&frame.id) == key)?;
        self.frames[position + 1..].iter_mut().for_each(|above| above.state.forget_scope());
        Some(self.frames.remove(position))
    }

    #[inline(never)]
    fn find_owner(
        &mut self,
        adopter: Option<Adopter>,
        is_worth_it: impl Fn(&Collector) -> bool,
    ) -> Option<Owner> {
        let carried =
            self.frames.iter().rposition(|frame| matches!(frame.state, State::Carried(_)));
        let (first, base, is_adopted) = match (carried, adopter) {
            (Some(at), _) => (at + 1, self.frames[at].state.scope().cloned(), false),
            (None, Some(Adopter::Disputed(collector))) => return Some(Owner::NoSpan(collector)),
            (None, Some(Adopter::One(Owner::Span(scope)))) => (0, Some(scope), true),
            (None, Some(Adopter::One(owner))) if self.frames.is_empty() => return Some(owner),
            (None, _) => (0, None, false),
        };
        let collector = match &base {
            Some(scope) => Arc::clone(&scope.collector),
            None => hub::collector_with(self.frames.last()?.layer_key)?,
        };
        if !is_worth_it(&collector) {
            return Some(Owner::Nobody);
        }
        let frames = &mut self.frames[first..];
        if is_adopted {
            frames.iter_mut().for_each(|frame| frame.state.forget_scope());
        }
        let scope = extend(&collector, base, frames);
        if is_adopted {
            // Kept here, the scopes would keep the adopter's spans open after it has let go.
            scope.iter().for_each(|scope| scope.note_launch());
            frames.iter_mut().for_each(|frame| frame.state.forget_scope());
        }
        Some(scope.map_or(Owner::NoSpan(collector), Owner::Span))
    }
}

/// Gives a scope to each of the collector's frames that has none, and returns the innermost.
fn extend(
    collector: &Arc<Collector>,
    base: Option<Arc<Scope>>,
    frames: &mut [Frame],
) -> Option<Arc<Scope>> {
    let is_ours = |frame: &Frame| frame.layer_key == collector.layer_key;
    let known = frames.iter().rposition(|frame| is_ours(frame) && frame.state.scope().is_some());
    let mut outer = known.and_then(|at| frames[at].state.scope().cloned()).or(base);
    let dispatch = collector.dispatch();
    let Some((dispatch, registry)) =
        dispatch.as_ref().and_then(|d| Some((d, d.downcast_ref::<Registry>()?)))
    else {
        return outer;
    };
    let builder = Builder { collector, dispatch, registry };
    for frame in frames.iter_mut().skip(known.map_or(0, |at| at + 1)).filter(|frame| is_ours(frame))
    {
        outer = outer.or_else(|| builder.parents_of(&frame.id));
        if let Some(scope) = builder.inside(outer.as_ref(), &frame.id) {
            if matches!(frame.state, State::Moved(_)) {
                scope.note_launch();
            }
            frame.state = State::Scoped(Arc::clone(&scope));
            outer = Some(scope);
        } else if let Some(outer) = &outer {
            frame.state = State::Within(Arc::clone(outer));
        }
    }
    outer
}
