//! Takes notes of HIP's calls while tracing is on. This runs on the program's threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use super::calls::Calls;
use super::code::ModuleIds;
use super::copies::{LastWork, StatedCopy};
use super::launches::{KernelCall, LaunchCall, Launches, Note, Place};
use super::streams::{Change, MAX_DELAY, Stream, StreamId, Streams};
use crate::activity::source::hip_calls::{Captures, HostCalls};
use crate::activity::source::tracer::{End, Expect, Sink};
use crate::base::os;
use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::record::Kinds;
use crate::sys::tracer::arguments::{Arguments, Made};
use crate::sys::tracer::calls::{self, Effect, Work};
use crate::sys::tracer::code_ids::code_ids;
use crate::sys::tracer::hip::{DEFAULT_STREAM, HipCalls, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sys::tracer::hip_handlers::Handlers;

/// Our threads that call HIP have names that start so.
pub(super) const THREAD_PREFIX: &str = "gpu-fetch";

/// What each launch needs comes first, to share a cache line.
#[repr(C)]
pub(super) struct Listener {
    sink: &'static dyn Sink,
    /// Counts the changes of subscription. A call that was under way at one may never be seen to end.
    pub(super) switches: AtomicU64,
    /// While it is off, only memory, captures and graphs are followed.
    pub(super) is_tracing: AtomicBool,
    /// Take it after `launches`, and call HIP under neither.
    calls: ForkSafeMutex<Calls>,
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
    good_launches: [AtomicU64; 512],
    /// Code that is built for per-thread streams passes the default stream's handle for them.
    may_capture_by_default_handle: AtomicBool,
    device_count: OnceLock<u32>,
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
        calls.end_series();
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

    /// Runs `work` if every launch has its records, and holds up new launches meanwhile.
    pub(super) fn if_all_work_is_in<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        self.with_launches(|launches| {
            let calls = self.calls();
            (launches.are_all_in() && calls.notes.list.is_empty()).then(work)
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

    fn unlock(&self, calls: MutexGuard<'_, Calls>) {
        if calls.is_full() {
            drop(calls);
            self.with_launches(|_| ());
        }
    }

    fn current_device(&self) -> u32 {
        self.hip.device_of(DEFAULT_STREAM).unwrap_or(0)
    }

    /// Also takes the lock, as nearly every caller needs it next.
    #[inline]
    fn stream_id(&self, handle: usize) -> (MutexGuard<'_, Calls>, StreamId) {
        let device = if handle <= PER_THREAD_STREAM { self.current_device() } else { 0 };
        let mut calls = self.calls();
        let id = calls.streams.id(handle, device);
        (calls, id)
    }

    /// Handles a kernel's launch that continues a series. Returns whether it was one.
    #[inline(always)]
    pub(super) fn launch_in_series(&self, id: u64, arguments: &Arguments<'_>) -> bool {
        let Some((function, handle)) = arguments.kernel_and_stream() else { return false };
        let stream = match handle {
            DEFAULT_STREAM | LEGACY_STREAM => StreamId::Default { device: self.current_device() },
            PER_THREAD_STREAM => return false,
            _ => StreamId::Created(handle),
        };
        let switches = self.switches.load(Relaxed);
        let is_added = self.calls.lock().continue_series(stream, KernelCall { id, function });
        if is_added {
            self.announce(id, Kinds::KERNELS, Expect::One, switches);
        }
        is_added
    }

    /// Handles the return of a series' launch, if one like it has succeeded. Returns whether it has.
    #[inline(always)]
    pub(super) fn return_in_series(&self, id: u64, arguments: &Arguments<'_>) -> bool {
        let hash = arguments.launch_hash();
        hash.is_some_and(|hash| self.good_launch(hash).load(Relaxed) == hash)
            && self.calls.lock().return_in_series(id)
    }

    #[inline(always)]
    fn good_launch(&self, hash: u64) -> &AtomicU64 {
        &self.good_launches[hash as usize % self.good_launches.len()]
    }

    /// `switches` is from before the launch was noted.
    #[inline(always)]
    fn announce(&self, id: u64, kinds: Kinds, expect: Expect, switches: u64) {
        self.sink.launched(id, kinds, expect);
        // A stop meanwhile may have ended the launch before the sink knew of it.
        if self.switches.load(Relaxed) != switches && !self.is_tracing.load(Relaxed) {
            self.sink.ended(id, End::Incomplete);
        }
    }

    fn launch(&self, id: u64, work: Work, arguments: &Arguments<'_>) {
        let (size, copy_kind) = (arguments.size(), arguments.copy_kind());
        if size == Some(0) {
            return;
        }
        let switches = self.switches.load(Relaxed);
        let mut call = LaunchCall {
            copy: StatedCopy::new(size, copy_kind),
            ..LaunchCall::new(work, arguments.handle(), Place { stream: None, device: None })
        };
        // Within one GPU HIP copies with a kernel, whose times are exact.
        let is_within_gpu = copy_kind == Some(calls::DEVICE_TO_DEVICE)
            && *self.device_count.get_or_init(|| self.hip.device_count()) == 1;
        let calls = match arguments.stream() {
            Some(handle) => self.put_on_stream(id, handle, &mut call),
            None => {
                call.may_be_empty = true;
                call.place.device = (work != Work::Kernels).then(|| self.current_device());
                Some(self.calls())
            }
        };
        let Some(mut calls) = calls else { return };
        call.may_start_early &= !is_within_gpu;
        let is_usual = work == Work::Kernel && !call.may_be_empty && call.handle.is_some();
        match call.place.stream.filter(|_| is_usual) {
            Some(stream) => calls.begin_series(id, stream, call),
            None => calls.notes.list.push(Note::Launched(id, call)),
        }
        self.unlock(calls);
        let (kinds, expect) = match work {
            Work::Kernel => (Kinds::KERNELS, Expect::One),
            Work::Kernels => (Kinds::KERNELS, Expect::Several),
            Work::Copy | Work::Fill => (Kinds::COPIES, Expect::One),
            Work::Transfers => (Kinds::COPIES, Expect::Several),
            Work::Graph => (Kinds::ALL, Expect::Several),
            Work::Unknown => (Kinds::ALL, Expect::Maybe),
        };
        self.announce(id, kinds, expect, switches);
    }

    /// Fills in what the stream says about `call`. `None` if the call only adds to a capture.
    #[inline]
    fn put_on_stream(
        &self,
        launch: u64,
        handle: usize,
        call: &mut LaunchCall,
    ) -> Option<MutexGuard<'_, Calls>> {
        let (mut calls, id) = self.stream_id(handle);
        let thread = calls.streams.this_thread();
        call.place.stream = Some(id);
        call.may_be_empty |=
            handle <= LEGACY_STREAM && self.may_capture_by_default_handle.load(Relaxed);
        if let Some(stream) = calls.streams.get(id).filter(|stream| stream.runs_on.is_some()) {
            call.place.device = stream.runs_on;
            add_to_stream(stream, launch, thread, call);
            return Some(calls);
        }
        drop(calls);
        // Asking would erase an error that a captured call leaves for the program to read.
        let may_ask = handle <= LEGACY_STREAM || !self.hip.has_failed();
        let is_capturing = may_ask.then(|| self.hip.is_capturing(handle)).flatten();
        // HIP 6 runs a graph that is launched into a capture, and HIP 7 captures it.
        if is_capturing == Some(true) && call.work != Work::Graph {
            return None;
        }
        let own_device = self.hip.device_of(handle);
        let runs_on = own_device.filter(|_| is_capturing == Some(false));
        call.may_be_empty |= runs_on.is_none();
        call.place.device = Some(own_device.unwrap_or_else(|| self.current_device()));
        calls = self.calls();
        if let Some(stream) = own_device.and_then(|_| calls.streams.get_or_add(id)) {
            stream.runs_on = runs_on;
        }
        calls.streams.get(id).into_iter().for_each(|it| add_to_stream(it, launch, thread, call));
        Some(calls)
    }

    #[inline]
    fn has_failed(&self, work: Work, arguments: &Arguments<'_>) -> bool {
        let Some(hash) = arguments.launch_hash() else {
            return matches!(work, Work::Kernel | Work::Graph) && self.hip.has_failed();
        };
        let good = self.good_launch(hash);
        if good.load(Relaxed) == hash {
            return false;
        }
        let has_failed = self.hip.has_failed();
        if !has_failed {
            good.store(hash, Relaxed);
        }
        has_failed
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
            let has_failed = self.has_failed(work, arguments);
            if has_failed || !self.calls.lock().return_in_series(id) {
                self.note(self.calls(), Note::Returned { id, has_failed });
            }
            return;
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

#[inline]
fn add_to_stream(stream: &mut Stream, launch: u64, thread: u64, call: &mut LaunchCall) {
    let (previous, by) = std::mem::replace(&mut stream.last_launch, (launch, thread));
    (call.stream_number, call.previous_launch) = (Some(stream.number), previous);
    call.may_start_early = call.work != Work::Copy
        || call.copy.may_start_early(stream.last_work)
        || previous != 0 && by != thread;
    stream.last_work = match call.work {
        Work::Copy => call.copy.as_last_work(),
        Work::Graph => LastWork::Graph,
        _ => LastWork::Kernel,
    };
    stream.launches += 1;
    stream.has_new_work = true;
}
