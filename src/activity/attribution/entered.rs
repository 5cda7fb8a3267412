//! The spans entered on each thread, and whom a launch there belongs to.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tracing::span::Id;
use tracing_subscriber::Registry;

use super::adopted::{self, Adopter};
use super::layer_state::{self, LayerState};
use super::scope::{self, Owner, Scope, ScopeBuilder};
use crate::base::os;
use crate::base::sync::ForkSafeMutex;
use crate::record::{SpanPath, Thread};
use crate::spans::{CrossThreadExits, LayerKey, SHORT, ShortStack};

static MOVED_EXITS: ForkSafeMutex<CrossThreadExits> = ForkSafeMutex::new(CrossThreadExits::new());
/// How many were ever posted to [`MOVED_EXITS`], readable without its lock.
static MOVED_EXIT_COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static FAST: FastPath = const {
        FastPath {
            entries: ShortStack::new([const { Cell::new((LayerKey::NONE, 0, 0)) }; SHORT]),
            moved_exits_seen: Cell::new(0),
            just_exited: Cell::new(0),
        }
    };
    static ENTERED: RefCell<Entered> =
        const { RefCell::new(Entered { frames: Vec::new(), thread: None }) };
}

/// All that a span touches if it launches nothing. It needs no borrow and no destructor.
struct FastPath {
    /// The layer, span key and start of the innermost entries, until a launch moves them to `ENTERED`.
    entries: ShortStack<(LayerKey, u64, u64)>,
    moved_exits_seen: Cell<u64>,
    /// The key of the span that this thread left last.
    just_exited: Cell<u64>,
}

/// The thread's outer entries, outermost first.
struct Entered {
    frames: Vec<Frame>,
    thread: Option<Arc<Thread>>,
}

struct Frame {
    layer_key: LayerKey,
    id: Id,
    start_ns: u64,
    state: State,
}

