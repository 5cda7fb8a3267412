//! Starts the SDK, gives each launch an id, and hands the records to the sink.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use super::external_id::{ExternalId, StreamNumbers};
use super::reader::RecordReader;
use crate::activity::source::hip_calls::{Captures, HostCalls, Plan};
use crate::activity::source::tracer::{End, Expect, Sink, Tracer};
use crate::base::sync::{CachePadded, ForkSafeMutex};
use crate::base::{Error, os};
use crate::record::{Coverage, Kinds};
use crate::sys::tracer::code_ids::code_ids;
use crate::sys::tracer::functions::Topic;
use crate::sys::tracer::hip::HipCalls;
use crate::sys::tracer::install::{self, Hip};
use crate::sys::tracer::register;
use crate::sys::tracer::sdk::records::{RegisterCounts, Traced};
use crate::sys::tracer::sdk::{self, Api, Client, HipClient, Session, UNWANTED_ID};
use crate::sys::tracer::watched::{Begun, Returned, WatchedCall};

/// Records that wait for a flush. More are counted as lost.
const MAX_ARRIVED: usize = 1 << 18;

thread_local! {
    /// The ids of the graph launch that this thread is in, if its work is to be paired with nodes.
    static REPLAY: Cell<Option<IdBlock>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct IdBlock {
    first: u64,
    next: u64,
    end: u64,
    /// `SinkClient::switches` at its start. After a switch, some nodes may have had no id.
    switches: u64,
}

pub(crate) struct Sdk {
    session: &'static Session,
    client: &'static SinkClient,
}

struct SinkClient {
    sink: &'static dyn Sink,
    /// How often tracing has been switched on or off.
    switches: AtomicU64,
    /// The SDK's own ids are shared by all dispatches of one HIP call or roctx range.
    last_id: AtomicU64,
    streams: StreamNumbers,
    /// Apart from `reader`, so that HSA's thread never waits for records to be read.
    arrived: CachePadded<ForkSafeMutex<Vec<Traced>>>,
    reader: CachePadded<ForkSafeMutex<RecordReader>>,
    hip_file: PathBuf,
    /// `None` for a HIP that lacks a function which they need.
    watchers: Option<(HostCalls, Captures)>,
    /// HIP has handed over its table, which it does only if it links rocprofiler-register.
    hears_hip: AtomicBool,
}

impl Sdk {
    pub(crate) fn start(api: Api, hip: &Hip, sink: &'static dyn Sink) -> Result<Self, Error> {
        let direct_dispatch = std::env::var("AMD_DIRECT_DISPATCH").ok();
        if let Some(value) = direct_dispatch.filter(|value| !is_true_to_hip(value)) {
            return Err(Error::unsupported(format!(
                "rocprofiler-sdk cannot tell which span launched a kernel while \
                 AMD_DIRECT_DISPATCH={value} has HIP launch from threads of its own: unset it"
            )));
        }
        let watchers =
            |hip: HipCalls| (HostCalls::new(sink, hip.clone()), Captures::new(sink, hip));
        let client = Box::leak(Box::new(SinkClient {
            sink,
            switches: AtomicU64::new(0),
            last_id: AtomicU64::new(0),
            streams: StreamNumbers::default(),
            arrived: CachePadded::default(),
            reader: CachePadded::default(),
            hip_file: hip.path().into(),
            watchers: HipCalls::bind(hip).ok().map(watchers),
            hears_hip: AtomicBool::new(false),
        }));
        Ok(Self { session: Session::open(api, client)?, client })
    }

    /// For the status: the SDK never frees its correlation ids.
    pub(crate) fn detail(&self) -> &'static str {
        if self.session.stays_started() {
            "it keeps about 55 bytes per launch until exit, also while collection is off"
        } else {
            "it keeps about 55 bytes per collected launch until exit"
        }
    }
}

/// HIP reads a switch as on only if it is `true` or starts with a number other than 0. Empty is off.
fn is_true_to_hip(value: &str) -> bool {
    let mut digits =
        value.trim_start_matches([' ', '+', '-']).chars().take_while(char::is_ascii_digit);
    value == "true" || digits.any(|digit| digit != '0')
}

impl Tracer for Sdk {
    fn start_tracing(&self) -> Result<(), Error> {
        self.client.switches.fetch_add(1, Relaxed);
        self.session.set_started(true)?;
        sdk::set_tracing(true);
        Ok(())
    }

    fn stop_tracing(&self) -> Result<bool, Error> {
        // No launch may be announced while the SDK is stopped, as it would never be answered.
        sdk::set_tracing(false);
        self.client.switches.fetch_add(1, Relaxed);
        self.session.set_started(false).map(|()| true)
    }

    fn set_host_calls(&self, is_on: bool) -> Result<(), Error> {
        self.client.watchers.iter().for_each(|(host, _)| host.is_on.store(is_on, Relaxed));
        Ok(())
    }

    fn coverage(&self) -> Coverage {
        // HIP hands over its table before it starts HSA, so until then it may still do so.
        let is_deaf = register::has_hsa_reached_sdk() && !self.client.hears_hip.load(Acquire);
        let watchers = self.client.watchers.as_ref().filter(|_| !is_deaf);
        watchers.map(|(host, _)| host.coverage()).unwrap_or_default()
    }

