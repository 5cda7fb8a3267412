//! What the program's threads did, in the order in which they did it.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use tracing::Metadata;

use super::progress::Progress;
use crate::activity::attribution::Owner;
use crate::base::os;
use crate::record::{Field, Origin, RawCall, SpanPath, Thread};
use crate::spans::LayerKey;

/// A call that queued GPU work.
#[derive(Clone)]
pub(super) struct Launch {
    pub(super) at_ns: u64,
    pub(super) owner: Owner,
    /// Only where it is shown: in a timeline, and for work outside all spans.
    pub(super) thread: Option<Arc<Thread>>,
    /// Linux's ids have 32 bits, which keeps an event within a cache line.
    pub(super) for_thread: u32,
    pub(super) is_fused: bool,
    pub(super) progress: Progress,
    /// How many repeats of it are in its buffer.
    pub(super) repeats: u16,
    /// How much later its span's entry ended, if that was the thread's next event and has none of its own.
    pub(super) until_exit_ns: Option<NonZeroU32>,
}

impl Launch {
    #[inline(always)]
    pub(super) fn origin(&self) -> Origin<'_> {
        let Self { ref owner, ref thread, at_ns: launch_ns, for_thread, is_fused, .. } = *self;
        Origin {
            path: owner.path(),
            thread: thread.as_deref(),
            launch_ns,
            for_thread: for_thread.into(),
            is_fused,
        }
    }
}

/// A call that blocked, allocated or freed.
pub(super) struct Call {
    pub(super) raw: RawCall,
    /// Nobody's if it only changes what memory is held.
    pub(super) owner: Owner,
    pub(super) for_thread: u64,
}

/// A span entry that has ended.
pub(crate) struct Entry {
    pub(crate) layer: LayerKey,
    pub(crate) span: &'static Metadata<'static>,
    /// The span's path, if GPU work was launched during the entry.
    pub(crate) launched_from: Option<Arc<SpanPath>>,
    pub(crate) time: Range<u64>,
    pub(crate) is_out_of_order: bool,
    /// Boxed twice, to keep an event within a cache line.
    pub(crate) fields: Option<Box<Box<[Field]>>>,
}

pub(super) enum HostEvent {
    Launch(u64, Launch),
    Entry(Entry, Arc<Thread>),
    Call(Box<Call>),
    /// The layer did not collect all the work of a span at this path.
    Partial(LayerKey, Arc<SpanPath>),
}

/// A buffer of events. Most launches *repeat* the one before but for their id and time, and storing
/// only those two keeps a launch within a few lines of code and of memory.
#[derive(Default)]
pub(super) struct HostEvents {
    list: Vec<HostEvent>,
    /// The id and the time of each repeat.
    repeats: Vec<(u64, u64)>,
}

impl HostEvents {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.list.len() + self.repeats.len()
    }

    #[inline(always)]
    pub(super) fn push(&mut self, event: HostEvent) {
        self.list.push(event);
        // The joiner's core has read that memory last, and the unlock after a push would wait for it.
        os::prefetch(self.list.as_ptr_range().end.wrapping_add(2));
    }

    /// Adds a repeat, if the last event is a launch that `is_alike` accepts. Returns whether it was.
    #[inline(always)]
    pub(super) fn repeat(
        &mut self,
        id: u64,
        at_ns: u64,
        is_alike: impl FnOnce(&Launch) -> bool,
    ) -> bool {
        if let Some(HostEvent::Launch(_, launch)) = self.list.last_mut()
            && launch.repeats < u16::MAX
            && is_alike(launch)
        {
            launch.repeats += 1;
            self.repeats.push((id, at_ns));
            os::prefetch(self.repeats.as_ptr_range().end.wrapping_add(8));
            return true;
        }
        false
    }

    /// Notes the end of an entry on the last event, if that is a launch in it. Returns whether it was.
    #[inline]
    pub(super) fn end_entry_of_last_launch(&mut self, entry: &Entry) -> bool {
        if let Some(HostEvent::Launch(_, launch)) = self.list.last_mut()
            && let (Some(scope), None) = (launch.owner.scope(), launch.until_exit_ns)
            && entry.launched_from.as_ref().is_some_and(|path| Arc::ptr_eq(path, &scope.path))
            && scope.start_ns == entry.time.start
        {
            let ns = entry.time.end.saturating_sub(launch.at_ns);
            launch.until_exit_ns = u32::try_from(ns).ok().and_then(NonZeroU32::new);
            return launch.until_exit_ns.is_some();
        }
        false
    }

    /// Moves all to the end of `events`, with an event for each repeat.
    pub(super) fn move_to(&mut self, events: &mut Vec<HostEvent>) {
        if events.is_empty() && self.repeats.is_empty() {
            return std::mem::swap(events, &mut self.list);
        }
        let mut repeats = self.repeats.drain(..);
        for event in self.list.drain(..) {
            let HostEvent::Launch(mut id, mut launch) = event else {
                events.push(event);
                continue;
            };
            for next in repeats.by_ref().take(std::mem::take(&mut launch.repeats).into()) {
                // The time until the exit counts from the first launch, so only that one may have it.
                let until_exit_ns = launch.until_exit_ns.take();
                events.push(HostEvent::Launch(id, Launch { until_exit_ns, ..launch.clone() }));
                (id, launch.at_ns) = next;
            }
            events.push(HostEvent::Launch(id, launch));
        }
    }
}

/// Fetches what the coming launches' work will be added to: first a scope, and later its total.
#[inline(always)]
pub(super) fn prefetch_spans(events: &[HostEvent]) {
    let scope_at = |at: usize| match events.get(at)? {
        HostEvent::Launch(_, launch) => launch.owner.scope(),
        _ => None,
    };
    scope_at(16).into_iter().for_each(prefetch_shared);
    scope_at(8).into_iter().for_each(|scope| prefetch_shared(&scope.total));
}

#[inline(always)]
fn prefetch_shared<T>(value: &Arc<T>) {
    /// The counts lie before the value, and the two seldom begin a cache line.
    type WithCounts<T> = ([usize; 2], T, [u8; 48]);
    os::prefetch(Arc::as_ptr(value).wrapping_byte_sub(16).cast::<WithCounts<T>>());
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_event_fits_in_a_cache_line() {
        assert!(size_of::<super::HostEvent>() <= 64);
    }
}
