//! Runs a program under a layer of its own, and notes what it launched and what the crate said.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, OnceLock, RwLock};
use std::time::Duration;

use tracing::{Dispatch, Span, dispatcher, info_span};
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::{Handle, Report};
use tracing_roctx::capture::{self, Exclusion, Window};
use tracing_subscriber::prelude::*;

use super::machine::{Device, Replayable};
use super::program::{DEVICES, Place, Program, Slot, Step, StreamKind, Work};
use crate::support::gpu::hip::{CaptureMode, Stream, Wait};
use crate::support::gpu::{self, Event, Events, Truth};

const PATIENCE: Duration = Duration::from_secs(30);

/// Whether the program's window and switches let a launch in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collected {
    Yes,
    No,
    /// It was made during a switch, or outside all requests while a window was set.
    Maybe,
}

/// One operation that the program asked for.
#[derive(Clone, Debug)]
pub struct Launch {
    pub work: Work,
    /// The names and tags of the entered spans, outermost first.
    pub spans: Vec<(&'static str, u32)>,
    pub collected: Collected,
}

pub struct Outcome {
    pub launches: Vec<Launch>,
    /// The tags of the spans during which collection was off at some time.
    pub switched_spans: Vec<u32>,
    pub has_switched: bool,
    pub log: Vec<Truth>,
    pub ops: Vec<Event>,
    pub totals: Vec<Event>,
    pub report: Report,
}

/// What the threads of one run share.
struct Shared<'a> {
    program: &'a Program,
    devices: &'a [Device],
    handle: Handle,
    requests: Mutex<u64>,
    /// Goes up before and after each switch: modulo 4, it is 0 while on and 2 while off.
    switch_count: AtomicU64,
    /// Steps that destroy streams write, and the rest read. HIP 6 can crash in a launch on the
    /// default stream while another thread destroys a stream.
    destruction: RwLock<()>,
    /// A global capture writes. Waits and allocations, which would spoil it, read.
    global_capture: RwLock<()>,
    /// Calls that spoil any capture write. Captures read.
    any_capture: RwLock<()>,
    launches: Mutex<Vec<Launch>>,
    switched_spans: Mutex<Vec<u32>>,
}

pub fn run(program: &Program) -> Outcome {
    static OPENED: OnceLock<[Device; DEVICES]> = OnceLock::new();
    let mut builder = ActivityLayer::builder().with_hold_limit(PATIENCE);
    if let Some((skip, every)) = program.window {
        builder = builder.with_capture(Window::new("request").skip(skip).every(every));
    }
    let ((layer, guard), events) = (builder.build(), Events::default());
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(layer).with(events.clone()));
    let shared = &Shared {
        program,
        devices: OPENED.get_or_init(|| std::array::from_fn(Device::open)),
        handle: guard.handle(),
        requests: Mutex::default(),
        switch_count: AtomicU64::default(),
        destruction: RwLock::default(),
        global_capture: RwLock::default(),
        any_capture: RwLock::default(),
        launches: Mutex::default(),
        switched_spans: Mutex::default(),
    };
    let earlier_lines = gpu::truth().len();

    let (is_over, leftovers) = (&Barrier::new(program.threads.len() + 1), &Mutex::new(Vec::new()));
    let (ops, report) = std::thread::scope(|scope| {
        let start = |steps| {
            let dispatch = &dispatch;
            scope.spawn(move || {
                let mut thread = Thread::new(shared);
                // The other threads would wait for this one for ever.
                let body = std::panic::AssertUnwindSafe(|| thread.run_to_end(steps));
                if dispatcher::with_default(dispatch, || std::panic::catch_unwind(body)).is_err() {
                    std::process::abort();
                }
                thread.replaced.extend(thread.graphs.into_values());
                leftovers.lock().unwrap().push((thread.streams, thread.replaced));
                (0..1 + u8::from(program.threads_stay)).for_each(|_| _ = is_over.wait());
            })
        };
        let threads: Vec<_> = program.threads.iter().map(Vec::as_slice).map(start).collect();
        is_over.wait();
        if !program.threads_stay {
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
        let kept = (!program.ends_by_drop).then_some(guard);
        kept.iter().for_each(|guard| _ = guard.flush_timeout(PATIENCE));
        let figures = (events.ops(), shared.handle.report());
        if program.threads_stay {
            is_over.wait();
        }
        figures
    });

    for (ordinal, device) in shared.devices.iter().enumerate() {
        device.gpu.set_device(ordinal as i32);
        device.gpu.wait_for_device();
    }
    let gpu = &shared.devices[0].gpu;
    for (streams, graphs) in leftovers.lock().unwrap().drain(..) {
        graphs.iter().for_each(|it| gpu.destroy_graph(it.graph));
        streams.iter().filter(|it| is_created(it.0.1)).for_each(|it| gpu.destroy(*it.1));
    }
    Outcome {
        launches: shared.launches.lock().unwrap().clone(),
        switched_spans: shared.switched_spans.lock().unwrap().clone(),
        has_switched: shared.switch_count.load(SeqCst) > 0,
        log: gpu::truth().split_off(earlier_lines),
        ops,
        totals: events.totals(),
        report,
    }
}

