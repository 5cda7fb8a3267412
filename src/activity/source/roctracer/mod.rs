//! Records from roctracer. HIP's calls say who launched; the pool says what ran.

mod graphs;
mod streams;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::graphs::Graphs;
use self::streams::Streams;
use super::plain_names::PlainNames;
use super::tracer::{End, Expect, Sink, Tracer, Urgency};
use crate::base::sync::ForkSafeMutex;
use crate::base::{Error, status};
use crate::record::{DeviceId, Direction, Kinds, Names, OperationKind, RawOp};
use crate::sys;
use crate::sys::tracer::calls::{self, Effect, Entered};
use crate::sys::tracer::hip::StreamCalls;
use crate::sys::tracer::install::Hip;
use crate::sys::tracer::roctracer::{Activity, Api, COPY, Client, DISPATCH, Session};

/// HIP's command types.
const GRAPH_KERNEL: u32 = 0x11f1;
const READ: [u32; 2] = [0x11f3, 0x1201];
const WRITE: [u32; 2] = [0x11f4, 0x1202];
const FILL: [u32; 2] = [0x1207, 0x1208];

/// Copies that never get a record are forgotten, oldest first, beyond this many.
const MAX_STATED_COPIES: usize = 64 * 1024;

pub(super) struct Roctracer {
    session: Session<Listener>,
    has_checked_clock: AtomicBool,
}

struct Listener {
    sink: &'static dyn Sink,
    hip: Option<StreamCalls>,
    /// When each launch with any number of records was made or last heard of, and whether it must bring one.
    open: ForkSafeMutex<BTreeMap<u64, (u64, bool)>>,
    streams: Streams,
    stated_copies: ForkSafeMutex<BTreeMap<u64, StatedCopy>>,
    reader: ForkSafeMutex<Reader>,
}

/// A copy as its call describes it. The record's own account is often wrong: with pinned memory
/// the size is 0, and the direction can be that of an earlier copy on the stream.
#[derive(Clone, Copy, Default)]
struct StatedCopy {
    bytes: Option<u64>,
    direction: Option<Direction>,
}

#[derive(Default)]
struct Reader {
    names: Names,
    plain: PlainNames,
    /// Only for a HIP that may need it.
    graphs: Option<Graphs>,
    batch: Vec<RawOp>,
    has_read: bool,
}

impl Roctracer {
    pub(super) fn start(api: Api, hip: Hip, sink: &'static dyn Sink) -> Result<Self, Error> {
        let listener = Listener {
            sink,
            hip: StreamCalls::bind(&hip),
            open: ForkSafeMutex::default(),
            streams: Streams::default(),
            stated_copies: ForkSafeMutex::default(),
            reader: ForkSafeMutex::new(Reader {
                graphs: hip.is_version_6().then(Graphs::default),
                ..Reader::default()
            }),
        };
        let session = Session::open(api, listener)?;
        if hip.is_version_6() {
            graphs::avoid_packets();
        }
        Ok(Self { session, has_checked_clock: AtomicBool::new(false) })
    }

    fn check_clock(&self) {
        const SLACK_NS: u64 = 1_000_000_000;
        let (earliest, theirs) = (sys::now_ns().saturating_sub(SLACK_NS), self.session.now_ns());
        if theirs.is_some_and(|ns| !(earliest..sys::now_ns() + SLACK_NS).contains(&ns)) {
            status::note(
                "roctracer's clock is not CLOCK_BOOTTIME: trust durations, not start times",
            );
        }
    }
}

impl Tracer for Roctracer {
    fn set_tracing(&self, is_on: bool) -> Result<(), Error> {
        let listener = self.session.client();
        if !is_on {
            let outcome = self.session.stop();
            listener.streams.forget_all();
            return outcome;
        }
        self.session.trace()
    }

    fn flush(&self) -> Result<(), Error> {
        let outcome = self.session.flush();
        let Listener { sink, reader, .. } = self.session.client();
        let mut reader = reader.lock();
        let had_packets = reader.settle_graphs();
        if !reader.batch.is_empty() {
            sink.finished(&mut reader.batch);
        }
        self.session.client().open.lock().retain(|&id, &mut (heard_ns, is_due)| {
            let is_over = !is_due && sys::now_ns().saturating_sub(heard_ns) > 250_000_000;
            if is_over {
                sink.ended(id, End::Whole);
            }
            !is_over
        });
        let is_hip_running = reader.has_read;
        drop(reader);
        if is_hip_running && !self.has_checked_clock.swap(true, Relaxed) {
            self.check_clock();
        }
        if had_packets {
            status::warn(graphs::WARNING);
        }
        outcome
    }

    /// HIP reports a stream's work only at a wait for the stream, or after about 1,000 commands.
    fn query_streams(&self, _: Urgency) {
        if self.session.has_another_client() {
            return self.session.client().sink.interrupted("other code has taken roctracer over");
        }
        let Some(hip) = &self.session.client().hip else { return };
        self.session.client().streams.ask_each(|stream| hip.ask_for_report(stream));
    }

    /// Its pool's thread is gone, so a full pool would block HIP for ever.
    fn detach_in_child(&self) {
        let _ = self.session.stop();
    }

    fn sees_hsa(&self) -> bool {
        false
    }
}

fn work_of(effect: Effect) -> Option<(Kinds, Expect)> {
    match effect {
        Effect::Kernel => Some((Kinds::KERNELS, Expect::One)),
        Effect::Kernels => Some((Kinds::KERNELS, Expect::Several)),
        Effect::Copy | Effect::Fill => Some((Kinds::COPIES, Expect::One)),
        Effect::Transfers => Some((Kinds::COPIES, Expect::Several)),
        Effect::Graph => Some((Kinds::ALL, Expect::Several)),
        Effect::Unknown => Some((Kinds::ALL, Expect::Maybe)),
        Effect::BeginCapture | Effect::EndCapture | Effect::DestroyStream | Effect::ResetDevice => {
            None
        }
    }
}

