//! Records from rocprofiler-sdk, which asks for an id at each dispatch and copy.

mod doubts;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use self::doubts::Doubts;
use super::plain_names::PlainNames;
use super::tracer::{Expect, Sink, Tracer};
use crate::base::sync::ForkSafeMutex;
use crate::base::{Error, env, status};
use crate::record::{DeviceId, Direction, Kinds, Name, OperationKind, RawOp, Shape};
use crate::sys::tracer::sdk::{Api, Client, Session};
use crate::sys::tracer::sdk_records::{Dispatch, MemoryCopy, Traced, Work};

/// The id of work that is launched while collection is off.
const UNWANTED: u64 = u64::MAX;
/// A kernel's records can come after it is unloaded, so its name outlasts this many more.
const MAX_UNLOADED: usize = 4096;

pub(super) struct Sdk {
    session: &'static Session,
    client: &'static SinkClient,
}

struct SinkClient {
    sink: &'static dyn Sink,
    is_tracing: AtomicBool,
    /// The SDK's own ids are shared by all dispatches of one HIP call or roctx range.
    last_id: AtomicU64,
    reader: ForkSafeMutex<RecordReader>,
}

#[derive(Default)]
struct RecordReader {
    nodes_by_agent: FxHashMap<u64, u32>,
    kernels: FxHashMap<u64, Kernel>,
    unloaded: VecDeque<u64>,
    plain: PlainNames,
    dropped: u64,
    /// The id, start and end of the last copy.
    last_copy: [u64; 3],
    doubts: Doubts,
    batch: Vec<RawOp>,
}

struct Kernel {
    symbol: Box<[u8]>,
    /// Filled at the first record: libraries load far more kernels than they run.
    name: Option<(OperationKind, Name)>,
}

impl Sdk {
    pub(super) fn start(api: Api, sink: &'static dyn Sink) -> Result<Self, Error> {
        if let Some(value) = env::text("AMD_DIRECT_DISPATCH").filter(|value| !is_true_to_hip(value))
        {
            return Err(Error::unsupported(format!(
                "rocprofiler-sdk cannot tell which span launched a kernel while \
                 AMD_DIRECT_DISPATCH={value} has HIP launch from threads of its own: unset it"
            )));
        }
        let client = Box::leak(Box::new(SinkClient {
            sink,
            is_tracing: AtomicBool::new(false),
            last_id: AtomicU64::new(0),
            reader: ForkSafeMutex::default(),
        }));
        Ok(Self { session: Session::open(api, client)?, client })
    }

    /// For the status: the SDK never frees its correlation ids.
    pub(super) fn detail(&self) -> &'static str {
        if self.session.stays_started() {
            "it keeps about 55 bytes per launch until exit, also while collection is off"
        } else {
            "it keeps about 55 bytes per collected launch until exit"
        }
    }
}

/// HIP reads a switch as on only if it is `true` or starts with a number other than 0.
fn is_true_to_hip(value: &str) -> bool {
    let mut digits = value.trim_start_matches(['+', '-']).chars().take_while(char::is_ascii_digit);
    value == "true" || digits.any(|digit| digit != '0')
}

impl Tracer for Sdk {
    fn set_tracing(&self, is_on: bool) -> Result<(), Error> {
        self.client.is_tracing.store(is_on, Relaxed);
        self.session.set_started(is_on)
    }

    fn flush(&self) -> Result<(), Error> {
        let outcome = self.session.flush();
        let warnings = self.client.reader.lock().doubts.warnings();
        warnings.into_iter().flatten().for_each(status::warn);
        outcome
    }

    fn sees_hsa(&self) -> bool {
        true
    }
}

impl Client for SinkClient {
    fn found_gpu(&self, agent: u64, node: u32) {
        self.reader.lock().nodes_by_agent.insert(agent, node);
    }

    fn loaded_kernel(&self, id: u64, symbol: &[u8]) {
        self.reader.lock().kernels.insert(id, Kernel { symbol: symbol.into(), name: None });
    }

    fn unloaded_kernel(&self, id: u64) {
        let mut reader = self.reader.lock();
        reader.unloaded.push_back(id);
        if reader.unloaded.len() > MAX_UNLOADED
            && let Some(oldest) = reader.unloaded.pop_front()
        {
            reader.kernels.remove(&oldest);
        }
    }

    fn launching(&self, is_copy: bool) -> u64 {
        if !self.is_tracing.load(Relaxed) {
            return UNWANTED;
        }
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        // A dispatch may turn out to be one of HIP's fills or copies.
        self.sink.launched(id, if is_copy { Kinds::COPIES } else { Kinds::ALL }, Expect::One);
        id
    }

    fn finished(&self, records: &mut dyn Iterator<Item = Traced>, dropped: u64) {
        let mut reader = self.reader.lock();
        let lost = reader.add_all(records, dropped);
        if let Some(id) = reader.batch.iter().map(|record| record.launch).find(|&id| id != 0) {
            reader.doubts.saw_backlog(self.last_id.load(Relaxed).saturating_sub(id));
        }
        if lost > 0 {
            self.sink.lost(lost);
        }
        self.sink.finished(&mut reader.batch);
    }
}

impl RecordReader {
    /// Returns how many records were lost since the last call.
    fn add_all(&mut self, records: impl Iterator<Item = Traced>, dropped: u64) -> u64 {
        let mut lost = dropped.saturating_sub(std::mem::replace(&mut self.dropped, dropped));
        for traced in records {
            let op = match traced {
                Traced::Dispatch(dispatch) => self.dispatch(&dispatch),
                Traced::Copy(copy) => self.copy(&copy),
                Traced::Unreadable => {
                    lost = lost.saturating_add(1);
                    continue;
                }
            };
            self.batch.extend(Some(op).filter(|op| op.launch != UNWANTED));
        }
        lost
    }

