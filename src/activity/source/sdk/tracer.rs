//! Starts the SDK, gives each launch an id, and hands the records to the sink.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::external_id::{ExternalId, StreamNumbers};
use super::reader::RecordReader;
use crate::activity::source::tracer::{End, Expect, Sink, Tracer};
use crate::base::Error;
use crate::base::sync::ForkSafeMutex;
use crate::record::Kinds;
use crate::sys::tracer::code_ids::code_ids;
use crate::sys::tracer::sdk::records::Traced;
use crate::sys::tracer::sdk::{Api, Client, Session};

pub(crate) struct Sdk {
    session: &'static Session,
    client: &'static SinkClient,
}

struct SinkClient {
    sink: &'static dyn Sink,
    is_tracing: AtomicBool,
    /// The SDK's own ids are shared by all dispatches of one HIP call or roctx range.
    last_id: AtomicU64,
    streams: StreamNumbers,
    reader: ForkSafeMutex<RecordReader>,
}

impl Sdk {
    pub(crate) fn start(api: Api, sink: &'static dyn Sink) -> Result<Self, Error> {
        let direct_dispatch = std::env::var("AMD_DIRECT_DISPATCH").ok();
        if let Some(value) = direct_dispatch.filter(|value| !is_true_to_hip(value)) {
            return Err(Error::unsupported(format!(
                "rocprofiler-sdk cannot tell which span launched a kernel while \
                 AMD_DIRECT_DISPATCH={value} has HIP launch from threads of its own: unset it"
            )));
        }
        let client = Box::leak(Box::new(SinkClient {
            sink,
            is_tracing: AtomicBool::new(false),
            last_id: AtomicU64::new(0),
            streams: StreamNumbers::default(),
            reader: ForkSafeMutex::default(),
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
    fn set_tracing(&self, is_on: bool) -> Result<(), Error> {
        // No launch may be announced while the SDK is stopped, as it would never be answered.
        self.client.is_tracing.store(false, Relaxed);
        self.session.set_started(is_on)?;
        self.client.is_tracing.store(is_on, Release);
        Ok(())
    }

    fn flush(&self) -> Result<(), Error> {
        self.session.flush()
    }

    fn sees_hsa(&self) -> bool {
        true
    }
}

impl Client for SinkClient {
    fn found_gpu(&self, agent: u64, node: u32) {
        self.reader.lock().add_gpu(agent, node);
    }

    fn loaded_code(&self, code_object: u64, elf: &[u8]) {
        let ids = code_ids(elf);
        self.reader.lock().kernels.add_code(code_object, ids);
    }

    fn unloaded_code(&self, code_object: u64) {
        self.reader.lock().kernels.remove_code(code_object);
    }

    fn loaded_kernel(&self, id: u64, code_object: u64, symbol: &[u8]) {
        self.reader.lock().kernels.add(id, code_object, symbol);
    }

    fn unloaded_kernel(&self, id: u64) {
        self.reader.lock().kernels.remove_later(id);
    }

    fn launching(&self, is_copy: bool, stream: Option<usize>) -> u64 {
        if !self.is_tracing.load(Acquire) {
            return ExternalId::UNWANTED.0;
        }
        let launch = self.last_id.fetch_add(1, Relaxed) + 1;
        // A dispatch may turn out to be one of HIP's fills or copies.
        self.sink.launched(launch, if is_copy { Kinds::COPIES } else { Kinds::ALL }, Expect::One);
        ExternalId::new(launch, stream.and_then(|handle| self.streams.number(handle))).0
    }

    fn untraced(&self, external_id: u64) {
        if ExternalId(external_id) != ExternalId::UNWANTED {
            self.sink.ended(ExternalId(external_id).launch(), End::Incomplete);
        }
    }

    fn finished(&self, records: &mut dyn Iterator<Item = Traced>, dropped: u64) {
        let mut reader = self.reader.lock();
        let lost = reader.add_all(records, dropped);
        if lost > 0 {
            self.sink.lost(lost);
        }
        self.sink.finished(&mut reader.ops);
    }
}