/// What a launch in an entry belongs to.
enum State {
    /// Nothing was launched in it, as with most spans.
    Unscoped,
    Scoped(Arc<Scope>),
    /// It launched under this path, and the spans around it have changed since.
    Outdated(Arc<SpanPath>),
    /// It is left out of the path, as a second entry of one span is. Its launches go to this scope.
    Within(Arc<Scope>),
    /// Not a span: a `Context`, which replaces all frames beneath.
    Carried(Arc<Scope>),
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

/// `None` once the thread's stack is gone.
#[inline]
fn with<R>(body: impl FnOnce(&mut Entered) -> R) -> Option<R> {
    let result = ENTERED.try_with(|entered| {
        let entered = &mut *entered.try_borrow_mut().ok()?;
        FAST.with(|fast| fast.entries.drain(|(layer, key, ns)| entered.push(layer, key, ns)));
        Some(body(entered))
    });
    result.ok()?
}

#[inline(always)]
pub(crate) fn enter(layer_key: LayerKey, id: &Id, start_ns: u64) {
    let key = layer_key.key(id);
    if has_moved_exits() || !FAST.with(|fast| fast.entries.push((layer_key, key, start_ns))) {
        enter_slowly(layer_key, key, start_ns);
    }
}

#[cold]
fn enter_slowly(layer_key: LayerKey, key: u64, start_ns: u64) {
    with(|entered| {
        entered.apply_moved_exits();
        entered.push(layer_key, key, start_ns);
    });
}

/// Whether a span was left on a thread that had not entered it, since this thread last looked.
#[inline(always)]
fn has_moved_exits() -> bool {
    MOVED_EXIT_COUNT.load(Ordering::Acquire) != FAST.with(|fast| fast.moved_exits_seen.get())
}

/// Handles the usual exit, of an innermost span that launched nothing and saw no pause. Returns
/// whether it was one.
#[inline(always)]
pub(crate) fn exit_quickly(layer: &LayerState, id: &Id) -> bool {
    let key = layer.key.key(id);
    FAST.with(|fast| {
        fast.just_exited.set(key);
        fast.entries.pop_if(|(_, top, start_ns)| top == key && layer.pauses.none_since(start_ns))
    })
}

/// `None` if another thread had entered the span. That thread drops the entry when it next looks.
pub(crate) fn exit(layer: &LayerState, id: &Id) -> Option<Ended> {
    let key = layer.key.key(id);
    let remove = |entered: &mut Entered| {
        let innermost = entered.frames.iter().rfind(|frame| frame.layer_key == layer.key);
        let is_out_of_order = innermost.is_some_and(|frame| frame.id != *id);
        Some((entered.remove(key)?, is_out_of_order))
    };
    let Some((frame, is_out_of_order)) = with(remove)? else {
        // Under this lock, the other thread is not taking hold of the span, which may close next.
        let _paths = layer.paths.lock();
        let mut exits = MOVED_EXITS.lock();
        MOVED_EXIT_COUNT.store(exits.post(key), Ordering::Release);
        return None;
    };
    Some(Ended { is_out_of_order, ..frame.end() })
}

/// Drops the entries of a closing span whose guard was forgotten. Taking hold of it would panic.
#[inline(always)]
pub(crate) fn close(layer_key: LayerKey, id: &Id) {
    #[inline(never)]
    fn remove_all(key: u64) {
        while with(|entered| entered.remove(key)).flatten().is_some() {}
    }
    let key = layer_key.key(id);
    if FAST.with(|fast| fast.just_exited.get()) != key {
        remove_all(key);
    }
}

/// Charges this thread's launches to `scope`, until [`exit_context`] is given the result.
pub(crate) fn enter_context(scope: Arc<Scope>) -> u64 {
    let (layer_key, id) = (LayerKey::new(), scope.id.clone());
    let key = layer_key.key(&id);
    let frame = Frame { layer_key, id, start_ns: os::now_ns(), state: State::Carried(scope) };
    with(|entered| entered.frames.push(frame));
    key
}

pub(crate) fn exit_context(key: u64) -> Option<Ended> {
    Some(with(|entered| entered.remove(key))??.end())
}

pub(crate) fn this_thread() -> Arc<Thread> {
    with(|entered| Arc::clone(entered.thread())).unwrap_or_else(describe_this_thread)
}

fn describe_this_thread() -> Arc<Thread> {
    Arc::new(Thread { id: os::thread_id(), name: os::thread_name().into() })
}

/// Whom a launch on this thread would belong to now.
pub(crate) fn current_owner() -> Owner {
    if layer_state::any_is_live() { owner(|_| true).0 } else { Owner::Nobody }
}

/// Whom a launch on this thread belongs to, and the thread. No span is held for a layer for which
/// `is_wanted` is false.
#[inline]
pub(crate) fn owner(is_wanted: impl Fn(&LayerState) -> bool) -> (Owner, Arc<Thread>) {
    let found = with(|entered| {
        let thread = Arc::clone(entered.thread());
        let adopter = adopted::adopter_of(&thread.name);
        entered.apply_moved_exits();
        let owner = match entered.frames.last().and_then(|top| top.state.scope()) {
            Some(scope) if adopter.is_none() => Some(Owner::Span(Arc::clone(scope))),
            _ => entered.find_owner(adopter, is_wanted),
        };
        (owner, thread)
    });
    let (owner, thread) = found.unwrap_or_else(|| (None, describe_this_thread()));
    let outside_spans = || layer_state::of_this_thread().map_or(Owner::Nobody, Owner::NoSpan);
    (owner.unwrap_or_else(outside_spans), thread)
}

impl Frame {
    fn end(mut self) -> Ended {
        let partial = self.state.scope().and_then(|scope| scope.partial_path(self.start_ns));
        self.state.forget_scope();
        let (start_ns, launched_from) = (self.start_ns, self.state.launched_from());
        Ended { start_ns, is_out_of_order: false, launched_from, partial }
    }
}

impl State {
    fn scope(&self) -> Option<&Arc<Scope>> {
        match self {
            Self::Scoped(scope) | Self::Within(scope) | Self::Carried(scope) => Some(scope),
            Self::Unscoped | Self::Outdated(_) => None,
        }
    }

