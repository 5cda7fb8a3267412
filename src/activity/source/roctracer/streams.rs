//! The streams that the program has launched on, and when it is safe for us to ask HIP about them.
//!
//! Asking about a stream that is being captured spoils the capture, and asking about one that is
//! being destroyed crashes. So a call that could do either waits for our question about its stream,
//! and no question starts during such a call.
//!
//! A wait for the device keeps every stream alive. One that is destroyed meanwhile would be freed
//! later, on our thread, while HIP 6.3 may read it on another. So its destruction waits too.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::copies::LastWork;
use crate::base::os;
use crate::sys::tracer::hip::{DEFAULT_STREAM, LEGACY_STREAM, PER_THREAD_STREAM};

/// Streams beyond this many have no number, and are reached only by a wait for their device.
const MAX: usize = 4096;

/// The longest that a call of the program waits for one of ours that may be waiting for the GPU,
/// whose work could depend on that thread. By then ours is past HIP's check for a capture.
pub(super) const MAX_DELAY: Duration = Duration::from_millis(500);

thread_local! {
    /// Made inside a HIP call, so it is dropped before HIP destroys the thread's streams.
    static THIS_THREAD: OnceCell<ThisThread> = const { OnceCell::new() };
}

struct ThisThread {
    id: u64,
    running: Option<Arc<()>>,
    is_waiting_for_device: Arc<AtomicBool>,
}