    fn dispatch(&mut self, dispatch: &Dispatch) -> RawOp {
        let (kind, name) = match self.kernels.get_mut(&dispatch.kernel) {
            Some(Kernel { symbol, name }) => {
                name.get_or_insert_with(|| identify(symbol, &self.plain)).clone()
            }
            None => (OperationKind::Kernel, self.plain.unnamed_kernel.clone()),
        };
        self.doubts.saw_dispatch(dispatch.agent, dispatch.queue, dispatch.work.thread);
        let &Dispatch { grid, workgroup, lds_bytes, scratch_bytes, queue, .. } = dispatch;
        let shape = Shape { grid, workgroup, lds_bytes, scratch_bytes };
        RawOp {
            queue,
            shape: (kind == OperationKind::Kernel).then_some(shape),
            ..raw_op(&dispatch.work, kind, name, self.gpu(dispatch.agent))
        }
    }

    fn copy(&mut self, copy: &MemoryCopy) -> RawOp {
        let direction = match copy.work.operation {
            1 => Some(Direction::HostToHost),
            2 => Some(Direction::HostToDevice),
            3 => Some(Direction::DeviceToHost),
            // Every rectangular copy is labelled as within one GPU, wherever its memory is.
            4 if copy.from_agent != copy.to_agent => Some(Direction::DeviceToDevice),
            _ => None,
        };
        let gpu = self.gpu(copy.from_agent).or_else(|| self.gpu(copy.to_agent));
        // Each copy of a batch comes with the times of the whole batch, which must count once.
        let mut work = copy.work;
        let this_copy = [work.internal_id, work.start_ns, work.end_ns];
        if std::mem::replace(&mut self.last_copy, this_copy) == this_copy && work.start_ns != 0 {
            work.start_ns = work.start_ns.max(work.end_ns);
        }
        RawOp {
            bytes: Some(copy.bytes).filter(|&bytes| bytes != 0),
            direction,
            ..raw_op(&work, OperationKind::Copy, self.plain.copy(direction), gpu)
        }
    }

    fn gpu(&self, agent: u64) -> Option<DeviceId> {
        self.nodes_by_agent.get(&agent).map(|&node| DeviceId(node))
    }
}

fn identify(symbol: &[u8], plain: &PlainNames) -> (OperationKind, Name) {
    plain
        .of_transfer_kernel(symbol)
        .unwrap_or_else(|| (OperationKind::Kernel, Name::of_symbol(symbol)))
}

fn raw_op(work: &Work, kind: OperationKind, name: Name, gpu: Option<DeviceId>) -> RawOp {
    RawOp {
        launch: work.external_id,
        correlation_id: work.internal_id,
        device: gpu.unwrap_or(DeviceId::UNKNOWN),
        ..RawOp::new(kind, name, work.start_ns, work.end_ns)
    }
}

/// Reads `data` as a kernel's symbol, and as one record of each kind.
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "exported only for fuzzing"))]
pub fn fuzz_sdk_records(data: &[u8]) {
    use crate::sys::tracer::sdk_records::{KERNEL_DISPATCH, MEMORY_COPY};
    let mut reader = RecordReader::default();
    reader.kernels.insert(0, Kernel { symbol: data.into(), name: None });
    identify(data, &reader.plain);
    let records = [KERNEL_DISPATCH, MEMORY_COPY, 0].map(|kind| Traced::parse(kind, data));
    let lost = reader.add_all(records.into_iter(), 0);
    assert_eq!(lost, 1 + u64::from(data.len() < 80) + u64::from(data.len() < 128));
    assert!(reader.batch.iter().all(|record| record.bytes != Some(0)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::tracer::sdk_records::MEMORY_COPY;

    #[test]
    fn damaged_records_are_read_or_counted() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let mut data = b"_ZN4demo4tileILi4EEEvv.kd".to_vec();
            data.resize(random.usize(1..200), 0);
            for _ in 0..random.usize(..20) {
                let at = random.usize(..data.len());
                data[at] = random.u8(..);
            }
            fuzz_sdk_records(&data);
        }
    }

    fn copy_between_gpus(id: u64, to: u64, from: u64) -> Traced {
        let words = [80, 4 << 32 | 10, id, 1, 0, 500, 600, to, from, 100];
        Traced::parse(MEMORY_COPY, words.map(u64::to_le_bytes).as_flattened())
    }

    #[test]
    fn a_batch_of_copies_has_its_time_once_and_all_its_bytes() {
        let mut reader = RecordReader::default();
        for ids in [[1, 1], [1, 2]] {
            reader.add_all(ids.map(|id| copy_between_gpus(id, 7, 8)).into_iter(), 0);
        }
        let seen = reader.batch.iter().map(|it| (it.duration_ns(), it.bytes.unwrap()));
        assert_eq!(seen.collect::<Vec<_>>(), [(100, 100), (0, 100), (0, 100), (100, 100)]);
    }

    #[test]
    fn a_copy_within_one_agent_has_no_direction() {
        let direction = |to: u64, from: u64| {
            let mut reader = RecordReader::default();
            reader.add_all([copy_between_gpus(1, to, from)].into_iter(), 0);
            reader.batch[0].direction
        };
        assert_eq!(direction(7, 7), None);
        assert_eq!(direction(7, 8), Some(Direction::DeviceToDevice));
    }
}
