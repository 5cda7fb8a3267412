//! Where launching threads and AMD's threads leave what they saw, for the joiner to pick up.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use thread_local::ThreadLocal;
use tracing::Metadata;

use super::progress::Progress;
use crate::activity::attribution::entered::{self, Caller};
use crate::activity::attribution::{LayerState, Owner};
use crate::activity::source::{End, Expect, device};
use crate::base::os;
use crate::base::sync::{CachePadded, lock};
use crate::record::{
    CallKind, DeviceId, DeviceInfo, Field, Kinds, RawCall, RawOp, SpanPath, Thread,
};
use crate::spans::LayerKey;

/// Per buffer. Only a joiner that has been starved for a second or so lets one fill.
const MAX_WAITING: usize = 1 << 18;
/// A tight loop makes spans faster than a timeline takes them, and must leave room for launches.
const MAX_FOR_TIMELINE: usize = MAX_WAITING / 2;
/// Far more than a machine has, so that records full of nonsense cannot use up memory.
const MAX_DEVICES: usize = 1024;

/// A call that queued GPU work.
pub(super) struct Launch {
    pub(super) at_ns: u64,
    pub(super) owner: Owner,
    pub(super) thread: Arc<Thread>,
    pub(super) for_thread: u64,
    pub(super) is_fused: bool,
    pub(super) progress: Progress,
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

/// What a thread of the program did.
pub(super) enum HostEvent {
    Launch(u64, Launch),
    Entry(Entry, Arc<Thread>),
    Call(Box<Call>),
    /// The layer did not collect all the work of a span at this path.
    Partial(LayerKey, Arc<SpanPath>),
}

/// What the sources reported.
#[derive(Default)]
pub(super) struct Finished {
    pub(super) ops: Vec<RawOp>,
    /// These come after `ops`.
    pub(super) ends: Vec<(u64, End)>,
    pub(super) lost: u64,
    /// All devices that were ever seen.
    pub(super) devices: Vec<(DeviceId, DeviceInfo)>,
}

#[derive(Default)]
pub(super) struct Inbox {
    by_thread: ThreadLocal<CachePadded<Mutex<Vec<HostEvent>>>>,
    /// For launches outside spans. They may come from a thread's teardown, where `ThreadLocal` panics.
    shared: CachePadded<Mutex<Vec<HostEvent>>>,
    finished: CachePadded<Mutex<Finished>>,
    pub(super) joiner: OnceLock<std::thread::Thread>,
    pub(super) is_joiner_asleep: AtomicBool,
    /// The tracer may be stopped as soon as the pending work is in.
    pub(super) is_stop_near: AtomicBool,
}

impl Inbox {
    #[inline]
    pub(super) fn launched(&self, id: u64, kinds: Kinds, expect: Expect) {
        let at_ns = os::now_ns();
        let wants_kinds = |layer: &LayerState| layer.selection.kinds.overlaps(kinds);
        let Caller { mut owner, thread, for_thread, is_fused } =
            entered::caller(kinds == Kinds::COPIES, |it| {
                wants_kinds(it) && it.selection.may_collect()
            });
        if is_collected(&owner, wants_kinds) {
            owner.scope().into_iter().for_each(|scope| scope.mark_launched());
        } else {
            owner = leave_out(owner, kinds);
        }
        let Some(mut events) = with_room(self.buffer_for(&owner), MAX_WAITING) else {
            return count_as_missing(owner);
        };
        let progress = Progress::new(expect);
        let launch = || Launch { at_ns, owner, thread, for_thread, is_fused, progress };
        // Unlike `push`, this makes it in place.
        events.extend(std::iter::once_with(|| HostEvent::Launch(id, launch())));
        self.posted(events);
    }

    /// Returns false if there was no room for it.
    pub(super) fn called(&self, raw: RawCall) -> bool {
        let wants_calls = |layer: &LayerState| layer.options.has_host_calls;
        let is_copy = matches!(raw.kind, CallKind::Copy { .. });
        let Caller { mut owner, for_thread, .. } =
            entered::caller(is_copy, |it| wants_calls(it) && it.selection.may_collect());
        if !is_collected(&owner, wants_calls) {
            if !raw.kind.changes_memory() {
                return true;
            }
            owner = Owner::Nobody;
        }
        // One buffer keeps all threads' allocations and frees in order.
        let buffer = if raw.kind.changes_memory() { &self.shared } else { self.buffer_for(&owner) };
        let call = Box::new(Call { raw, owner, for_thread });
        self.post(buffer, HostEvent::Call(call), MAX_WAITING)
    }

    #[inline(always)]
    fn buffer_for(&self, owner: &Owner) -> &Mutex<Vec<HostEvent>> {
        if owner.scope().is_some() { self.by_thread.get_or_default() } else { &self.shared }
    }

    pub(super) fn entry(&self, layer: &LayerState, entry: Entry) {
        let has_launched = entry.launched_from.is_some();
        let room = if has_launched { MAX_WAITING } else { MAX_FOR_TIMELINE };
        let event = HostEvent::Entry(entry, entered::this_thread());
        if !self.post(self.by_thread.get_or_default(), event, room) {
            let [all, with_launches] = &layer.missed_entries;
            all.fetch_add(1, Ordering::Relaxed);
            with_launches.fetch_add(has_launched.into(), Ordering::Relaxed);
        }
    }

