//! Where launching threads and AMD's threads leave what they saw, for the joiner to pick up.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use thread_local::ThreadLocal;

use super::progress::Progress;
use crate::activity::attribution::{LayerState, Owner, entered};
use crate::activity::source::{End, Expect, device};
use crate::base::os;
use crate::base::sync::lock;
use crate::record::{DeviceId, DeviceInfo, Kinds, RawOp, SpanPath, Thread};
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
    pub(super) progress: Progress,
}

/// A span entry that has ended.
pub(crate) struct Entry {
    pub(crate) layer: Arc<LayerState>,
    pub(crate) name: &'static str,
    /// The span's path, if GPU work was launched during the entry.
    pub(crate) launched_from: Option<Arc<SpanPath>>,
    pub(crate) time: Range<u64>,
    pub(crate) is_out_of_order: bool,
}

/// What a thread of the program did.
pub(super) enum HostEvent {
    Launch(u64, Launch),
    Entry(Entry, Arc<Thread>),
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
    by_thread: ThreadLocal<Mutex<Vec<HostEvent>>>,
    /// For launches outside spans. They may come from a thread's teardown, where `ThreadLocal` panics.
    shared: Mutex<Vec<HostEvent>>,
    finished: Mutex<Finished>,
    pub(super) joiner: OnceLock<std::thread::Thread>,
    pub(super) is_joiner_asleep: AtomicBool,
}

impl Inbox {
    #[inline]
    pub(super) fn launched(&self, id: u64, kinds: Kinds, expect: Expect) {
        let at_ns = os::now_ns();
        let wants_kinds = |layer: &LayerState| layer.selection.kinds.overlaps(kinds);
        let (mut owner, thread) =
            entered::owner(|it| wants_kinds(it) && it.selection.may_collect());
        let is_chosen = owner.scope().and_then(|scope| scope.is_chosen);
        if owner.layer().is_some_and(|it| wants_kinds(it) && it.selection.collects(is_chosen)) {
            owner.scope().into_iter().for_each(|scope| scope.mark_launched());
        } else {
            owner.scope().filter(|it| wants_kinds(&it.layer)).inspect(|it| it.mark_partial());
            owner = Owner::Nobody;
        }
        let buffer =
            if owner.scope().is_some() { self.by_thread.get_or_default() } else { &self.shared };
        let launch = Launch { at_ns, owner, thread, progress: Progress::new(expect) };
        self.post(buffer, HostEvent::Launch(id, launch), MAX_WAITING);
    }

    pub(super) fn entry(&self, entry: Entry) {
        let room = if entry.launched_from.is_some() { MAX_WAITING } else { MAX_FOR_TIMELINE };
        let event = HostEvent::Entry(entry, entered::this_thread());
        self.post(self.by_thread.get_or_default(), event, room);
    }

    /// These have room of their own, as a full buffer is one cause of them.
    pub(super) fn partial(&self, layer: LayerKey, path: Arc<SpanPath>) {
        self.post(
            self.by_thread.get_or_default(),
            HostEvent::Partial(layer, path),
            2 * MAX_WAITING,
        );
    }

    #[inline]
    fn post(&self, buffer: &Mutex<Vec<HostEvent>>, event: HostEvent, room: usize) {
        let mut events = lock(buffer);
        if events.len() >= room {
            drop(events);
            return count_as_missed(event);
        }
        events.push(event);
        drop(events);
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

#[cold]
fn count_as_missed(event: HostEvent) {
    match event {
        // Its operation will be unattributed, so the totals of its spans lack it.
        HostEvent::Launch(_, launch) => {
            launch.owner.scope().into_iter().for_each(|scope| scope.count_unanswered());
        }
        HostEvent::Partial(..) => {}
        HostEvent::Entry(entry, _) => {
            let [all, with_launches] = &entry.layer.missed_entries;
            all.fetch_add(1, Ordering::Relaxed);
            with_launches.fetch_add(entry.launched_from.is_some().into(), Ordering::Relaxed);
        }
    }
}
