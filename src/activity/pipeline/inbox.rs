//! Where launching threads and AMD's threads leave what they saw, for the joiner to pick up.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use thread_local::ThreadLocal;

use super::host_events::{Call, Entry, HostEvent, HostEvents, Launch};
use super::progress::Progress;
use crate::activity::attribution::entered::{self, Caller};
use crate::activity::attribution::{LayerState, Owner};
use crate::activity::source::{End, Expect, device};
use crate::base::os;
use crate::base::sync::{CachePadded, lock};
use crate::record::{CallKind, DeviceId, DeviceInfo, Kinds, RawCall, RawOp, SpanPath};
use crate::spans::LayerKey;

/// Per buffer. Only a joiner that has been starved for a second or so lets one fill.
const MAX_WAITING: usize = 1 << 18;
/// A tight loop makes spans faster than a timeline takes them, and must leave room for launches.
const MAX_FOR_TIMELINE: usize = MAX_WAITING / 2;
/// Far more than a machine has, so that records full of nonsense cannot use up memory.
const MAX_DEVICES: usize = 1024;

type Buffer = Mutex<HostEvents>;

thread_local! {
    /// The buffer of this thread's last launch, if that was its own work.
    static LAUNCH_BUFFER: Cell<Option<&'static Buffer>> = const { Cell::new(None) };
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

/// What the joiner has taken.
#[derive(Default)]
pub(super) struct Taken {
    pub(super) finished: Finished,
    pub(super) events: Vec<HostEvent>,
    /// Swapped with each buffer, so that no thread waits while its events are moved.
    spare: HostEvents,
}

#[derive(Default)]
pub(super) struct Inbox {
    by_thread: ThreadLocal<CachePadded<Buffer>>,
    /// For launches outside spans. They may come from a thread's teardown, where `ThreadLocal` panics.
    shared: CachePadded<Buffer>,
    finished: CachePadded<Mutex<Finished>>,
    pub(super) joiner: OnceLock<std::thread::Thread>,
    pub(super) is_joiner_asleep: AtomicBool,
    /// The tracer may be stopped as soon as the pending work is in.
    pub(super) is_stop_near: AtomicBool,
}

impl Inbox {
    #[inline(always)]
    pub(super) fn launched(&'static self, id: u64, kinds: Kinds, expect: Expect) {
        let at_ns = os::now_ns();
        if !repeat_launch(id, at_ns, kinds, expect) {
            self.post_launch(id, at_ns, kinds, expect);
        }
    }

    #[inline(never)]
    fn post_launch(&'static self, id: u64, at_ns: u64, kinds: Kinds, expect: Expect) {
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
        let buffer = self.buffer_for(&owner);
        LAUNCH_BUFFER
            .set((owner.scope().is_some() && for_thread == thread && !is_fused).then_some(buffer));
        let progress = Progress::new(expect);
        let is_shown =
            |layer: &Arc<LayerState>| owner.scope().is_none() || layer.options.has_timeline;
        let thread = owner.layer().is_some_and(is_shown).then(entered::this_thread);
        let launch = Launch {
            at_ns,
            owner,
            thread,
            for_thread: for_thread as u32,
            is_fused,
            progress,
            repeats: 0,
            until_exit_ns: None,
        };
        if let Err(HostEvent::Launch(_, launch)) =
            self.post(buffer, HostEvent::Launch(id, launch), MAX_WAITING)
        {
            count_as_missing(launch.owner);
        }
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
        self.post(buffer, HostEvent::Call(call), MAX_WAITING).is_ok()
    }

    #[inline(always)]
    fn buffer_for(&self, owner: &Owner) -> &Buffer {
        if owner.scope().is_some() { self.by_thread.get_or_default() } else { &self.shared }
    }

    pub(super) fn entry(&self, layer: &LayerState, entry: Entry) {
        let is_noted = |buffer| lock::<HostEvents>(buffer).end_entry_of_last_launch(&entry);
        if !layer.options.has_timeline && LAUNCH_BUFFER.get().is_some_and(is_noted) {
            return;
        }
        let has_launched = entry.launched_from.is_some();
        let room = if has_launched { MAX_WAITING } else { MAX_FOR_TIMELINE };
        let event = HostEvent::Entry(entry, entered::this_thread());
        if self.post(self.by_thread.get_or_default(), event, room).is_err() {
            let [all, with_launches] = &layer.missed_entries;
            all.fetch_add(1, Ordering::Relaxed);
            with_launches.fetch_add(has_launched.into(), Ordering::Relaxed);
        }
    }

    /// These have room of their own, as a full buffer is one cause of them.
    pub(super) fn partial(&self, layer: LayerKey, path: Arc<SpanPath>) {
        let _ = self.post(
            self.by_thread.get_or_default(),
            HostEvent::Partial(layer, path),
            2 * MAX_WAITING,
        );
    }

    /// Gives the event back if there is no room for it.
    #[inline(always)]
    fn post(&self, buffer: &Buffer, event: HostEvent, room: usize) -> Result<(), HostEvent> {
        let mut events = lock(buffer);
        if events.len() >= room {
            return Err(event);
        }
        events.push(event);
        drop(events);
        self.wake_joiner();
        Ok(())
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

    /// Replaces what the joiner has taken before with all that is new. Finished work is taken first, so that
    /// the launch of each operation is sure to have been taken too.
    pub(super) fn take(&self, Taken { finished: taken, events, spare }: &mut Taken) {
        // Only a round that has panicked leaves any.
        taken.ops.clear();
        events.clear();
        let mut finished = lock(&self.finished);
        std::mem::swap(&mut taken.ops, &mut finished.ops);
        std::mem::swap(&mut taken.ends, &mut finished.ends);
        taken.lost = std::mem::take(&mut finished.lost);
        taken.devices.extend_from_slice(&finished.devices[taken.devices.len()..]);
        drop(finished);
        for buffer in self.by_thread.iter().chain([&self.shared]) {
            let mut buffer = lock(buffer);
            if buffer.len() > 0 {
                std::mem::swap(spare, &mut buffer);
                drop(buffer);
                spare.move_to(events);
            }
        }
    }
}

impl Finished {
    fn knows(&self, device: DeviceId) -> bool {
        self.devices.iter().any(|(id, _)| *id == device)
    }
}

/// Handles the usual launch, which is like the last thing that its thread did. Returns whether it
/// was one. The joiner has been woken for that earlier launch.
#[inline(always)]
fn repeat_launch(id: u64, at_ns: u64, kinds: Kinds, expect: Expect) -> bool {
    let Some((buffer, scope)) = LAUNCH_BUFFER.get().zip(entered::unchanged_scope()) else {
        return false;
    };
    let mut events = lock(buffer);
    events.len() < MAX_WAITING
        && events.repeat(id, at_ns, |Launch { owner, progress, .. }| {
            owner.scope().is_some_and(|it| Arc::as_ptr(it).addr() == scope.get())
                && progress.expect == expect
                && is_collected(owner, |layer| layer.selection.kinds.overlaps(kinds))
        })
}

#[inline(always)]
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
