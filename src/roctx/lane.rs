//! The quick way onto the library's stack, for ranges that are named by their callsite and end in
//! order while nothing else is going on.
//!
//! Its ranges lie on top of the [`Stack`](super::stack::Stack)'s, which takes them over before it
//! does anything. Each function returns false where it leaves the job to the stack.

use std::cell::Cell;

use super::gate::{Gate, Phase, Presence};
use super::profiler::Profiler;
use super::stack::{Naming, StaticLabel};
use super::teardown::Use;
use crate::spans::{SHORT, ShortStack};
use crate::sys::roctx::{Api, Terminated};

struct Lane {
    /// Set while the lane may be used, and `phase` is the profiler's.
    way: Cell<Option<Way>>,
    phase: Cell<Phase>,
    /// The stack's first-time chores that are still to do.
    undone: Cell<u8>,
    ranges_beneath: Cell<usize>,
    ranges: ShortStack<(u64, Option<StaticLabel>)>,
}

#[derive(Clone, Copy)]
struct Way {
    presence: &'static Presence,
    gate: &'static Gate,
    api: &'static Api,
}

thread_local! {
    static LANE: Lane = const {
        Lane {
            way: Cell::new(None),
            phase: Cell::new(Phase::UNSEEN),
            undone: Cell::new(0),
            ranges_beneath: Cell::new(0),
            ranges: ShortStack::new([const { Cell::new((0, None)) }; SHORT]),
        }
    };
}

#[inline(always)]
pub(crate) fn push(key: u64, label: StaticLabel, naming: Naming) -> bool {
    call(Use::Push as u8 | Use::Pop as u8 | naming as u8, |lane, api| {
        lane.ranges.push((key, Some(label))) && {
            api.push(*label);
            true
        }
    })
}

#[inline(always)]
pub(crate) fn pop(key: u64) -> bool {
    call(0, |lane, api| {
        lane.ranges.pop_if(|(top, _)| top == key) && {
            api.pop();
            true
        }
    })
}

#[inline(always)]
pub(super) fn mark(label: Terminated<'_>, naming: Naming) -> bool {
    call(Use::Mark as u8 | naming as u8, |_, api| {
        api.mark(label);
        true
    })
}

#[inline(always)]
fn call(chores: u8, body: impl FnOnce(&Lane, &Api) -> bool) -> bool {
    LANE.with(
        #[inline(always)]
        |lane| {
            let Some(way) = lane.way.get().filter(|_| lane.undone.get() & chores == 0) else {
                return false;
            };
            way.presence.begin_call();
            let is_done = way.gate.phase() == lane.phase.get() && body(lane, way.api);
            way.presence.end_call(lane.ranges_beneath.get() + lane.ranges.len());
            is_done
        },
    )
}

#[inline]
pub(super) fn open(
    to: &'static Profiler,
    presence: &'static Presence,
    phase: Phase,
    done: u8,
    ranges_beneath: usize,
) {
    LANE.with(|lane| {
        lane.way.set(to.api().map(|api| Way { presence, gate: &to.gate, api }));
        lane.phase.set(phase);
        lane.undone.set(!done);
        lane.ranges_beneath.set(ranges_beneath);
    });
}

/// Hands over the lane's ranges, outermost first.
#[inline]
pub(super) fn close(mut take: impl FnMut(u64, StaticLabel)) {
    LANE.with(|lane| {
        lane.way.set(None);
        lane.ranges.drain(|(key, label)| label.into_iter().for_each(|label| take(key, label)));
    });
}

/// Stops using `presence`, if the lane does.
pub(super) fn leave(presence: &Presence) {
    LANE.with(|lane| {
        lane.way.set(lane.way.get().filter(|way| !std::ptr::eq(way.presence, presence)))
    });
}