    fn launched_from(&self) -> Option<Arc<SpanPath>> {
        match self {
            Self::Scoped(scope) if scope.has_launched() => Some(Arc::clone(&scope.path)),
            Self::Outdated(path) => Some(Arc::clone(path)),
            _ => None,
        }
    }

    fn forget_scope(&mut self) {
        if let Self::Scoped(scope) = self {
            scope.entered_ns.store(u64::MAX, Ordering::Relaxed);
        }
        if !matches!(self, Self::Carried(_)) {
            *self = self.launched_from().map_or(Self::Unscoped, Self::Outdated);
        }
    }
}

impl Entered {
    fn push(&mut self, layer_key: LayerKey, key: u64, start_ns: u64) {
        self.frames.extend(layer_key.id(key).map(|id| Frame {
            layer_key,
            id,
            start_ns,
            state: State::Unscoped,
        }));
    }

    #[inline]
    fn thread(&mut self) -> &Arc<Thread> {
        self.thread.get_or_insert_with(describe_this_thread)
    }

    #[inline(always)]
    fn apply_moved_exits(&mut self) {
        if has_moved_exits() {
            self.claim_moved_exits();
        }
    }

    #[cold]
    fn claim_moved_exits(&mut self) {
        // The frames are dropped after the lock, as that releases their spans.
        let (mut seen, mut removed) = (FAST.with(|fast| fast.moved_exits_seen.get()), Vec::new());
        let take = |key| self.remove(key).map(|frame| removed.push(frame)).is_some();
        MOVED_EXITS.lock().claim(&mut seen, take);
        FAST.with(|fast| fast.moved_exits_seen.set(seen));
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
        is_wanted: impl Fn(&LayerState) -> bool,
    ) -> Option<Owner> {
        let carried =
            self.frames.iter().rposition(|frame| matches!(frame.state, State::Carried(_)));
        let (first, base, is_adopted) = match (carried, adopter) {
            (Some(at), _) => (at + 1, self.frames[at].state.scope().cloned(), false),
            (None, Some(Adopter::Disputed(layer))) => return Some(Owner::NoSpan(layer)),
            (None, Some(Adopter::One(Owner::Span(scope)))) => (0, Some(scope), true),
            (None, Some(Adopter::One(owner))) if self.frames.is_empty() => return Some(owner),
            (None, _) => (0, None, false),
        };
        let layer = match &base {
            Some(scope) => Arc::clone(&scope.layer),
            None => layer_state::with_key(self.frames.last()?.layer_key)?,
        };
        if !is_wanted(&layer) {
            return Some(Owner::Nobody);
        }
        let frames = &mut self.frames[first..];
        if is_adopted {
            frames.iter_mut().for_each(|frame| frame.state.forget_scope());
        }
        let mut paths = layer.paths.lock();
        if has_moved_exits() {
            // One of these spans may have been left elsewhere just now, and be closing.
            drop(paths);
            self.claim_moved_exits();
            return self.find_owner(adopted::adopter_of(&self.thread.as_ref()?.name), is_wanted);
        }
        let dispatch = layer.events.dispatch();
        let scope =
            match dispatch.as_ref().and_then(|it| Some((it, it.downcast_ref::<Registry>()?))) {
                Some((dispatch, registry)) => {
                    let builder =
                        ScopeBuilder { layer: &layer, dispatch, registry, paths: &mut paths };
                    add_scopes(builder, base, frames)
                }
                None => base,
            };
        drop(paths);
        if is_adopted {
            // Kept here, the scopes would keep the adopter's spans open after it has let go.
            scope.iter().for_each(|scope| scope.mark_launched());
            frames.iter_mut().for_each(|frame| frame.state.forget_scope());
        }
        Some(scope.map_or(Owner::NoSpan(layer), Owner::Span))
    }
}

/// Gives a scope to each of the layer's frames that has none, inside `base`. Returns the innermost.
fn add_scopes(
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
        if let Some(scope) = builder.inside(outer.as_ref(), &frame.id) {
            if matches!(frame.state, State::Outdated(_)) {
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