fn is_created(kind: StreamKind) -> bool {
    matches!(kind, StreamKind::Blocking | StreamKind::Own(_))
}

struct Thread<'a> {
    shared: &'a Shared<'a>,
    /// Every stream that it has used.
    streams: BTreeMap<Place, Stream>,
    graphs: BTreeMap<Slot, Replayable>,
    /// Graphs whose slot another has taken.
    replaced: Vec<Replayable>,
    spans: Vec<(&'static str, u32)>,
    /// Whether the window chose the request that it is in.
    is_chosen: Option<bool>,
    is_capturing: bool,
    /// `Some` while this thread has collection switched off.
    off: Option<Option<Exclusion>>,
}

impl<'a> Thread<'a> {
    fn new(shared: &'a Shared<'a>) -> Self {
        let (streams, graphs, replaced, spans) = Default::default();
        Self {
            shared,
            streams,
            graphs,
            replaced,
            spans,
            is_chosen: None,
            is_capturing: false,
            off: None,
        }
    }

    fn run_to_end(&mut self, steps: &[Step]) {
        self.run(steps);
        if self.off.is_some() {
            self.switch();
        }
        if self.shared.program.ends_by_drop {
            for Place(device, kind) in Vec::from_iter(self.streams.keys().copied()) {
                let kind = if kind == StreamKind::Legacy { StreamKind::Default } else { kind };
                self.run(&[Step::Wait(Place(device, kind), Wait::Event)]);
            }
        }
    }

    fn run(&mut self, steps: &[Step]) {
        let destruction = &self.shared.destruction;
        for step in steps {
            let destroys = matches!(step, Step::DestroyStream(_) | Step::DestroyGraph(_));
            // A span's steps take the lock for themselves, and a capture holds it for its own.
            let reads = !destroys && !self.is_capturing && !matches!(step, Step::Span(..));
            let _writing = destroys.then(|| destruction.write().unwrap());
            let _reading = reads.then(|| destruction.read().unwrap());
            self.step(step);
        }
    }

    fn step(&mut self, step: &Step) {
        let Shared { global_capture, any_capture, .. } = self.shared;
        let no_global_capture = || global_capture.read().unwrap();
        let no_capture = || (no_global_capture(), any_capture.write().unwrap());
        match *step {
            Step::Span(name, tag, ref steps) => self.span(name, tag, steps),
            Step::Queue(place, work) => {
                let (device, stream) = self.at(place);
                self.launch(&[work], || device.queue(work, stream));
            }
            Step::Burst(place, micros, count) => {
                (0..count).for_each(|_| self.step(&Step::Queue(place, Work::Kernel(micros))));
            }
            Step::BlockingCopy(place, route, bytes) => {
                let ((device, stream), _locks) = (self.at(place), no_capture());
                let (from, to, stated) = device.ends_of(route, bytes);
                self.launch(&[Work::Copy(route, bytes)], || match stream {
                    Stream::DEFAULT => device.gpu.copy_blocking(from, to, stated),
                    _ => device.gpu.copy_blocking_on(from, to, stated, stream),
                });
            }
            Step::FailedLaunch(place) => {
                let (Device { gpu, .. }, stream) = self.at(place);
                assert_ne!(gpu.try_launch(gpu.named("work"), [1; 3], [5000, 1, 1], 0, stream), 0);
            }
            Step::FailedCapture => {
                let gpu = &self.device(0).gpu;
                assert_ne!(gpu.try_begin_capture(Stream::DEFAULT, CaptureMode::Global), 0);
            }
            Step::Order(later, earlier) => {
                let (Device { gpu, .. }, earlier) = self.at(earlier);
                let event = gpu.record(earlier);
                gpu.stream_wait_event(self.at(later).1, event);
                gpu.destroy_event(event);
            }
            Step::Wait(place, way) => {
                let ((device, stream), _lock) = (self.at(place), no_global_capture());
                let _lock = (way == Wait::Device).then(|| any_capture.write().unwrap());
                device.gpu.wait_by(way, stream);
            }
            Step::Free(device) => {
                let (gpu, _lock) = (&self.device(device).gpu, no_global_capture());
                gpu.free(gpu.device_memory(4096));
            }
            Step::DestroyStream(place) if is_created(place.1) => {
                let gpu = &self.device(place.0).gpu;
                self.streams.remove(&place).into_iter().for_each(|stream| gpu.destroy(stream));
            }
            Step::DestroyStream(_) => {}
            Step::Build(slot, ref nodes) => {
                let graph = self.device(slot.0).build(nodes);
                self.keep(slot, graph);
            }
            Step::Capture(slot, ref nodes, mode, width, ref meanwhile) => {
                let streams = Vec::from_iter(
                    (0..width).map(|n| self.at(Place(slot.0, StreamKind::Own(n))).1),
                );
                let device = self.device(slot.0);
                let is_global = mode == CaptureMode::Global;
                let _locks = (
                    is_global.then(|| global_capture.write().unwrap()),
                    any_capture.read().unwrap(),
                );
                let template = device.gpu.capture_template(streams[0], mode, || {
                    device.capture_nodes(nodes, &streams);
                    self.is_capturing = true;
                    self.run(meanwhile);
                    self.is_capturing = false;
                });
                self.keep(slot, Replayable::captured(device.gpu.instantiate(template), nodes));
            }
            Step::Replay(slot, kind) => {
                let (device, stream) = self.at(Place(slot.0, kind));
                let Some(it) = self.graphs.get(&slot) else { return };
                self.launch(&it.work(), || device.gpu.replay(it.graph, stream));
            }
            Step::Change(slot, change) => {
                let device = self.device(slot.0);
                self.graphs.get_mut(&slot).into_iter().for_each(|it| device.change(it, change));
            }
            Step::DestroyGraph(slot) => {
                // HIP 6 deadlocks if a graph with branches is destroyed while it runs.
                self.step(&Step::Wait(Place(slot.0, StreamKind::Default), Wait::Device));
                let gpu = &self.device(slot.0).gpu;
                self.graphs.remove(&slot).into_iter().for_each(|it| gpu.destroy_graph(it.graph));
            }
            Step::Switch => self.switch(),
            Step::Flush => _ = self.shared.handle.flush_timeout(Duration::from_millis(20)),
            Step::SleepMicros(micros) => std::thread::sleep(Duration::from_micros(micros)),
        }
    }

