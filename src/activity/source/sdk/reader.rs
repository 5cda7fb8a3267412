//! Turns the SDK's records into operations.

use rustc_hash::FxHashMap;

use super::external_id::ExternalId;
use super::kernels::Kernels;
use super::replays::Replays;
use crate::activity::source::plain_names::PlainNames;
use crate::record::{DeviceId, Direction, Name, OperationKind, RawOp, Shape};
use crate::sys::tracer::sdk::records::{Dispatch, Ids, MemoryCopy, Traced};

#[derive(Default)]
pub(super) struct RecordReader {
    pub(super) kernels: Kernels,
    /// Empty. It is swapped with the list that HSA's thread adds to, which then seldom has to grow.
    pub(super) spare: Vec<Traced>,
    /// What has been read, for the caller to take.
    pub(super) ops: Vec<RawOp>,
    pub(super) replays: Replays,
    /// The node number and the architecture of each agent.
    gpus: FxHashMap<u64, (u32, Box<[u8]>)>,
    plain: PlainNames,
    /// The id, start and end of the last copy.
    last_copy: [u64; 3],
}

impl RecordReader {
    pub(super) fn add_gpu(&mut self, agent: u64, node: u32, architecture: &[u8]) {
        self.gpus.insert(agent, (node, architecture.into()));
    }

    pub(super) fn add_all(&mut self, records: impl IntoIterator<Item = Traced>) {
        for traced in records {
            match traced {
                Traced::Dispatch(ids, dispatch) => self.add_dispatch(ids, &dispatch),
                Traced::Copy(ids, copy) => self.add_copy(ids, &copy),
            }
        }
        self.replays.pair(&mut self.ops);
    }

    fn add_dispatch(&mut self, ids: Ids, dispatch: &Dispatch) {
        let gpu = self.gpus.get(&dispatch.agent);
        let architecture = gpu.map_or(&[][..], |(_, architecture)| architecture);
        let (kind, name) = self.kernels.identify(dispatch.kernel, architecture, &self.plain);
        let &Dispatch { grid, workgroup, lds_bytes, scratch_bytes, queue, .. } = dispatch;
        let shape = Shape { grid, workgroup, lds_bytes, scratch_bytes };
        self.ops.push(RawOp {
            queue,
            is_dispatch: true,
            shape: (kind == OperationKind::Kernel).then_some(shape),
            ..raw_op(ids, dispatch.times_ns, kind, name, gpu.map(|&(node, _)| DeviceId(node)))
        });
    }

    fn add_copy(&mut self, ids: Ids, copy: &MemoryCopy) {
        let direction = match ids.operation {
            1 => Some(Direction::HostToHost),
            2 => Some(Direction::HostToDevice),
            3 => Some(Direction::DeviceToHost),
            // Every rectangular copy is labelled as within one GPU, wherever its memory is.
            4 if copy.from_agent != copy.to_agent => Some(Direction::DeviceToDevice),
            _ => None,
        };
        let gpu = self.gpu(copy.from_agent).or_else(|| self.gpu(copy.to_agent));
        // Each copy of a batch comes with the times of the whole batch, which must count once.
        let [mut start_ns, end_ns] = copy.times_ns;
        let this_copy = [ids.internal, start_ns, end_ns];
        let is_in_batch =
            std::mem::replace(&mut self.last_copy, this_copy) == this_copy && start_ns != 0;
        if is_in_batch {
            start_ns = start_ns.max(end_ns);
            let previous = self.ops.iter_mut().rfind(|op| op.correlation_id == ids.internal);
            previous.into_iter().for_each(|op| op.is_estimate = true);
        }
        self.ops.push(RawOp {
            bytes: Some(copy.bytes).filter(|&bytes| bytes != 0),
            direction,
            is_estimate: is_in_batch,
            ..raw_op(ids, [start_ns, end_ns], OperationKind::Copy, self.plain.copy(direction), gpu)
        });
    }

    fn gpu(&self, agent: u64) -> Option<DeviceId> {
        self.gpus.get(&agent).map(|&(node, _)| DeviceId(node))
    }
}

fn raw_op(
    ids: Ids,
    [start_ns, end_ns]: [u64; 2],
    kind: OperationKind,
    name: Name,
    gpu: Option<DeviceId>,
) -> RawOp {
    RawOp {
        launch: ExternalId(ids.external).launch(),
        stream: ExternalId(ids.external).stream(),
        correlation_id: ids.internal,
        device: gpu.unwrap_or(DeviceId::UNKNOWN),
        ..RawOp::new(kind, name, start_ns, end_ns)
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
    let ids = Ids { operation: data.first().map_or(0, |&it| it.into()), ..Ids::default() };
    let parse = |kind| Traced::parse(kind, ids, data);
    reader.add_all([KERNEL_DISPATCH, MEMORY_COPY, 0].into_iter().filter_map(parse));
    assert_eq!(reader.ops.len(), usize::from(data.len() >= 48) + usize::from(data.len() >= 96));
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
        let words = [48, 500, 600, to, from, 100].map(u64::to_le_bytes);
        let ids = Ids { operation: 4, internal: id, external: 1 };
        Traced::parse(MEMORY_COPY, ids, words.as_flattened()).unwrap()
    }

    #[test]
    fn a_batch_of_copies_has_its_time_once_and_all_its_bytes() {
        let mut reader = RecordReader::default();
        for ids in [[1, 1], [1, 2]] {
            reader.add_all(ids.map(|id| copy_between_gpus(id, 7, 8)));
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
            reader.add_all([copy_between_gpus(1, to, from)]);
            reader.ops[0].direction
        };
        assert_eq!(direction(7, 7), None);
        assert_eq!(direction(7, 8), Some(Direction::DeviceToDevice));
    }
}
