//! Empties a thread's log of steps into its history, and begins the log again where that lost any.

use std::sync::Arc;

use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

use super::fast_path::{self, FastPath};
use super::frame::Frame;
use super::history::{Backlog, History, Step};
use super::layer_state::LayerState;
use crate::base::os;
use crate::record::{MAX_DEPTH, Thread};

/// Its methods take `frames`, which must be all of the thread's open entries.
pub(super) struct StepSender {
    /// Until the thread has one, only its latest steps are kept.
    history: Option<Arc<History>>,
}

impl StepSender {
    pub(super) const fn new() -> Self {
        Self { history: None }
    }

    /// Hands the joiner the thread's steps up to now, and all later ones in time.
    #[inline]
    pub(super) fn send(
        &mut self,
        fast: &FastPath,
        layer: &LayerState,
        frames: &[Frame],
        thread: &Arc<Thread>,
    ) {
        if fast.has_no_steps() && fast.layer.get() == layer.key {
            return;
        }
        if self.history.is_none() {
            self.history = Some(History::start(thread));
        }
        if fast.layer.get() != layer.key {
            self.restart(fast, layer, frames, os::now_ns());
        }
        if let Some(lost_ns) = self.empty_log(fast, layer) {
            Self::log_frames(fast, layer, frames, os::now_ns(), lost_ns);
        }
    }

    pub(super) fn make_room(&self, fast: &FastPath, layer: &LayerState, frames: &[Frame], ns: u64) {
        if let Some(lost_ns) = self.empty_log(fast, layer) {
            Self::log_frames(fast, layer, frames, ns, lost_ns);
        }
    }

    /// Makes room in the log, and begins it with the spans that the thread is in.
    #[inline(never)]
    pub(super) fn restart(&self, fast: &FastPath, layer: &LayerState, frames: &[Frame], ns: u64) {
        let lost_ns = self.empty_log(fast, layer).unwrap_or(ns);
        Self::log_frames(fast, layer, frames, ns, lost_ns);
    }

    /// Hands the logged steps on. If they had to be dropped, it returns since when.
    #[inline]
    fn empty_log(&self, fast: &FastPath, layer: &LayerState) -> Option<u64> {
        let steps = fast.take_steps();
        let history = self.history.as_ref().filter(|_| layer.selection.may_collect());
        match history.map(|history| history.add(steps)) {
            Some(Backlog::Short) => None,
            Some(Backlog::Long) => {
                (layer.wake_joiner)();
                None
            }
            Some(Backlog::Full) | None => steps.iter().find_map(|step| step.get().first_ns()),
        }
    }

    fn log_frames(fast: &FastPath, layer: &LayerState, frames: &[Frame], ns: u64, lost_ns: u64) {
        fast.layer.set(layer.key);
        fast_path::log(Step::Restart { layer: layer.key, ns, lost_ns });
        let carried = frames.iter().rposition(|frame| frame.state.carried().is_some());
        let own = frames[carried.map_or(0, |at| at + 1)..].iter();
        let mut own = own.filter(|it| it.layer_key == layer.key).take(MAX_DEPTH).peekable();
        let base = carried.and_then(|at| frames[at].state.scope());
        if let Some(base) = base {
            let chain: smallvec::SmallVec<[_; 8]> = base.chain().collect();
            for scope in chain.into_iter().rev() {
                let (key, span) = (layer.key.key(&scope.id), scope.total.metadata);
                fast_path::log(Step::open(key, span, ns));
            }
        }
        let Some(outermost) = own.peek().map(|frame| &frame.id) else { return };
        let dispatch = layer.events.dispatch();
        let Some(registry) = dispatch.as_ref().and_then(|it| it.downcast_ref::<Registry>()) else {
            return;
        };
        let lineage = registry.span(outermost).filter(|_| base.is_none()).map(|it| it.scope());
        for parent in lineage.into_iter().flatten().skip(1).take(MAX_DEPTH) {
            fast_path::log(Step::Parent {
                key: layer.key.key(&parent.id()),
                span: parent.metadata(),
            });
        }
        for Frame { id, start_ns, .. } in own {
            if let Some(span) = registry.span_data(id).map(|data| data.metadata()) {
                fast_path::log(Step::open(layer.key.key(id), span, *start_ns));
            }
        }
    }
}