    fn keep(&mut self, slot: Slot, graph: Replayable) {
        self.replaced.extend(self.graphs.insert(slot, graph));
    }

    /// Also makes it the thread's current device.
    fn device(&self, ordinal: usize) -> &'a Device {
        let device = &self.shared.devices[ordinal];
        device.gpu.set_device(ordinal as i32);
        device
    }

    fn at(&mut self, place: Place) -> (&'a Device, Stream) {
        let device = self.device(place.0);
        let stream = self.streams.entry(place).or_insert_with(|| match place.1 {
            StreamKind::Default => Stream::DEFAULT,
            StreamKind::Legacy => Stream::LEGACY,
            StreamKind::PerThread => Stream::PER_THREAD,
            StreamKind::Blocking => device.gpu.blocking_stream(),
            StreamKind::Own(_) => device.gpu.stream(),
            StreamKind::Shared(index) => device.shared_streams[index],
        });
        (device, *stream)
    }

    fn span(&mut self, name: &'static str, tag: u32, steps: &[Step]) {
        let before = self.shared.switch_count.load(SeqCst);
        let is_chosen_outside = self.is_chosen;
        let span = match name {
            "request" => self.request(tag),
            "a" => info_span!("a", tag),
            "b" => info_span!("b", tag),
            "c" => info_span!("c", tag),
            _ => info_span!("meanwhile", tag),
        };
        self.spans.push((name, tag));
        span.in_scope(|| self.run(steps));
        drop(span);
        self.spans.pop();
        self.is_chosen = is_chosen_outside;
        if self.collected_since(before) != Collected::Yes {
            self.shared.switched_spans.lock().unwrap().push(tag);
        }
    }

    /// Under a lock, so that the window counts requests in the same order.
    fn request(&mut self, tag: u32) -> Span {
        let mut count = self.shared.requests.lock().unwrap();
        let (skip, every) = self.shared.program.window.unwrap_or((0, 1));
        self.is_chosen = Some(count.checked_sub(skip).is_some_and(|number| number % every == 0));
        *count += 1;
        info_span!("request", tag)
    }

    fn switch(&mut self) {
        let Shared { program, handle, switch_count, .. } = self.shared;
        switch_count.fetch_add(1, SeqCst);
        if !program.switches_by_exclusion {
            handle.set_enabled(self.off.is_some());
        }
        self.off = self.off.is_none().then(|| program.switches_by_exclusion.then(capture::exclude));
        switch_count.fetch_add(1, SeqCst);
    }

    /// What the switches have done since their count was `before`.
    fn collected_since(&self, before: u64) -> Collected {
        match (before % 4, self.shared.switch_count.load(SeqCst) - before) {
            (0, 0) => Collected::Yes,
            (2, 0) => Collected::No,
            _ => Collected::Maybe,
        }
    }

    fn launch(&self, work: &[Work], call: impl FnOnce()) {
        let before = self.shared.switch_count.load(SeqCst);
        call();
        let collected = match (self.collected_since(before), self.is_chosen) {
            (_, Some(false)) => Collected::No,
            (Collected::Yes, None) if self.shared.program.window.is_some() => Collected::Maybe,
            (by_switches, _) => by_switches,
        };
        let launches =
            work.iter().map(|&work| Launch { work, spans: self.spans.clone(), collected });
        self.shared.launches.lock().unwrap().extend(launches);
    }
}
