//! The spans entered on each thread, and whom a launch there belongs to.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tracing::Metadata;
use tracing::span::{Attributes, Id};
use tracing_subscriber::Registry;

use super::adopted::{self, Adopter};
use super::fast_path::{self, FAST, FastPath, Outer};
use super::frame::{self, Ended, Frame, State};
use super::history::Step;
use super::layer_state::{self, LayerState};
use super::scope::{Carried, Owner, Scope, ScopeBuilder};
use super::step_sender::StepSender;
use crate::base::os;
use crate::base::sync::ForkSafeMutex;
use crate::record::{MAX_DEPTH, SpanPath, Thread};
use crate::spans::{CrossThreadExits, LayerKey};

static MOVED_EXITS: ForkSafeMutex<CrossThreadExits> = ForkSafeMutex::new(CrossThreadExits::new());
/// How many were ever posted to [`MOVED_EXITS`], readable without its lock.
static MOVED_EXIT_COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static ENTERED: RefCell<Entered> =
        const { RefCell::new(Entered { frames: Vec::new(), thread: None, steps: StepSender::new(), chooser: None }) };
}

/// The thread's outer entries, outermost first.
struct Entered {
    frames: Vec<Frame>,
    thread: Option<Arc<Thread>>,
    steps: StepSender,
    chooser: Option<Chooser>,
}

/// Tells whose a call is, given whether it is a copy.
pub(crate) type Chooser = Rc<dyn Fn(bool) -> Option<Carried>>;

/// Who makes a call into HIP.
pub(crate) struct Caller {
    pub(crate) owner: Owner,
    /// The ids of the calling thread, and of the one whose work it is.
    pub(crate) thread: u64,
    pub(crate) for_thread: u64,
    pub(crate) is_fused: bool,
}

/// `None` once the thread's stack is gone.
#[inline]
fn with<R>(body: impl FnOnce(&mut Entered, &FastPath) -> R) -> Option<R> {
    let result = ENTERED.try_with(|entered| {
        let entered = &mut *entered.try_borrow_mut().ok()?;
        FAST.with(|fast| {
            let first = entered.frames.len();
            fast.take_open(|key, ns| entered.push(fast.layer.get(), key, ns));
            entered.frames[first..].reverse();
            let result = body(entered, fast);
            fast.set_has_frames(!entered.frames.is_empty());
            let scope = entered.innermost_scope(fast).map(|it| Arc::as_ptr(it).addr());
            fast.innermost_scope.set(scope.and_then(NonZeroUsize::new));
            Some(result)
        })
    });
    result.ok()?
}

/// Remembers a span that this thread has made. If it `is_watched`, it is never entered quickly.
#[inline(always)]
pub(crate) fn made(layer_key: LayerKey, id: &Id, span: &Attributes<'_>, is_watched: bool) {
    fast_path::note_made(layer_key.key(id), span, is_watched);
}

/// Handles the usual entry, of a span that this thread has made lately. Returns whether it was one.
#[inline(always)]
pub(crate) fn enter_quickly(layer_key: LayerKey, id: &Id, ns: u64) -> bool {
    let key = layer_key.key(id);
    let span = fast_path::recall(key).filter(|_| may_log(layer_key, 1));
    span.inspect(|span| fast_path::push(key, span, ns)).is_some()
}

/// Whether the log is up to date, follows this layer, and has room for `steps`.
#[inline(always)]
fn may_log(layer_key: LayerKey, steps: usize) -> bool {
    !has_moved_exits()
        && FAST.with(|fast| fast.layer.get()) == layer_key
        && fast_path::has_room_for(steps)
}

/// `lineage` is the span and then its parents.
pub(crate) fn enter(
    layer: &LayerState,
    id: &Id,
    ns: u64,
    mut lineage: impl Iterator<Item = (Id, &'static Metadata<'static>)>,
) {
    let key = layer.key.key(id);
    let span = lineage.next().map(|(_, span)| span);
    let parents = if fast_path::is_in_span() { 0 } else { MAX_DEPTH };
    if !fast_path::has_room_for(parents + 1) {
        with(|entered, fast| entered.steps.make_room(fast, layer, &entered.frames, ns));
    }
    if let Some(span) = span.filter(|_| may_log(layer.key, parents + 1)) {
        for (id, span) in lineage.take(parents) {
            fast_path::log(Step::Parent { key: layer.key.key(&id), span });
        }
        return fast_path::push(key, span, ns);
    }
    with(|entered, fast| {
        entered.apply_moved_exits(fast);
        entered.push(layer.key, key, ns);
        entered.steps.restart(fast, layer, &entered.frames, ns);
    });
}

/// For the thread's innermost entry. Only those that are not frames yet can end quickly.
pub(crate) fn prevent_quick_exit() {
    with(|_, _| ());
}

