//! Turns the SDK's records into operations.

use rustc_hash::FxHashMap;

use super::external_id::ExternalId;
use super::kernels::Kernels;
use super::replays::Replays;
use crate::activity::source::plain_names::PlainNames;
use crate::record::{DeviceId, Direction, Name, OperationKind, RawOp, Shape};
use crate::sys::tracer::sdk::records::{Dispatch, MemoryCopy, Traced, Work};

#[derive(Default)]
pub(super) struct RecordReader {
    pub(super) kernels: Kernels,
    /// What has been read, for the caller to take.
    pub(super) ops: Vec<RawOp>,
    pub(super) replays: Replays,
    /// The node number and the architecture of each agent.
    gpus: FxHashMap<u64, (u32, Box<[u8]>)>,
    plain: PlainNames,
    dropped: u64,
    /// The id, start and end of the last copy.
    last_copy: [u64; 3],
}

impl RecordReader {
    pub(super) fn add_gpu(&mut self, agent: u64, node: u32, architecture: &[u8]) {
        self.gpus.insert(agent, (node, architecture.into()));
    }

    /// Returns how many records were lost since the last call.
    pub(super) fn add_all(&mut self, records: impl Iterator<Item = Traced>, dropped: u64) -> u64 {
        let mut lost = dropped.saturating_sub(std::mem::replace(&mut self.dropped, dropped));
        for traced in records {
            match traced {
                Traced::Dispatch(Dispatch { work, .. }) | Traced::Copy(MemoryCopy { work, .. })
                    if ExternalId(work.external_id) == ExternalId::UNWANTED => {}
                Traced::Dispatch(dispatch) => self.add_dispatch(&dispatch),
                Traced::Copy(copy) => self.add_copy(&copy),
                Traced::Unreadable => lost = lost.saturating_add(1),
            }
        }
        self.replays.pair(&mut self.ops);
        lost
    }

    fn add_dispatch(&mut self, dispatch: &Dispatch) {
        let gpu = self.gpus.get(&dispatch.agent);
        let architecture = gpu.map_or(&[][..], |(_, architecture)| architecture);
        let (kind, name) = self.kernels.identify(dispatch.kernel, architecture, &self.plain);
        let &Dispatch { grid, workgroup, lds_bytes, scratch_bytes, queue, .. } = dispatch;
        let shape = Shape { grid, workgroup, lds_bytes, scratch_bytes };
        self.ops.push(RawOp {
            queue,
            is_dispatch: true,
            shape: (kind == OperationKind::Kernel).then_some(shape),
            ..raw_op(&dispatch.work, kind, name, gpu.map(|&(node, _)| DeviceId(node)))
        });
    }

    fn add_copy(&mut self, copy: &MemoryCopy) {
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
        let is_in_batch =
            std::mem::replace(&mut self.last_copy, this_copy) == this_copy && work.start_ns != 0;
        if is_in_batch {
            work.start_ns = work.start_ns.max(work.end_ns);
            let previous = self.ops.iter_mut().rfind(|op| op.correlation_id == work.internal_id);
            previous.into_iter().for_each(|op| op.is_estimate = true);
        }
        self.ops.push(RawOp {
            bytes: Some(copy.bytes).filter(|&bytes| bytes != 0),
            direction,
            is_estimate: is_in_batch,
            ..raw_op(&work, OperationKind::Copy, self.plain.copy(direction), gpu)
        });
    }

    fn gpu(&self, agent: u64) -> Option<DeviceId> {
        self.gpus.get(&agent).map(|&(node, _)| DeviceId(node))
    }
}

fn raw_op(work: &Work, kind: OperationKind, name: Name, gpu: Option<DeviceId>) -> RawOp {
    RawOp {
        launch: ExternalId(work.external_id).launch(),
        stream: ExternalId(work.external_id).stream(),
        correlation_id: work.internal_id,
        device: gpu.unwrap_or(DeviceId::UNKNOWN),
        ..RawOp::new(kind, name, work.start_ns, work.end_ns)
    }
}

/// Reads `data` as a code object, as a kernel's symbol, and as one record of each kind.
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "exported only for fuzzing"))]
pub fn fuzz_sdk_records(data: &[u8]) {
    use crate::sys::tracer::sdk::records::{KERNEL_DISPATCH, MEMORY_COPY};
    let mut reader = RecordReader::default();
    reader.kernels.add_code(0, crate::sys::tracer::code_ids::code_ids(data));
    reader.kernels.add(0, 0, data, Default::default());
    reader.kernels.identify(0, data, &reader.plain);
    let records = [KERNEL_DISPATCH, MEMORY_COPY, 0].map(|kind| Traced::parse(kind, data));
    let lost = reader.add_all(records.into_iter(), 0);
    assert_eq!(lost, 1 + u64::from(data.len() < 80) + u64::from(data.len() < 128));
    assert!(reader.ops.iter().all(|record| record.bytes != Some(0)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::tracer::sdk::records::MEMORY_COPY;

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
        let seen = reader.ops.iter().map(|it| (it.duration_ns(), it.bytes.unwrap()));
        assert_eq!(seen.collect::<Vec<_>>(), [(100, 100), (0, 100), (0, 100), (100, 100)]);
        assert_eq!(
            Vec::from_iter(reader.ops.iter().map(|it| it.is_estimate)),
            [true, true, true, false]
        );
    }

    #[test]
    fn a_copy_within_one_agent_has_no_direction() {
        let direction = |to: u64, from: u64| {
            let mut reader = RecordReader::default();
            reader.add_all([copy_between_gpus(1, to, from)].into_iter(), 0);
            reader.ops[0].direction
        };
        assert_eq!(direction(7, 7), None);
        assert_eq!(direction(7, 8), Some(Direction::DeviceToDevice));
    }
}
