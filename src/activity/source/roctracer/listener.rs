//! Takes notes of HIP's calls while tracing is on. This runs on the program's threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::calls::{Calls, InCall};
use super::code::ModuleIds;
use super::copies::LastWork;
use super::launches::Launches;
use super::notes::Note;
use super::streams::{Change, MAX_DELAY, StreamId, Streams};
use crate::activity::source::hip_calls::{Captures, HostCalls};
use crate::activity::source::tracer::Sink;
use crate::base::os;
use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::sys::tracer::arguments::{Arguments, Made};
use crate::sys::tracer::calls::{Effect, Work};
use crate::sys::tracer::code_ids::code_ids;
use crate::sys::tracer::hip::{DEFAULT_STREAM, HipCalls, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sys::tracer::hip_handlers::Handlers;

/// Our threads that call HIP have names that start so.
pub(super) const THREAD_PREFIX: &str = "gpu-fetch";

/// What each launch needs comes first, to share a cache line.
#[repr(C)]
pub(super) struct Listener {
    pub(super) sink: &'static dyn Sink,
    /// Counts the changes of subscription. A call that was under way at one may never be seen to end.
    pub(super) switches: AtomicU64,
    /// While it is off, only memory, captures and graphs are followed.
    pub(super) is_tracing: AtomicBool,
    pub(super) in_call: InCall,
    /// Take it after `launches`, and call HIP under neither.
    pub(super) calls: ForkSafeMutex<Calls>,
    pub(super) hip: HipCalls,
    pub(super) handlers: Option<Handlers>,
    pub(super) host: HostCalls,
    pub(super) captures: Captures,
    /// The program has queued a function for the CPU, or a graph, whose launch ends with one.
    pub(super) has_callbacks: AtomicBool,
    /// The highest id of a call that was heard while tracing was off.
    pub(super) last_untraced_id: AtomicU64,
    is_hip_6: bool,
    launches: ForkSafeMutex<Launches>,
    /// Hashes of kernel launches that have succeeded. Asking HIP each time costs 3% of a launch.
    pub(super) good_launches: [AtomicU64; 512],
    /// Code that is built for per-thread streams passes the default stream's handle for them.
    pub(super) may_capture_by_default_handle: AtomicBool,
    pub(super) device_count: OnceLock<u32>,
    pub(super) has_heard_call: AtomicBool,
    pub(super) has_heard_probe: AtomicBool,
    pub(super) is_interrupted: AtomicBool,
    fork_generation: u32,
}

impl Listener {
    pub(super) fn new(
        sink: &'static dyn Sink,
        hip: HipCalls,
        handlers: Option<Handlers>,
        is_hip_6: bool,
        are_all_estimates: bool,
    ) -> Self {
        Self {
            sink,
            host: HostCalls::new(sink, hip.clone()),
            captures: Captures::new(sink, hip.clone()),
            is_tracing: AtomicBool::new(false),
            has_callbacks: AtomicBool::new(false),
            last_untraced_id: AtomicU64::new(0),
            switches: AtomicU64::new(0),
            hip,
            handlers,
            is_hip_6,
            in_call: InCall::default(),
            calls: ForkSafeMutex::default(),
            launches: ForkSafeMutex::new(Launches::new(is_hip_6, are_all_estimates)),
            good_launches: std::array::from_fn(|_| AtomicU64::new(0)),
            may_capture_by_default_handle: AtomicBool::new(false),
            device_count: OnceLock::new(),
            has_heard_call: AtomicBool::new(false),
            has_heard_probe: AtomicBool::new(false),
            is_interrupted: AtomicBool::new(false),
            fork_generation: fork_generation(),
        }
    }

    /// roctracer has one callback and one pool for each kind of event. The last client to ask gets
    /// them, and any client can stop it for all, without a word to the others.
    pub(super) fn interrupt(&self) {
        if !self.is_interrupted.swap(true, Relaxed) {
            self.host.has_missed.store(true, Relaxed);
            self.sink.interrupted(
                "other code in the process, such as PyTorch's profiler, has taken over or stopped \
                 roctracer, which serves one client",
            );
        }
    }

    pub(super) fn calls(&self) -> MutexGuard<'_, Calls> {
        let mut calls = self.calls.lock();
        calls.end_series(&self.in_call);
        calls
    }

    /// Gives `work` the launches with all notes read, and sends on what has finished.
    pub(super) fn with_launches<R>(&self, work: impl FnOnce(&mut Launches) -> R) -> R {
        let mut launches = self.launches.lock();
        std::mem::swap(&mut self.calls().notes, &mut launches.notes);
        launches.read_notes();
        let result = work(&mut launches);
        launches.send(self.sink);
        result
    }

    /// Runs `work` if every launch has its records, and holds up new launches meanwhile. Returns
    /// whether it did.
    pub(super) fn if_all_work_is_in(&self, work: impl FnOnce()) -> bool {
        self.with_launches(|launches| {
            let calls = self.calls();
            (launches.are_all_in() && calls.notes.list.is_empty()).then(work).is_some()
        })
    }

    /// Waits, with no lock held, for as long as a call of our threads is in the way.
    pub(super) fn wait_while(&self, is_in_the_way: impl Fn(&Streams) -> bool) {
        // A forked child lacks those threads.
        while is_in_the_way(&self.calls().streams) && self.fork_generation == fork_generation() {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub(super) fn note(&self, mut calls: MutexGuard<'_, Calls>, note: Note) {
        calls.notes.list.push(note);
        self.unlock(calls);
    }

    pub(super) fn unlock(&self, calls: MutexGuard<'_, Calls>) {
        if calls.is_full() {
            drop(calls);
            self.with_launches(|_| ());
        }
    }

    pub(super) fn current_device(&self) -> u32 {
        self.hip.device_of(DEFAULT_STREAM).unwrap_or(0)
    }

    /// Also takes the lock, as nearly every caller needs it next.
    #[inline]
    pub(super) fn stream_id(&self, handle: usize) -> (MutexGuard<'_, Calls>, StreamId) {
        let device = if handle <= PER_THREAD_STREAM { self.current_device() } else { 0 };
        let mut calls = self.calls();
        let id = calls.streams.id(handle, device);
        (calls, id)
    }

    fn begin_change(&self, id: u64, change: Change) {
        let mut calls = self.calls();
        calls.streams.begin(id, change);
        if let Change::Destroy(stream @ StreamId::Created(_)) = change {
            calls.streams.remove(stream);
        }
        drop(calls);
        let began = Instant::now();
        self.wait_while(|streams| streams.is_in_the_way_of(change, began.elapsed() < MAX_DELAY));
    }

    /// Keeps `Stream::last_work` up to date, as a call returns.
    fn follow_waits(&self, arguments: &Arguments<'_>) {
        match (arguments.effect(), arguments.stream()) {
            (Effect::SynchronizeStream, Some(handle)) if !self.hip.has_failed() => {
                let (mut calls, id) = self.stream_id(handle);
                let thread = calls.streams.this_thread();
                calls.streams.get(id).into_iter().for_each(|it| it.synchronized(thread));
            }
            (Effect::SynchronizeDevice, _) if !self.hip.has_failed() => {
                let device = self.current_device();
                let streams = &mut self.calls().streams;
                let thread = streams.this_thread();
                streams.device_synchronized(device, thread);
            }
            (Effect::WaitForEvent, Some(handle)) => {
                let (mut calls, id) = self.stream_id(handle);
                calls
                    .streams
                    .get(id)
                    .into_iter()
                    .for_each(|it| it.last_work = it.last_work.max(LastWork::Kernel));
            }
            _ => {}
        }
    }

    /// HIP 7.2 takes the names for a graph's records from the graph, and crashes if that has been
    /// destroyed between the end of its work and the writing of those records.
    fn let_hip_report(&self) {
        let Some(mut handlers) = self.handlers.clone() else { return };
        let mut has_run = || handlers.queue().is_some_and(|it| it.recv_timeout(MAX_DELAY).is_ok());
        let _ = (0..Handlers::ROUNDS).all(|_| has_run());
        handlers.release();
    }

    /// Once an event is the last thing on a stream, only a wait for the stream makes HIP report the
    /// work before it. We cannot wait for the default stream or another thread's, so ask first.
    fn query_before_event(&self, handle: usize) {
        let (mut calls, id) = self.stream_id(handle);
        let is_due = calls.streams.get(id).is_some_and(|it| std::mem::take(&mut it.has_new_work));
        drop(calls);
        if is_due {
            self.hip.query(handle);
        }
    }

    #[inline]
    pub(super) fn trace_entry(&self, id: u64, arguments: &Arguments<'_>) {
        let stream = |handle| self.stream_id(handle).1;
        match (arguments.effect(), arguments.stream()) {
            (Effect::Probe, _) => self.has_heard_probe.store(true, Relaxed),
            (Effect::Launch(Work::Unknown), _) if os::thread_name().starts_with(THREAD_PREFIX) => {
                self.has_heard_probe.store(true, Relaxed);
            }
            (Effect::Launch(work), _) => self.launch(id, work, arguments),
            (Effect::BeginCapture, Some(DEFAULT_STREAM | LEGACY_STREAM)) => {
                self.may_capture_by_default_handle.store(true, Relaxed);
            }
            (Effect::BeginCapture | Effect::WaitForEvent, Some(handle @ PER_THREAD_STREAM..)) => {
                self.begin_change(id, Change::MayCapture(stream(handle)));
            }
            (Effect::RecordEvent, Some(handle @ ..=PER_THREAD_STREAM)) => {
                self.query_before_event(handle);
            }
            (Effect::DestroyStream, Some(handle)) => {
                self.begin_change(id, Change::Destroy(stream(handle)));
            }
            (Effect::ResetDevice, _) => self.begin_change(id, Change::ResetDevice),
            (effect @ (Effect::ChangeGraph | Effect::UpdateGraph | Effect::DestroyGraph), _) => {
                if effect == Effect::DestroyGraph && !self.is_hip_6 {
                    self.let_hip_report();
                }
                self.begin_change(id, Change::OfGraph);
                let executable = arguments.handle().unwrap_or(0);
                self.note(self.calls(), Note::Graph { executable, nodes: None, is_updated: false });
            }
            (Effect::UnloadModule, _) => {
                let module = arguments.handle().unwrap_or(0);
                self.note(self.calls(), Note::Module { module, ids: ModuleIds::default() });
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn trace_return(&self, id: u64, arguments: &Arguments<'_>, made: Option<Made<'_>>) {
        if let Effect::Launch(work) = arguments.effect() {
            return self.launch_returned(id, work, arguments);
        }
        self.calls().streams.end(id);
        self.follow_waits(arguments);
        let note = match made {
            Some(Made::Graph { executable, nodes }) => Note::Graph {
                executable,
                nodes,
                is_updated: arguments.effect() == Effect::UpdateGraph,
            },
            Some(Made::Module { module, elf }) => Note::Module { module, ids: code_ids(&elf) },
            Some(Made::Function { function, module, symbol }) => {
                Note::Function { function, module, symbol: symbol.into() }
            }
            None => return,
        };
        self.note(self.calls(), note);
    }
}