    /// These have room of their own, as a full buffer is one cause of them.
    pub(super) fn partial(&self, layer: LayerKey, path: Arc<SpanPath>) {
        self.post(
            self.by_thread.get_or_default(),
            HostEvent::Partial(layer, path),
            2 * MAX_WAITING,
        );
    }

    /// Returns whether there was room for the event.
    #[inline(always)]
    fn post(&self, buffer: &Mutex<Vec<HostEvent>>, event: HostEvent, room: usize) -> bool {
        let Some(mut events) = with_room(buffer, room) else { return false };
        events.push(event);
        self.posted(events);
        true
    }

    #[inline(always)]
    fn posted(&self, events: MutexGuard<'_, Vec<HostEvent>>) {
        let end = events.as_ptr_range().end;
        drop(events);
        // The joiner's core has read that memory last, and the unlock after a push would wait for it.
        os::prefetch(end.wrapping_add(2));
        self.wake_joiner();
    }

    /// Takes all of `ops`.
    pub(super) fn finished(&self, ops: &mut Vec<RawOp>) {
        let mut finished = lock(&self.finished);
        let room = MAX_WAITING.saturating_sub(finished.ops.len());
        finished.lost += ops.len().saturating_sub(room) as u64;
        ops.truncate(room);
        for op in ops.iter_mut().filter(|op| op.device != DeviceId::UNKNOWN) {
            if !finished.knows(op.device) && finished.devices.len() < MAX_DEVICES {
                drop(finished);
                // All at once, as the runtime may be gone when another's first operation comes.
                let described = device::describe_all();
                self.add_devices(described.into_iter().chain([(op.device, DeviceInfo::default())]));
                finished = lock(&self.finished);
            }
            if !finished.knows(op.device) {
                op.device = DeviceId::UNKNOWN;
            }
        }
        finished.ops.append(ops);
        drop(finished);
        self.wake_joiner();
    }

    pub(super) fn add_devices(&self, devices: impl IntoIterator<Item = (DeviceId, DeviceInfo)>) {
        let mut finished = lock(&self.finished);
        for device in devices {
            if !finished.knows(device.0) {
                finished.devices.push(device);
            }
        }
    }

    pub(super) fn ended(&self, id: u64, end: End) {
        let mut finished = lock(&self.finished);
        // Once operations have been dropped, no launch is known to be whole.
        if finished.ends.len() < MAX_WAITING && finished.ops.len() < MAX_WAITING {
            finished.ends.push((id, end));
        }
        drop(finished);
        self.wake_joiner();
    }

    pub(super) fn lost(&self, count: u64) {
        let lost = &mut lock(&self.finished).lost;
        *lost = lost.saturating_add(count);
    }

    #[inline]
    pub(super) fn wake_joiner(&self) {
        if self.is_joiner_asleep.load(Ordering::SeqCst)
            && self.is_joiner_asleep.swap(false, Ordering::SeqCst)
        {
            self.joiner.get().into_iter().for_each(std::thread::Thread::unpark);
        }
    }

    /// Wakes the joiner also between two rounds that are due anyway.
    pub(super) fn hurry_joiner(&self) {
        if !self.is_stop_near.swap(true, Ordering::SeqCst) {
            self.joiner.get().into_iter().for_each(std::thread::Thread::unpark);
        }
    }

    /// Moves everything into the joiner's emptied buffers. Finished work is taken first, so that
    /// the launch of each operation is sure to have been taken too.
    pub(super) fn take(&self, taken: &mut Finished, events: &mut Vec<HostEvent>) {
        let mut finished = lock(&self.finished);
        std::mem::swap(&mut taken.ops, &mut finished.ops);
        std::mem::swap(&mut taken.ends, &mut finished.ends);
        taken.lost = std::mem::take(&mut finished.lost);
        taken.devices.extend_from_slice(&finished.devices[taken.devices.len()..]);
        drop(finished);
        for buffer in self.by_thread.iter().chain([&self.shared]) {
            let mut buffer = lock(buffer);
            if events.is_empty() {
                std::mem::swap(events, &mut buffer);
            } else {
                events.append(&mut buffer);
            }
        }
    }
}

impl Finished {
    fn knows(&self, device: DeviceId) -> bool {
        self.devices.iter().any(|(id, _)| *id == device)
    }
}

#[inline]
fn is_collected(owner: &Owner, is_wanted: impl Fn(&LayerState) -> bool) -> bool {
    let is_chosen = owner.scope().and_then(|scope| scope.is_chosen);
    owner.layer().is_some_and(|layer| is_wanted(layer) && layer.selection.collects(is_chosen))
}

/// The owner of a launch that is not collected.
#[inline(never)]
fn leave_out(owner: Owner, kinds: Kinds) -> Owner {
    owner
        .scope()
        .filter(|it| it.layer.selection.kinds.overlaps(kinds))
        .inspect(|it| it.mark_partial());
    Owner::Nobody
}

/// The operation of a launch that found no room will be unattributed, so its spans' totals lack it.
#[cold]
fn count_as_missing(owner: Owner) {
    if let Owner::Span(scope) = owner {
        scope.add_unanswered(1, 0);
        scope.mark_partial();
    }
}

#[inline(always)]
fn with_room(
    buffer: &Mutex<Vec<HostEvent>>,
    room: usize,
) -> Option<MutexGuard<'_, Vec<HostEvent>>> {
    Some(lock(buffer)).filter(|events| events.len() < room)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_event_fits_in_a_cache_line() {
        assert!(size_of::<super::HostEvent>() <= 64);
    }
}