/// For the span that this thread has just left.
pub(crate) fn prevent_quick_close() {
    FAST.with(|fast| fast.just_exited.set(0));
}

/// Whether a span was left on a thread that had not entered it, since this thread last looked.
#[inline(always)]
fn has_moved_exits() -> bool {
    MOVED_EXIT_COUNT.load(Ordering::Acquire) != FAST.with(|fast| fast.moved_exits_seen.get())
}

/// Handles the usual exit, of an innermost span that launched nothing and saw no pause. Returns
/// whether it was one.
#[inline(always)]
pub(crate) fn exit_quickly(layer: &LayerState, layer_key: LayerKey, id: &Id, ns: u64) -> bool {
    let key = layer_key.key(id);
    FAST.with(|fast| fast.just_exited.set(key));
    fast_path::pop_if(key, ns, |start_ns| layer.pauses.none_since(start_ns)).is_some()
}

/// As [`exit_quickly`] for a span that saw a pause, if it can be marked for that without a lock.
///
/// Its work counts in the spans that the thread is in, which are marked as they are left. Only a
/// path's outermost span brings its parents in, and must mark them too.
#[inline]
pub(crate) fn exit_quickly_after_pause(
    layer: &LayerState,
    id: &Id,
    ns: u64,
    has_parent: impl FnOnce() -> bool,
) -> bool {
    let needs_parents = || !is_surely_inside_path(layer) && has_parent();
    let mark = |_| layer.totals.mark_partial_quickly(id, needs_parents);
    fast_path::pop_if(layer.key.key(id), ns, mark).is_some()
}

/// Whether the innermost entry was made inside a span that is a part of the layer's paths.
#[inline]
fn is_surely_inside_path(layer: &LayerState) -> bool {
    let is_ours = |frame: &Frame| frame.layer_key == layer.key;
    let is_in_our_frame = |entered: &RefCell<Entered>| {
        entered.try_borrow().is_ok_and(|entered| entered.frames.last().is_some_and(is_ours))
    };
    fast_path::outer().is_some_and(|outer| match outer {
        Outer::Entry(span) => layer.selection.takes(span),
        Outer::Frames => {
            layer.selection.takes_every_level() && ENTERED.try_with(is_in_our_frame) == Ok(true)
        }
    })
}

/// `None` if another thread had entered the span. That thread drops the entry when it next looks.
pub(crate) fn exit(layer: &LayerState, id: &Id, ns: u64) -> Option<Ended> {
    let key = layer.key.key(id);
    if let Some(start_ns) = fast_path::pop_if(key, ns, |_| true) {
        return Some(Ended {
            start_ns,
            is_out_of_order: false,
            launched_from: None,
            partial: None,
        });
    }
    let remove = |entered: &mut Entered, fast: &FastPath| {
        if !fast_path::has_room_for(1) {
            entered.steps.make_room(fast, layer, &entered.frames, ns);
        }
        let innermost = entered.frames.iter().rfind(|frame| frame.layer_key == layer.key);
        let is_out_of_order = innermost.is_some_and(|frame| frame.id != *id);
        let frame = entered.remove(key)?;
        let has_launched = match &frame.state {
            State::Scoped(scope) => scope.has_launched(),
            state => matches!(state, State::Outdated(..)),
        };
        fast_path::log(Step::Exit { key, ns, has_launched });
        if is_out_of_order {
            entered.steps.restart(fast, layer, &entered.frames, ns);
        }
        Some((frame, is_out_of_order))
    };
    let Some((frame, is_out_of_order)) = with(remove)? else {
        // Under this lock, the other thread is not taking hold of the span, which may close next.
        let _paths = layer.paths.lock();
        let mut exits = MOVED_EXITS.lock();
        MOVED_EXIT_COUNT.store(exits.post(key), Ordering::Release);
        return None;
    };
    Some(Ended { is_out_of_order, ..frame.end(ns) })
}

/// If so, a span that closes has no entry left here.
#[inline(always)]
pub(crate) fn was_just_exited(layer_key: LayerKey, id: &Id) -> bool {
    FAST.with(|fast| fast.just_exited.get()) == layer_key.key(id)
}

/// Drops the entries of a closing span whose guard was forgotten. Taking hold of it would panic.
pub(crate) fn close(layer_key: LayerKey, id: &Id) {
    let remove =
        |entered: &mut Entered, fast: &FastPath| entered.remove_unlogged(fast, layer_key.key(id));
    while !was_just_exited(layer_key, id) && with(remove).flatten().is_some() {}
}

