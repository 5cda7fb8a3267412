//! All that a span touches if it launches nothing. It needs no lock, borrow or destructor.
//!
//! An entry is one step in the thread's log, which its exit completes in place. The open ones are
//! linked, and so are also the thread's stack, until a call into HIP makes frames of them.

use std::cell::Cell;
use std::num::NonZeroUsize;

use tracing::Metadata;
use tracing::span::Attributes;

use super::history::Step;
use crate::spans::LayerKey;

/// The room for steps. Every thread of the process has it, also those with small stacks.
const STEPS: usize = 160;
const MADE: usize = 16;

/// In place of the step of an open entry: the thread is in no span, or only in those of its frames.
const NO_SPAN: u8 = u8::MAX;
const FRAMES: u8 = u8::MAX - 1;

thread_local! {
    pub(super) static FAST: FastPath = const {
        FastPath {
            top: Cell::new(NO_SPAN),
            has_chooser: Cell::new(false),
            innermost_scope: Cell::new(None),
            moved_exits_seen: Cell::new(0),
            just_exited: Cell::new(0),
            made: [const { Cell::new(Made { key: 0, span: None, inside: 0 }) }; MADE],
            layer: Cell::new(LayerKey::NONE),
            step_count: Cell::new(0),
            steps: [const { Cell::new(Step::BLANK) }; STEPS],
        }
    };
}

pub(super) struct FastPath {
    /// The step of the innermost open entry.
    top: Cell<u8>,
    /// Whether a function is asked whose each of the thread's calls is.
    pub(super) has_chooser: Cell<bool>,
    /// The address of the innermost frame's own scope, if the log follows its layer and no function
    /// chooses the caller.
    pub(super) innermost_scope: Cell<Option<NonZeroUsize>>,
    pub(super) moved_exits_seen: Cell<u64>,
    /// The key of the span that this thread left last.
    pub(super) just_exited: Cell<u64>,
    /// The spans that this thread made last, which saves asking the registry as they are entered.
    /// None is stale: the registry uses an id again only on the thread that had it before.
    made: [Cell<Made>; MADE],
    /// The layer whose spans `steps` follows.
    pub(super) layer: Cell<LayerKey>,
    step_count: Cell<usize>,
    steps: [Cell<Step>; STEPS],
}

#[derive(Clone, Copy)]
struct Made {
    key: u64,
    span: Option<&'static Metadata<'static>>,
    /// `NO_SPAN` if it is known to have no parent.
    inside: u8,
}

// The functions for each span reach `FAST` in short closures: a long one would not be inlined.

/// Remembers a span that this thread has made. If it `is_watched`, its entries take the slow path.
#[inline(always)]
pub(super) fn note_made(key: u64, span: &Attributes<'_>, is_watched: bool) {
    let inside = if span.is_contextual() { FAST.with(|fast| fast.top.get()) } else { FRAMES };
    let made = Made { key, span: (!is_watched).then_some(span.metadata()), inside };
    FAST.with(|fast| fast.made[key as usize % MADE].set(made));
}

/// The span, if it was made here and its entry needs nothing from the registry.
#[inline(always)]
pub(super) fn recall(key: u64) -> Option<&'static Metadata<'static>> {
    let made = FAST.with(|fast| fast.made[key as usize % MADE].get());
    made.span.filter(|_| made.key == key && (made.inside == NO_SPAN || is_in_span()))
}

#[inline(always)]
pub(super) fn is_in_span() -> bool {
    FAST.with(|fast| fast.top.get()) != NO_SPAN
}

#[inline(always)]
pub(super) fn has_room_for(steps: usize) -> bool {
    FAST.with(|fast| fast.step_count.get()) <= STEPS - steps
}

/// Ask for room first.
#[inline(always)]
pub(super) fn log(step: Step) {
    let count = FAST.with(|fast| fast.step_count.get());
    if count < STEPS {
        FAST.with(|fast| fast.steps[count % STEPS].set(step));
        FAST.with(|fast| fast.step_count.set(count + 1));
    }
}

/// Opens an entry. Ask for room first.
#[inline(always)]
pub(super) fn push(key: u64, span: &'static Metadata<'static>, start_ns: u64) {
    let below = FAST.with(|fast| fast.top.replace(fast.step_count.get() as u8));
    log(Step::Enter { key, span, start_ns, end_ns: 0, below });
}

/// Ends the innermost entry, if it has this key and `may_end` accepts its start, which it returns.
#[inline(always)]
pub(super) fn pop_if(key: u64, end_ns: u64, may_end: impl FnOnce(u64) -> bool) -> Option<u64> {
    let top = usize::from(FAST.with(|fast| fast.top.get()));
    if top < STEPS
        && let Step::Enter { key: open, span, start_ns, below, .. } =
            FAST.with(|fast| fast.steps[top % STEPS].get())
        && open == key
        && may_end(start_ns)
    {
        FAST.with(|fast| {
            fast.steps[top % STEPS].set(Step::Enter { key, span, start_ns, end_ns, below })
        });
        FAST.with(|fast| fast.top.set(below));
        return Some(start_ns);
    }
    None
}

/// What a thread was in as it made an entry.
pub(super) enum Outer {
    Entry(&'static Metadata<'static>),
    Frames,
}

/// For the innermost entry. `None` if that is in no span, or is a frame itself.
#[inline]
pub(super) fn outer() -> Option<Outer> {
    let step = |at: u8| FAST.with(|fast| fast.steps.get(usize::from(at)).map(Cell::get));
    let Step::Enter { below, .. } = step(FAST.with(|fast| fast.top.get()))? else { return None };
    match step(below) {
        Some(Step::Enter { span, .. }) => Some(Outer::Entry(span)),
        _ => (below == FRAMES).then_some(Outer::Frames),
    }
}

impl FastPath {
    /// Gives the key and start of each open entry, innermost first. Call `set_has_frames` afterwards.
    #[inline]
    pub(super) fn take_open(&self, mut take: impl FnMut(u64, u64)) {
        while let Some(Step::Enter { key, start_ns, below, .. }) =
            self.steps.get(usize::from(self.top.get())).map(Cell::get)
        {
            take(key, start_ns);
            self.top.set(below);
        }
    }

    #[inline]
    pub(super) fn set_has_frames(&self, has_frames: bool) {
        self.top.set(if has_frames { FRAMES } else { NO_SPAN });
    }

    #[inline]
    pub(super) fn has_no_steps(&self) -> bool {
        self.step_count.get() == 0
    }

    /// Empties the log, once its open entries are taken. The steps last until the next is logged.
    #[inline]
    pub(super) fn take_steps(&self) -> &[Cell<Step>] {
        self.steps.get(..self.step_count.take()).unwrap_or_default()
    }
}
