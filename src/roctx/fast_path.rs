//! Pushes, pops and marks in few instructions, for the usual case: a range is named by its
//! callsite and ends in order, and the profiler's phase has not changed.
//!
//! These ranges lie on top of those in the thread's `Stack`, which takes them over before it does
//! anything. Each function returns false if it leaves the call to the `Stack`.

use std::cell::Cell;

use super::backend::Backend;
use super::label::{NO_LABEL, StaticLabel};
use super::library::Library;
use super::pause::{PauseState, Phase};
use super::teardown::{self, CallKind};
use super::threads::ThreadState;
use crate::spans::LayerKey;
use crate::sys::roctx::Terminated;

/// Of a thread, with those in its `Stack`.
const MAX_RANGES: usize = 96;

/// Whether to name the thread before its first range or mark. The bit is none of [`CallKind`]'s.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub(crate) enum Naming {
    Off = 0,
    On = 128,
}

/// It needs no set-up, borrow or destructor, and so costs the least that a thread-local can.
struct FastPath {
    /// `None` while the fast path is closed.
    route: Cell<Option<Route>>,
    /// The layer that may push.
    layer: Cell<LayerKey>,
    /// The profiler's phase when the fast path was opened.
    phase: Cell<Phase>,
    /// Bit set of the calls, and the naming, that this thread has yet to do through its `Stack`.
    not_yet_done: Cell<u16>,
    /// The ranges in the thread's `Stack`, whose places in the lists below are unused.
    ranges_beneath: Cell<usize>,
    /// The key that was popped last, or 0 after a push.
    just_popped: Cell<u64>,
    keys: [Cell<u64>; MAX_RANGES],
    labels: [Cell<StaticLabel>; MAX_RANGES],
}

#[derive(Clone, Copy)]
struct Route {
    thread: &'static ThreadState,
    pause: &'static PauseState,
    library: &'static Library,
}

thread_local! {
    static FAST_PATH: FastPath = const {
        FastPath {
            route: Cell::new(None),
            layer: Cell::new(LayerKey::NONE),
            phase: Cell::new(Phase::UNSEEN),
            not_yet_done: Cell::new(u16::MAX),
            ranges_beneath: Cell::new(0),
            just_popped: Cell::new(0),
            keys: [const { Cell::new(0) }; MAX_RANGES],
            labels: [const { Cell::new(NO_LABEL) }; MAX_RANGES],
        }
    };
}

// Each use of `FAST_PATH` is a short closure: a long one would not be inlined into the user's crate.
macro_rules! get {
    ($($field:tt)+) => { FAST_PATH.with(|path| path.$($field)+.get()) };
}
macro_rules! set {
    ($field:ident $([$at:expr])? = $value:expr) => {{
        let value = $value;
        FAST_PATH.with(|path| path.$field$([$at])?.set(value))
    }};
}

/// Lets `layer` push, if the thread has done all that comes before its ranges.
pub(crate) fn admit(layer: LayerKey, naming: Naming) {
    let needs = CallKind::Push as u16 | CallKind::Pop as u16 | naming as u16;
    if get!(route).is_some() && get!(not_yet_done) & needs == 0 {
        set!(layer = layer);
    }
}

#[inline(always)]
pub(crate) fn push(layer: LayerKey, key: u64, label: StaticLabel) -> bool {
    let Some(route) = get!(route) else { return false };
    let count = route.thread.planned_ranges();
    if get!(layer) != layer || count >= MAX_RANGES {
        return false;
    }
    set!(keys[count] = key);
    set!(labels[count] = label);
    set!(just_popped = 0);
    route.call(Some(count + 1), |library| library.push(label))
}

#[inline(always)]
pub(crate) fn pop(key: u64) -> bool {
    let Some(route) = get!(route) else { return false };
    let top = route.thread.planned_ranges().wrapping_sub(1);
    if top >= MAX_RANGES || get!(keys[top]) != key {
        return false;
    }
    set!(just_popped = key);
    route.call(Some(top), Library::pop)
}

/// Never taken where marks are sent as empty ranges, as no thread then makes a first mark.
#[inline(always)]
pub(super) fn mark(label: Terminated<'_>, naming: Naming) -> bool {
    get!(not_yet_done) & (CallKind::Mark as u16 | naming as u16) == 0
        && get!(route).is_some_and(|route| route.call(None, |library| library.mark(label)))
}

/// If a span closes just after its pop, as most do, none of its entries is left.
#[inline(always)]
pub(crate) fn just_popped() -> u64 {
    get!(just_popped)
}

/// For a push or pop that the `Stack` makes.
#[inline(always)]
pub(crate) fn set_just_popped(key: u64) {
    set!(just_popped = key);
}

impl Route {
    /// `ranges` is how many will be open afterwards, if the call changes that.
    #[inline(always)]
    fn call(self, ranges: Option<usize>, body: impl FnOnce(&Library)) -> bool {
        self.thread.begin_call();
        let is_current = self.pause.phase() == get!(phase);
        if is_current {
            ranges.inspect(|&ranges| self.thread.plan_ranges(ranges));
            body(self.library);
        }
        self.thread.end_call(self.thread.planned_ranges());
        is_current
    }
}

/// `naming` is what the thread has had so far.
#[inline]
pub(super) fn open(
    to: &'static Backend,
    thread: &'static ThreadState,
    phase: Phase,
    naming: Naming,
    ranges_beneath: usize,
) {
    set!(route = to.library.as_ref().map(|library| Route { thread, pause: &to.pause, library }));
    set!(phase = phase);
    set!(not_yet_done = !(teardown::calls_made() | naming as u16));
    set!(ranges_beneath = ranges_beneath);
    thread.plan_ranges(ranges_beneath);
    // No span has this key, so a pop stops there.
    let top = ranges_beneath.wrapping_sub(1);
    if top < MAX_RANGES {
        set!(keys[top] = 0);
    }
}

/// Hands over the open ranges, outermost first.
#[inline]
pub(super) fn close(mut take: impl FnMut(u64, StaticLabel)) {
    let Some(route) = FAST_PATH.with(|path| path.route.take()) else { return };
    for at in get!(ranges_beneath)..route.thread.planned_ranges().min(MAX_RANGES) {
        take(get!(keys[at]), get!(labels[at]));
    }
}

/// Closes the fast path if it belongs to `thread`. A recorder's stacks never own it.
pub(super) fn close_for(thread: &ThreadState, take: impl FnMut(u64, StaticLabel)) {
    // After a fork, the thread must be named anew before it is admitted.
    set!(layer = LayerKey::NONE);
    if get!(route).is_some_and(|route| std::ptr::eq(route.thread, thread)) {
        close(take);
    }
}
