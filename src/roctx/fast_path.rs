//! Pushes, pops and marks in few instructions, for the usual case: a range is named by its
//! callsite and ends in order, and the profiler's phase has not changed.
//!
//! These ranges lie on top of those in the thread's `Stack`, which takes them over before it does
//! anything. Each function returns false if it leaves the call to the `Stack`.

use std::cell::Cell;

use super::backend::Backend;
use super::label::StaticLabel;
use super::library::Library;
use super::pause::{PauseState, Phase};
use super::teardown::{self, CallKind};
use super::threads::ThreadState;
use crate::spans::{SHORT, ShortStack};
use crate::sys::roctx::Terminated;

/// Whether to name the thread before its first range or mark. The bit is none of [`CallKind`]'s.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u16)]
pub(crate) enum Naming {
    Off = 0,
    On = 128,
}

struct FastPath {
    /// `None` while the fast path is closed.
    route: Cell<Option<Route>>,
    /// The profiler's phase when the fast path was opened.
    phase: Cell<Phase>,
    /// Bit set of the calls, and the naming, that this thread has yet to do through its `Stack`.
    not_yet_done: Cell<u16>,
    ranges_beneath: Cell<usize>,
    ranges: ShortStack<(u64, Option<StaticLabel>)>,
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
            phase: Cell::new(Phase::UNSEEN),
            not_yet_done: Cell::new(0),
            ranges_beneath: Cell::new(0),
            ranges: ShortStack::new([const { Cell::new((0, None)) }; SHORT]),
        }
    };
}

#[inline(always)]
pub(crate) fn push(key: u64, label: StaticLabel, naming: Naming) -> bool {
    call(CallKind::Push as u16 | CallKind::Pop as u16 | naming as u16, |path, library| {
        path.ranges.push((key, Some(label))) && {
            library.push(*label);
            true
        }
    })
}

#[inline(always)]
pub(crate) fn pop(key: u64) -> bool {
    call(0, |path, library| {
        path.ranges.pop_if(|(top, _)| top == key) && {
            library.pop();
            true
        }
    })
}

/// Never taken where marks are sent as empty ranges, as no thread then makes a first mark.
#[inline(always)]
pub(super) fn mark(label: Terminated<'_>, naming: Naming) -> bool {
    call(CallKind::Mark as u16 | naming as u16, |_, library| {
        library.mark(label);
        true
    })
}

#[inline(always)]
fn call(needs: u16, body: impl FnOnce(&FastPath, &Library) -> bool) -> bool {
    FAST_PATH.with(
        #[inline(always)]
        |path| {
            let Some(route) = path.route.get().filter(|_| path.not_yet_done.get() & needs == 0)
            else {
                return false;
            };
            route.thread.begin_call();
            let is_done = route.pause.phase() == path.phase.get() && body(path, route.library);
            route.thread.end_call(path.ranges_beneath.get() + path.ranges.len());
            is_done
        },
    )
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
    FAST_PATH.with(|path| {
        path.route.set(to.library.as_ref().map(|library| Route {
            thread,
            pause: &to.pause,
            library,
        }));
        path.phase.set(phase);
        path.not_yet_done.set(!(teardown::calls_made() | naming as u16));
        path.ranges_beneath.set(ranges_beneath);
    });
}

/// Hands over the open ranges, outermost first.
#[inline]
pub(super) fn close(mut take: impl FnMut(u64, StaticLabel)) {
    FAST_PATH.with(|path| {
        path.route.set(None);
        path.ranges.drain(|(key, label)| label.into_iter().for_each(|label| take(key, label)));
    });
}

/// Closes the fast path if it belongs to `thread`. A recorder's stacks never own it.
pub(super) fn close_for(thread: &ThreadState) {
    FAST_PATH.with(|path| {
        path.route.set(path.route.get().filter(|route| !std::ptr::eq(route.thread, thread)))
    });
}
