//! The spans that a thread has entered and left, on their way to the joiner, which works out from
//! them where the thread was while the GPU was idle.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use tracing::Metadata;

use crate::base::sync::{ForkSafeMutex, lock};
use crate::record::Thread;
use crate::spans::LayerKey;

/// Steps of one thread that wait for the joiner, of 40 bytes each. Later ones are marked as lost.
const MAX_WAITING: usize = 1 << 17;
/// With this many waiting, the joiner is woken.
const MANY: usize = 1 << 12;

/// Most launches bring no more steps than this.
const FEW: usize = 128;

/// The histories that the joiner has not seen yet.
static NEW: ForkSafeMutex<Vec<Arc<History>>> = ForkSafeMutex::new(Vec::new());

/// A change in a thread's spans. Keys are those of `LayerKey::key`.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Exit {
        key: u64,
        ns: u64,
        has_launched: bool,
    },
    /// With an `end_ns` of 0, an `Exit` will follow. `below` links the entries that a thread has open.
    Enter {
        key: u64,
        span: &'static Metadata<'static>,
        start_ns: u64,
        end_ns: u64,
        below: u8,
    },
    /// A parent of the outermost span, whose `Enter` follows. The innermost parent comes first.
    Parent {
        key: u64,
        span: &'static Metadata<'static>,
    },
    /// The thread is in no span of `layer` but those that follow. Steps from `lost_ns` on are missing.
    Restart {
        layer: LayerKey,
        ns: u64,
        lost_ns: u64,
    },
}

impl Step {
    pub(super) const BLANK: Self = Self::Exit { key: 0, ns: 0, has_launched: false };

    /// An entry that is open, and is not on the fast path's stack.
    pub(super) fn open(key: u64, span: &'static Metadata<'static>, start_ns: u64) -> Self {
        Self::Enter { key, span, start_ns, end_ns: 0, below: 0 }
    }

    /// Where the gap would begin if the steps from this one on were dropped.
    pub(super) fn first_ns(self) -> Option<u64> {
        match self {
            Self::Exit { ns, .. } | Self::Enter { start_ns: ns, .. } => Some(ns),
            Self::Restart { lost_ns, .. } => Some(lost_ns),
            Self::Parent { .. } => None,
        }
    }
}

/// The steps of a thread that has called HIP, or has had another call it.
pub(crate) struct History {
    pub(crate) thread: Arc<Thread>,
    steps: Mutex<Vec<Step>>,
}

pub(super) enum Backlog {
    Short,
    Long,
    /// The steps were not taken.
    Full,
}

impl History {
    pub(super) fn start(thread: &Arc<Thread>) -> Arc<Self> {
        let history = Arc::new(Self { thread: Arc::clone(thread), steps: Mutex::default() });
        NEW.lock().push(Arc::clone(&history));
        history
    }

    pub(crate) fn take_new() -> Vec<Arc<Self>> {
        std::mem::take(&mut NEW.lock())
    }

    #[inline]
    pub(super) fn add(&self, new: &[Cell<Step>]) -> Backlog {
        let mut steps = lock(&self.steps);
        if steps.len() + new.len() > MAX_WAITING {
            return Backlog::Full;
        }
        if new.len() > FEW && steps.capacity() < MAX_WAITING {
            // A thread that makes many spans is spared growing it in steps. Unused pages cost nothing.
            let room = MAX_WAITING - steps.len();
            steps.reserve_exact(room);
        }
        steps.extend(new.iter().map(Cell::get));
        if steps.len() < MANY { Backlog::Short } else { Backlog::Long }
    }

    /// Replaces `taken` with the waiting steps. The thread gets as much room as it had.
    pub(crate) fn take(&self, taken: &mut Vec<Step>) {
        let mut steps = lock(&self.steps);
        taken.clear();
        taken.reserve_exact(steps.capacity());
        std::mem::swap(taken, &mut steps);
    }
}