    fn flush(&self) -> Result<(), Error> {
        self.client.with_reader(|reader| {
            let spare = std::mem::take(&mut reader.spare);
            let mut records = std::mem::replace(&mut *self.client.arrived.lock(), spare);
            reader.add_all(records.drain(..));
            reader.spare = records;
            reader.replays.give_up_stalled(Instant::now(), &mut reader.ops);
        });
        Ok(())
    }

    fn sees_hsa(&self) -> bool {
        true
    }
}

impl SinkClient {
    fn watchers(&self) -> Option<&(HostCalls, Captures)> {
        self.watchers.as_ref().filter(|_| self.hears_hip.load(Relaxed))
    }

    /// Sends on the operations that `work` lets go.
    fn with_reader(&self, work: impl FnOnce(&mut RecordReader)) {
        let reader = &mut *self.reader.lock();
        work(reader);
        if !reader.ops.is_empty() {
            self.sink.finished(&mut reader.ops);
        }
    }

    fn begin_replay(&self, plan: Plan) {
        /// Ids are plentiful, and a copy that HIP stages takes one for each part.
        const SPARE_IDS: u64 = 1024;
        let count = 4 * plan.len() as u64 + SPARE_IDS;
        let first = self.last_id.fetch_add(count, Relaxed) + 1;
        self.with_reader(|it| it.replays.begin(first..first + count, plan, &mut it.ops));
        let switches = self.switches.load(Relaxed);
        REPLAY.set(Some(IdBlock { first, next: first, end: first + count, switches }));
    }

    /// The thread's further launches are not paired with nodes.
    fn end_replay(&self) {
        if let Some(IdBlock { first, next, .. }) = REPLAY.take() {
            self.with_reader(|it| it.replays.returned(first..next, &mut it.ops));
        }
    }

    #[inline]
    fn next_id(&self) -> u64 {
        let is_usable =
            |it: &IdBlock| it.next < it.end && it.switches == self.switches.load(Relaxed);
        match REPLAY.get().filter(is_usable) {
            Some(block) => {
                REPLAY.set(Some(IdBlock { next: block.next + 1, ..block }));
                block.next
            }
            None => self.last_id.fetch_add(1, Relaxed) + 1,
        }
    }
}

impl Client for SinkClient {
    fn found_gpu(&self, agent: u64, node: u32, architecture: &[u8]) {
        self.reader.lock().add_gpu(agent, node, architecture);
    }

    fn loaded_code(&self, code_object: u64, elf: &[u8]) {
        let ids = code_ids(elf);
        self.reader.lock().kernels.add_code(code_object, ids);
    }

    fn unloaded_code(&self, code_object: u64) {
        self.reader.lock().kernels.remove_code(code_object);
    }

    fn loaded_kernel(&self, id: u64, code_object: u64, symbol: &[u8], registers: RegisterCounts) {
        self.reader.lock().kernels.add(id, code_object, symbol, registers);
    }

    fn unloaded_kernel(&self, id: u64) {
        self.reader.lock().kernels.remove_later(id);
    }

    fn launching(&self, is_copy: bool, stream: Option<usize>) -> u64 {
        if !sdk::is_tracing() {
            return UNWANTED_ID;
        }
        let launch = self.next_id();
        // A dispatch may turn out to be one of HIP's fills or copies.
        self.sink.launched(launch, if is_copy { Kinds::COPIES } else { Kinds::ALL }, Expect::One);
        ExternalId::new(launch, stream.and_then(|handle| self.streams.number(handle))).0
    }

    fn untraced(&self, external_id: u64) {
        if external_id != UNWANTED_ID {
            let launch = ExternalId(external_id).launch();
            self.with_reader(|it| it.replays.give_up(launch, &mut it.ops));
            self.sink.ended(launch, End::Incomplete);
        }
    }

    fn finished(&self, record: Option<Traced>) {
        let mut arrived = self.arrived.lock();
        match record.filter(|_| arrived.len() < MAX_ARRIVED) {
            Some(record) => arrived.push(record),
            None => self.sink.lost(1),
        }
        // The reader's core has had that memory last, and the unlock after a push would wait for it.
        os::prefetch(arrived.as_ptr_range().end.wrapping_add(2));
    }
}

impl HipClient for SinkClient {
    fn found_hip(&self) {
        // The calls could be another HIP's, and a question about them would start ours.
        self.hears_hip.store(install::second_hip(&self.hip_file).is_none(), Release);
    }

    fn entering(&self, call: &WatchedCall<'_>) -> Option<Begun> {
        let ((host, captures), is_tracing) = (self.watchers()?, sdk::is_tracing());
        if let Topic::Blocking | Topic::Memory = call.function.topic() {
            return host.begin(call, is_tracing);
        }
        let plan = call.graph_request().and_then(|request| captures.begin(request));
        plan.filter(|_| is_tracing).into_iter().for_each(|plan| self.begin_replay(plan));
        Some(Begun::default())
    }

    fn returning(&self, returned: &Returned<'_>, begun: Begun) {
        let Some((host, captures)) = self.watchers() else { return };
        match returned.call.function.topic() {
            Topic::Blocking | Topic::Memory => host.end(returned, begun, captures),
            Topic::Capture | Topic::Graph => {
                self.end_replay();
                captures.end(returned);
            }
        }
    }

    fn is_capturing(&self) -> bool {
        self.watchers.as_ref().is_some_and(|(_, captures)| captures.is_any_open())
    }

    fn queued(&self, stream: usize, copy_bytes: Option<u64>) {
        self.watchers().into_iter().for_each(|(_, it)| it.note_call(stream, copy_bytes));
    }
}