/// Charges this thread's launches to the carried spans, until [`exit_context`] is given the result.
pub(crate) fn enter_context(carried: Carried) -> u64 {
    let (layer_key, id, start_ns) = (LayerKey::new(), carried.scope.id.clone(), os::now_ns());
    let (key, layer) = (layer_key.key(&id), Arc::clone(&carried.scope.layer));
    let frame = Frame { layer_key, id, start_ns, state: State::Carried(carried) };
    with(|entered, fast| {
        entered.frames.push(frame);
        entered.steps.restart(fast, &layer, &entered.frames, start_ns);
    });
    key
}

/// Returns the layer and the innermost path whose row lacks work, if one does.
pub(crate) fn exit_context(key: u64) -> Option<(LayerKey, Arc<SpanPath>)> {
    let frame = with(|entered, fast| {
        let frame = entered.remove(key)?;
        entered.steps.restart(fast, &frame.state.scope()?.layer, &entered.frames, os::now_ns());
        Some(frame)
    })??;
    let scope = frame.state.scope()?;
    Some((scope.layer.key, scope.partial_path(frame.start_ns)?))
}

pub(crate) fn this_thread() -> Arc<Thread> {
    with(|entered, _| Arc::clone(entered.thread())).unwrap_or_else(describe_this_thread)
}

fn describe_this_thread() -> Arc<Thread> {
    Arc::new(Thread { id: os::thread_id(), name: os::thread_name().into() })
}

/// Who would make a launch on this thread now, for another thread to make it instead.
pub(crate) fn caller_to_carry() -> Option<Caller> {
    let caller = layer_state::any_is_live().then(|| own_caller(|_| true))?;
    caller.owner.scope().into_iter().for_each(|scope| scope.mark_carried());
    Some(caller)
}

/// The spans that this thread has entered at or after `ns`, and is still in.
pub(crate) fn path_since(ns: u64) -> Option<Arc<SpanPath>> {
    let Caller { owner, .. } = caller(false, |_| true);
    let scope = owner.scope()?;
    let inside = scope.chain().take_while(|it| (ns..u64::MAX).contains(&it.start_ns));
    let names: Vec<_> = inside.map(|scope| scope.total.metadata.name()).collect();
    let mut paths = scope.layer.paths.lock();
    let names = names.into_iter().rev();
    names.fold(None, |outer, name| Some(Arc::clone(&paths.child(outer.as_ref(), name).path)))
}

pub(crate) fn set_chooser(chooser: Chooser) {
    with(|entered, fast| {
        entered.chooser = Some(chooser);
        fast.has_chooser.set(true);
    });
}

/// Who makes a call into HIP on this thread. No span is held for a layer for which `is_wanted` is false.
#[inline(always)]
pub(crate) fn caller(is_copy: bool, is_wanted: impl Fn(&LayerState) -> bool) -> Caller {
    unchanged_caller().unwrap_or_else(|| find_caller(is_copy, is_wanted))
}

/// The address of the scope that a call would get now, in the usual case: the thread has called HIP
/// in its innermost span, and has entered none since.
#[inline(always)]
pub(crate) fn unchanged_scope() -> Option<NonZeroUsize> {
    // An open entry is in the log or in the frames, so with an empty log the frames are all of them.
    let scope = FAST.with(|fast| fast.innermost_scope.get().filter(|_| fast.has_no_steps()));
    scope.filter(|_| !(has_moved_exits() | adopted::is_any_adopted()))
}

#[inline(always)]
fn unchanged_caller() -> Option<Caller> {
    unchanged_scope()?;
    let find = |entered: &RefCell<Entered>| {
        let Entered { frames, thread, .. } = &*entered.try_borrow().ok()?;
        Some((thread.as_ref()?.id, Arc::clone(frames.last()?.state.scope()?)))
    };
    let (thread, scope) = ENTERED.try_with(find).ok()??;
    Some(Caller { owner: Owner::Span(scope), for_thread: thread, thread, is_fused: false })
}

#[inline(never)]
fn find_caller(is_copy: bool, is_wanted: impl Fn(&LayerState) -> bool) -> Caller {
    let has_chooser = FAST.with(|fast| fast.has_chooser.get());
    let chosen = has_chooser.then(|| chosen_caller(is_copy)).flatten();
    chosen.unwrap_or_else(|| own_caller(is_wanted))
}

fn chosen_caller(is_copy: bool) -> Option<Caller> {
    let (chooser, thread) = with(|it, _| (it.chooser.clone(), it.thread().id))?;
    let Carried { scope, for_thread, is_fused } = crate::sys::contain(|| chooser?(is_copy))??;
    Some(Caller { owner: Owner::Span(scope), thread, for_thread, is_fused })
}