impl Client for Listener {
    #[inline]
    fn entered(&self, id: u64, call: Entered<'_>) {
        let Some((kinds, mut expect)) = work_of(call.effect()) else {
            return self.follow_streams(&call);
        };
        let is_captured = |(hip, stream): (&StreamCalls, _)| hip.is_capturing(stream);
        if call.size() == Some(0) || self.hip.as_ref().zip(call.stream()).is_some_and(is_captured) {
            return;
        }
        // HIP copies between two pageable buffers by itself, and leaves no record.
        if call.route() == Some(calls::HOST_TO_HOST) {
            expect = Expect::Maybe;
        }
        if call.effect() == Effect::Copy {
            self.remember_copy(id, &call);
        }
        if let Some(stream) = call.stream() {
            self.streams.used(stream);
        }
        self.sink.launched(id, kinds, expect);
        if expect != Expect::One {
            self.open.lock().insert(id, (sys::now_ns(), expect == Expect::Several));
        }
    }

    fn finished<'a>(&self, records: impl Iterator<Item = (&'a Activity, Option<&'a [u8]>)>) {
        let mut reader = self.reader.lock();
        for (activity, symbol) in records {
            reader.has_read = true;
            let id = activity.correlation_id;
            self.open.lock().entry(id).and_modify(|it| *it = (sys::now_ns(), false));
            let stated = (activity.op == COPY).then(|| self.stated_copies.lock().remove(&id));
            reader.add(activity, symbol, stated.flatten().unwrap_or_default());
        }
        self.sink.finished(&mut reader.batch);
    }
}

impl Listener {
    fn follow_streams(&self, call: &Entered<'_>) {
        match (call.effect(), call.stream()) {
            (Effect::BeginCapture, Some(stream)) => self.streams.capture_began(stream),
            (Effect::EndCapture, Some(stream)) => self.streams.capture_ended(stream),
            (Effect::DestroyStream, Some(stream)) => self.streams.destroyed(stream),
            _ => self.streams.forget_all(),
        }
    }

    fn remember_copy(&self, id: u64, call: &Entered<'_>) {
        let direction = call.route().and_then(|route| match route {
            calls::HOST_TO_HOST => Some(Direction::HostToHost),
            calls::HOST_TO_DEVICE => Some(Direction::HostToDevice),
            calls::DEVICE_TO_HOST => Some(Direction::DeviceToHost),
            calls::DEVICE_TO_DEVICE | calls::DEVICE_TO_DEVICE_BY_ENGINE => {
                Some(Direction::DeviceToDevice)
            }
            _ => None,
        });
        let mut copies = self.stated_copies.lock();
        if copies.len() == MAX_STATED_COPIES {
            copies.pop_first();
        }
        copies.insert(id, StatedCopy { bytes: call.size(), direction });
    }
}

impl Reader {
    /// Returns whether a graph was replayed as packets.
    fn settle_graphs(&mut self) -> bool {
        self.graphs.as_mut().is_some_and(|graphs| graphs.settle(sys::now_ns(), &mut self.batch))
    }

    fn add(&mut self, activity: &Activity, symbol: Option<&[u8]>, stated: StatedCopy) {
        let bytes = Some(activity.bytes as u64).filter(|&bytes| bytes != 0);
        let (kind, name, bytes, direction) = match activity.op {
            DISPATCH => {
                // HIP 7 reports a graph's fills and copies as the kernels that do them.
                let (kind, name) = match symbol {
                    None | Some([]) => (OperationKind::Kernel, self.plain.unnamed_kernel.clone()),
                    Some(symbol) => (self.plain.of_transfer_kernel(symbol))
                        .unwrap_or_else(|| (OperationKind::Kernel, self.names.of_symbol(symbol))),
                };
                (kind, name, None, None)
            }
            COPY if FILL.contains(&activity.kind) => {
                (OperationKind::Fill, self.plain.fill.clone(), bytes, None)
            }
            COPY => {
                let direction = stated.direction.filter(|&stated| !contradicts(activity, stated));
                (OperationKind::Copy, self.plain.copy(direction), bytes.or(stated.bytes), direction)
            }
            _ => return,
        };
        let record = RawOp {
            launch: activity.correlation_id,
            correlation_id: activity.correlation_id,
            kind,
            name,
            device: DeviceId(activity.node),
            queue: activity.queue,
            start_ns: activity.begin_ns,
            end_ns: activity.end_ns,
            bytes,
            direction,
            shape: None,
            stream: None,
            is_estimate: false,
        };
        match &mut self.graphs {
            Some(graphs) if activity.kind == GRAPH_KERNEL && record.launch != 0 => {
                graphs.add(record, sys::now_ns(), &mut self.batch);
            }
            _ => self.batch.push(record),
        }
    }
}

/// HIP runs a copy whatever direction is stated. A read or write with a size is one that it has
/// not relabelled, and has pageable memory at that end.
fn contradicts(activity: &Activity, stated: Direction) -> bool {
    let (from_host, to_host) = match stated {
        Direction::HostToDevice => (true, false),
        Direction::DeviceToHost => (false, true),
        Direction::DeviceToDevice => (false, false),
        Direction::HostToHost => (true, true),
    };
    activity.bytes != 0
        && (READ.contains(&activity.kind) && !to_host
            || WRITE.contains(&activity.kind) && !from_host)
}