impl Drop for ThisThread {
    fn drop(&mut self) {
        self.running = None;
        fence(SeqCst);
        let began = Instant::now();
        while self.is_waiting_for_device.load(SeqCst) && began.elapsed() < MAX_DELAY {
            std::thread::sleep(Duration::from_micros(50));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum StreamId {
    Default { device: u32 },
    PerThread { device: u32, thread: u64 },
    Created(usize),
}

impl StreamId {
    /// What HIP calls the stream, on a thread where the handle means it.
    pub(super) fn handle(self) -> usize {
        match self {
            Self::Default { .. } => DEFAULT_STREAM,
            Self::PerThread { .. } => PER_THREAD_STREAM,
            Self::Created(handle) => handle,
        }
    }
}

pub(super) struct Stream {
    /// 0 for each device's default stream, and from 1 for the others in the order of their use.
    pub(super) number: u64,
    /// Its device, if HIP has said that the stream exists and is not being captured, and no call
    /// since then could have changed that.
    pub(super) runs_on: Option<u32>,
    pub(super) launches: u64,
    pub(super) last_work: LastWork,
    /// The ids of the latest launch and of its thread.
    pub(super) last_launch: (u64, u64),
    /// It has had a launch since it was last made to report its work.
    pub(super) has_new_work: bool,
}

impl Stream {
    /// `thread` has waited for the stream. Another thread's launch may have been queued too late.
    pub(super) fn synchronized(&mut self, thread: u64) {
        if self.last_launch.1 == thread && self.last_work != LastWork::Graph {
            (self.last_work, self.has_new_work) = (LastWork::NoKernel, false);
        }
    }
}

/// A call of the program that is under way, and the stream that it concerns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    MayCapture(StreamId),
    Destroy(StreamId),
    /// Destroying a graph destroys the streams that HIP made for its branches.
    OfGraph,
    ResetDevice,
}

#[derive(Default)]
pub(super) struct Streams {
    streams: FxHashMap<StreamId, Stream>,
    last_number: u64,
    /// By the id of the call.
    changes: Vec<(u64, Change)>,
    /// The threads that may have per-thread streams: whether each still runs, and its id.
    threads: Vec<(Weak<()>, u64)>,
    is_tracing: bool,
    /// What may be on a stream that is seen for the first time.
    unseen_work: LastWork,
    asked: Option<StreamId>,
    is_waiting_for_device: Arc<AtomicBool>,
}

impl Streams {
    pub(super) fn resume(&mut self) {
        self.is_tracing = true;
    }

    /// While tracing is off, streams are captured, destroyed and used without our knowledge.
    pub(super) fn suspend(&mut self, has_hip_run: bool) {
        self.is_tracing = false;
        self.unseen_work = if has_hip_run { LastWork::Kernel } else { LastWork::NoKernel };
        self.changes.clear();
        for stream in self.streams.values_mut() {
            (stream.runs_on, stream.last_work) = (None, LastWork::Kernel);
        }
    }

    /// The stream that `handle` means on this thread, whose current device is `device`.
    #[inline]
    pub(super) fn id(&mut self, handle: usize, device: u32) -> StreamId {
        match handle {
            DEFAULT_STREAM | LEGACY_STREAM => StreamId::Default { device },
            PER_THREAD_STREAM => StreamId::PerThread { device, thread: self.this_thread() },
            _ => StreamId::Created(handle),
        }
    }

    /// Gives the calling thread's id, and notes that its end may destroy streams.
    pub(super) fn this_thread(&mut self) -> u64 {
        let add = || {
            self.forget_ended_threads();
            let (id, running) = (os::thread_id(), Arc::new(()));
            self.threads.push((Arc::downgrade(&running), id));
            let is_waiting_for_device = self.is_waiting_for_device.clone();
            ThisThread { id, running: Some(running), is_waiting_for_device }
        };
        THIS_THREAD.try_with(|it| it.get_or_init(add).id).unwrap_or_else(|_| os::thread_id())
    }

    fn forget_ended_threads(&mut self) {
        self.threads.retain(|(running, id)| {
            let exists = running.strong_count() > 0
                || PathBuf::from(format!("/proc/self/task/{id}")).exists();
            if !exists {
                (self.streams).retain(
                    |it, _| !matches!(it, StreamId::PerThread { thread, .. } if thread == id),
                );
            }
            exists
        });
    }

    #[inline]
    pub(super) fn get(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.streams.get_mut(&id)
    }

    pub(super) fn get_or_add(&mut self, id: StreamId) -> Option<&mut Stream> {
        if self.streams.len() < MAX && !self.streams.contains_key(&id) {
            let is_default = matches!(id, StreamId::Default { .. });
            self.last_number += u64::from(!is_default);
            let stream = Stream {
                number: if is_default { 0 } else { self.last_number },
                runs_on: None,
                launches: 0,
                last_work: self.unseen_work,
                last_launch: (0, 0),
                has_new_work: false,
            };
            self.streams.insert(id, stream);
        }
        self.get(id)
    }

    pub(super) fn device_synchronized(&mut self, device: u32, thread: u64) {
        let on_device = self.streams.values_mut().filter(|it| it.runs_on == Some(device));
        on_device.for_each(|stream| stream.synchronized(thread));
    }

    /// The call must then wait until `is_in_the_way_of` is false.
    pub(super) fn begin(&mut self, call: u64, change: Change) {
        if self.changes.len() < MAX {
            self.changes.push((call, change));
        }
    }

    pub(super) fn end(&mut self, call: u64) {
        let Some(at) = self.changes.iter().position(|it| it.0 == call) else { return };
        match self.changes.swap_remove(at).1 {
            Change::MayCapture(id) => self.get(id).into_iter().for_each(|it| it.runs_on = None),
            Change::ResetDevice => self.streams.values_mut().for_each(|it| it.runs_on = None),
            Change::Destroy(_) | Change::OfGraph => {}
        }
    }

    /// Called before HIP frees the stream, as a new one may then get its address.
    pub(super) fn remove(&mut self, id: StreamId) {
        self.streams.remove(&id);
    }

    /// Whether a call of ours is under way that `change` has to wait for. `may_delay` is false once
    /// it has waited for `MAX_DELAY`.
    pub(super) fn is_in_the_way_of(&self, change: Change, may_delay: bool) -> bool {
        let is_waiting = self.is_waiting_for_device.load(SeqCst);
        match change {
            Change::MayCapture(id) => self.asked == Some(id) && may_delay,
            Change::Destroy(id) => self.asked == Some(id) || is_waiting && may_delay,
            Change::OfGraph => false,
            Change::ResetDevice => self.asked.is_some() || is_waiting,
        }
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// Returns whether HIP may be asked about the stream until `end_asking`.
    pub(super) fn begin_asking(&mut self, id: StreamId) -> bool {
        let is_affected = |&(_, change): &(u64, Change)| {
            [Change::MayCapture(id), Change::Destroy(id), Change::ResetDevice].contains(&change)
        };
        let exists = matches!(id, StreamId::Default { .. }) || self.streams.contains_key(&id);
        let may_ask = self.is_tracing && exists && !self.changes.iter().any(is_affected);
        self.asked = may_ask.then_some(id);
        may_ask
    }

    pub(super) fn end_asking(&mut self) {
        self.asked = None;
    }

    /// Returns whether a device may be waited for until `end_waiting`.
    pub(super) fn begin_waiting(&mut self) -> bool {
        self.is_waiting_for_device.store(true, SeqCst);
        fence(SeqCst);
        let may_wait = self.is_tracing && !self.is_destroying();
        self.is_waiting_for_device.store(may_wait, SeqCst);
        may_wait
    }

    /// Returns whether the wait reached all streams. HIP takes a stream off its list before it
    /// waits for the stream's last work, so the wait may have missed one that is being destroyed.
    pub(super) fn end_waiting(&mut self) -> bool {
        let is_whole = !self.is_destroying();
        self.is_waiting_for_device.store(false, SeqCst);
        is_whole
    }

    fn is_destroying(&mut self) -> bool {
        self.forget_ended_threads();
        self.changes.iter().any(|it| !matches!(it.1, Change::MayCapture(_)))
            || self.threads.iter().any(|(running, _)| running.strong_count() == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: StreamId = StreamId::Created(100);
    const B: StreamId = StreamId::Created(200);

    fn with_two() -> Streams {
        let mut streams = Streams::default();
        streams.resume();
        assert_eq!([A, B].map(|id| streams.get_or_add(id).unwrap().number), [1, 2]);
        streams
    }

    #[test]
    fn a_slow_answer_holds_up_only_the_calls_on_its_own_stream() {
        let mut streams = with_two();
        assert!(streams.begin_asking(A));
        let changes = [Change::Destroy(A), Change::MayCapture(A), Change::ResetDevice];
        assert!(changes.iter().all(|&change| streams.is_in_the_way_of(change, true)));
        assert!(!streams.is_in_the_way_of(Change::Destroy(B), true));
        assert!(!streams.is_in_the_way_of(Change::MayCapture(B), true));
        streams.end_asking();
        assert!(!changes.iter().any(|&change| streams.is_in_the_way_of(change, true)));
    }

    #[test]
    fn no_stream_is_asked_once_it_is_destroyed_or_while_its_capture_begins() {
        let mut streams = with_two();
        streams.begin(1, Change::MayCapture(A));
        assert_eq!([A, B].map(|id| streams.begin_asking(id)), [false, true]);
        streams.end(1);
        streams.remove(B);
        assert_eq!([A, B].map(|id| streams.begin_asking(id)), [true, false]);
        streams.suspend(true);
        assert!(!streams.begin_asking(A) && !streams.begin_waiting());
    }

    #[test]
    fn a_wait_proves_nothing_while_a_stream_is_being_destroyed() {
        let mut streams = with_two();
        assert!(streams.begin_waiting());
        streams.begin(1, Change::Destroy(A));
        assert_eq!(
            [true, false].map(|it| streams.is_in_the_way_of(Change::Destroy(A), it)),
            [true, false]
        );
        assert!(!streams.end_waiting() && !streams.begin_waiting());
        streams.end(1);
        assert!(streams.begin_waiting() && streams.end_waiting());
    }
}