#[inline]
fn own_caller(is_wanted: impl Fn(&LayerState) -> bool) -> Caller {
    let found = with(|entered, fast| {
        let (adopter, thread) = (adopted::adopter_of(&entered.thread().name), entered.thread().id);
        entered.apply_moved_exits(fast);
        let top = entered.frames.last().map(|top| &top.state);
        let (for_thread, is_fused) = match (top.and_then(State::carried), &adopter) {
            (Some(carried), _) => (carried.for_thread, carried.is_fused),
            (None, Some(Adopter::One(_, for_thread))) => (*for_thread, false),
            _ => (thread, false),
        };
        let owner = match top.and_then(State::scope) {
            Some(scope) if adopter.is_none() => Some(Owner::Span(Arc::clone(scope))),
            _ => entered.find_owner(fast, adopter, &is_wanted),
        };
        if let Some(layer) = owner.as_ref().and_then(Owner::layer).filter(|it| is_wanted(it)) {
            entered.send_steps(fast, layer);
        }
        (owner, thread, for_thread, is_fused)
    });
    let (owner, thread, for_thread, is_fused) = found.unwrap_or_else(|| {
        let thread = os::thread_id();
        (None, thread, thread, false)
    });
    let owner = owner.unwrap_or_else(|| {
        let Some(layer) = layer_state::of_this_thread() else { return Owner::Nobody };
        if is_wanted(&layer) {
            with(|entered, fast| entered.send_steps(fast, &layer));
        }
        Owner::NoSpan(layer)
    });
    Caller { owner, thread, for_thread, is_fused }
}

impl Drop for Entered {
    fn drop(&mut self) {
        FAST.with(|fast| fast.innermost_scope.set(None));
    }
}

impl Entered {
    #[inline(always)]
    fn innermost_scope(&self, fast: &FastPath) -> Option<&Arc<Scope>> {
        let top = self.frames.last().filter(|top| top.layer_key == fast.layer.get())?;
        let State::Scoped(scope) = &top.state else { return None };
        (!fast.has_chooser.get()).then_some(scope)
    }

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

    #[inline]
    fn send_steps(&mut self, fast: &FastPath, layer: &LayerState) {
        let thread = self.thread.get_or_insert_with(describe_this_thread);
        self.steps.send(fast, layer, &self.frames, thread);
    }

    #[inline(always)]
    fn apply_moved_exits(&mut self, fast: &FastPath) {
        if has_moved_exits() {
            self.claim_moved_exits(fast);
        }
    }

    #[cold]
    fn claim_moved_exits(&mut self, fast: &FastPath) {
        // The frames are dropped after the lock, as that releases their spans.
        let (mut seen, mut removed) = (fast.moved_exits_seen.get(), Vec::new());
        let take = |key| self.remove_unlogged(fast, key).map(|it| removed.push(it)).is_some();
        MOVED_EXITS.lock().claim(&mut seen, take);
        fast.moved_exits_seen.set(seen);
    }

    fn remove(&mut self, key: u64) -> Option<Frame> {
        let position =
            self.frames.iter().rposition(|frame| frame.layer_key.key(&frame.id) == key)?;
        self.frames[position + 1..].iter_mut().for_each(|above| above.state.forget_scope());
        Some(self.frames.remove(position))
    }

    /// Removes a frame that had no exit here, so that the steps restart at the next chance.
    fn remove_unlogged(&mut self, fast: &FastPath, key: u64) -> Option<Frame> {
        self.remove(key).inspect(|_| fast.layer.set(LayerKey::NONE))
    }

    #[inline(never)]
    fn find_owner(
        &mut self,
        fast: &FastPath,
        adopter: Option<Adopter>,
        is_wanted: &impl Fn(&LayerState) -> bool,
    ) -> Option<Owner> {
        let carried = self.frames.iter().rposition(|frame| frame.state.carried().is_some());
        let (first, base, is_adopted) = match (carried, adopter) {
            (Some(at), _) => (at + 1, self.frames[at].state.scope().cloned(), false),
            (None, Some(Adopter::Disputed(layer))) => return Some(Owner::NoSpan(layer)),
            (None, Some(Adopter::One(Owner::Span(scope), _))) => (0, Some(scope), true),
            (None, Some(Adopter::One(owner, _))) if self.frames.is_empty() => return Some(owner),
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
            self.claim_moved_exits(fast);
            let adopter = adopted::adopter_of(&self.thread.as_ref()?.name);
            return self.find_owner(fast, adopter, is_wanted);
        }
        let dispatch = layer.events.dispatch();
        let scope =
            match dispatch.as_ref().and_then(|it| Some((it, it.downcast_ref::<Registry>()?))) {
                Some((dispatch, registry)) => {
                    let builder =
                        ScopeBuilder { layer: &layer, dispatch, registry, paths: &mut paths };
                    frame::add_scopes(builder, base, frames)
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
