//! All that a span touches if it launches nothing. It needs no lock, borrow or destructor.

use std::cell::Cell;

use tracing::Metadata;

use super::history::Step;
use crate::spans::{LayerKey, SHORT, ShortStack};

/// The room for steps. Every thread of the process has it, also those with small stacks.
const STEPS: usize = 144;
const MADE: usize = 16;

thread_local! {
    pub(super) static FAST: FastPath = const {
        FastPath {
            entries: ShortStack::new([const { Cell::new((LayerKey::NONE, 0, 0)) }; SHORT]),
            has_frames: Cell::new(false),
            has_chooser: Cell::new(false),
            moved_exits_seen: Cell::new(0),
            just_exited: Cell::new(0),
            made: [const { Cell::new(Made { key: 0, span: None, is_root: false }) }; MADE],
            layer: Cell::new(LayerKey::NONE),
            step_count: Cell::new(0),
            steps: [const { Cell::new(Step::BLANK) }; STEPS],
        }
    };
}

pub(super) struct FastPath {
    /// The layer, span key and start of the innermost entries, until a launch makes frames of them.
    pub(super) entries: ShortStack<(LayerKey, u64, u64)>,
    pub(super) has_frames: Cell<bool>,
    /// Whether a function is asked whose each of the thread's calls is.
    pub(super) has_chooser: Cell<bool>,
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
    /// It is known to have no parent.
    is_root: bool,
}

impl FastPath {
    #[inline(always)]
    pub(super) fn is_in_span(&self) -> bool {
        self.entries.len() > 0 || self.has_frames.get()
    }

    /// With no `span`, its entries take the slow path.
    #[inline(always)]
    pub(super) fn note_made(
        &self,
        key: u64,
        span: Option<&'static Metadata<'static>>,
        is_root: bool,
    ) {
        self.made[key as usize % MADE].set(Made { key, span, is_root });
    }

    /// The span, if it was made here and its entry needs nothing from the registry.
    #[inline(always)]
    pub(super) fn recall(&self, key: u64) -> Option<&'static Metadata<'static>> {
        let made = self.made[key as usize % MADE].get();
        made.span.filter(|_| made.key == key && (made.is_root || self.is_in_span()))
    }

    #[inline(always)]
    pub(super) fn has_room_for(&self, steps: usize) -> bool {
        self.step_count.get() <= STEPS - steps
    }

    #[inline(always)]
    pub(super) fn has_no_steps(&self) -> bool {
        self.step_count.get() == 0
    }

    /// Ask for room first.
    #[inline(always)]
    pub(super) fn log(&self, step: Step) {
        let count = self.step_count.get();
        if let Some(slot) = self.steps.get(count) {
            slot.set(step);
            self.step_count.set(count + 1);
        }
    }

    /// Empties the log. The steps stay valid until the next one is logged.
    #[inline]
    pub(super) fn take_steps(&self) -> &[Cell<Step>] {
        self.steps.get(..self.step_count.take()).unwrap_or_default()
    }
}
