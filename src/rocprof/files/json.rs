//! rocprofv3's JSON file. The text is streamed, and only the fields below are kept.

use std::io::{BufReader, Read};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer};

use super::agent::{Agent, Handle};
use crate::base::{Error, columns};
use crate::record::DeviceId;
use crate::rocprof::trace::{Details, HostEvent, Trace, Work};

pub(crate) fn read(text: impl Read, is_for_timeline: bool) -> Result<Vec<Trace>, Error> {
    let document: Document = serde_json::from_reader(BufReader::new(text)).map_err(|error| {
        let cause = columns::cut_middle(&error.to_string(), 400);
        match error.classify() {
            serde_json::error::Category::Io => Error::failed(cause),
            serde_json::error::Category::Eof => Error::invalid("it is cut: its JSON ends early"),
            _ => Error::invalid(format!("it is not the JSON that rocprofv3 writes: {cause}")),
        }
    })?;
    document.processes.into_iter().map(|process| process.into_trace(is_for_timeline)).collect()
}

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "rocprofiler-sdk-tool")]
    processes: Vec<Process>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    metadata: Metadata,
    agents: Vec<Agent>,
    counters: Vec<CounterInfo>,
    strings: Strings,
    kernel_symbols: Vec<Symbol>,
    callback_records: CallbackRecords,
    buffer_records: BufferRecords,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    pid: Option<u32>,
    node: Node,
}

#[derive(Default, Deserialize)]
struct Node {
    hostname: Option<String>,
}

#[derive(Deserialize)]
struct CounterInfo {
    id: Handle,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strings {
    /// By the number of a record's kind, which varies between versions.
    buffer_records: Vec<Kind>,
    marker_api: Vec<Label>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
    operations: Vec<String>,
}

#[derive(Deserialize)]
struct Label {
    key: u64,
    value: Box<str>,
}

#[derive(Deserialize)]
struct Symbol {
    kernel_id: u64,
    formatted_kernel_name: String,
    arch_vgpr_count: Option<u32>,
    accum_vgpr_count: Option<u32>,
    sgpr_count: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CallbackRecords {
    counter_collection: Vec<CounterRecord>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BufferRecords {
    kernel_dispatch: Vec<Dispatch>,
    memory_copy: Vec<MemoryCopy>,
    marker_api: Vec<Call>,
    hip_api: Vec<Call>,
    hsa_api: Vec<Call>,
    rccl_api: Vec<Call>,
}

#[derive(Deserialize)]
struct CorrelationId {
    internal: u64,
}

#[derive(Deserialize)]
struct Dispatch {
    correlation_id: CorrelationId,
    thread_id: Option<u32>,
    /// The counters of ROCm 6.2 have no times.
    start_timestamp: Option<u64>,
    end_timestamp: Option<u64>,
    stream_id: Option<Handle>,
    dispatch_info: DispatchInfo,
}

#[derive(Deserialize)]
struct DispatchInfo {
    agent_id: Handle,
    queue_id: Handle,
    kernel_id: u64,
    private_segment_size: u32,
    group_segment_size: u32,
    workgroup_size: Size,
    grid_size: Size,
}

#[derive(Deserialize)]
struct Size {
    x: u32,
    y: u32,
    z: u32,
}

#[derive(Deserialize)]
struct CounterRecord {
    thread_id: Option<u32>,
    stream_id: Option<Handle>,
    dispatch_data: Dispatch,
    /// One for each instance of a counter, such as each shader engine's.
    records: Vec<CounterValue>,
}

#[derive(Deserialize)]
struct CounterValue {
    counter_id: Handle,
    value: f64,
}

#[derive(Deserialize)]
struct MemoryCopy {
    kind: u32,
    operation: u32,
    correlation_id: CorrelationId,
    thread_id: Option<u32>,
    start_timestamp: u64,
    end_timestamp: u64,
    src_agent_id: Handle,
    dst_agent_id: Handle,
    bytes: Option<u64>,
    stream_id: Option<Handle>,
}

#[derive(Deserialize)]
struct Call {
    kind: u32,
    operation: u32,
    correlation_id: CorrelationId,
    thread_id: u32,
    start_timestamp: u64,
    end_timestamp: u64,
    #[serde(default, rename = "args", deserialize_with = "size_argument")]
    bytes: Option<u64>,
}

fn size_argument<'de, D: Deserializer<'de>>(arguments: D) -> Result<Option<u64>, D::Error> {
    #[derive(Deserialize)]
    struct Argument {
        name: ArgumentName,
        value: String,
    }
    #[derive(Deserialize, PartialEq)]
    #[serde(field_identifier, rename_all = "camelCase")]
    enum ArgumentName {
        SizeBytes,
        #[serde(other)]
        Other,
    }
    let mut arguments = Vec::<Argument>::deserialize(arguments)?.into_iter();
    Ok(arguments.find(|it| it.name == ArgumentName::SizeBytes).and_then(|it| it.value.parse().ok()))
}

/// What records refer to by number.
struct Tables {
    devices: FxHashMap<Handle, DeviceId>,
    symbols: FxHashMap<u64, Symbol>,
    kinds: Vec<Kind>,
}

impl Tables {
    fn device(&self, agent: Handle) -> DeviceId {
        self.devices.get(&agent).copied().unwrap_or(DeviceId::UNKNOWN)
    }

    /// The names of a record's kind and operation.
    fn names(&self, kind: u32, operation: u32) -> Result<(&str, &str), Error> {
        let unnamed = || Error::invalid(format!("it has no name for its records of kind {kind}"));
        let Kind { kind, operations } = self.kinds.get(kind as usize).ok_or_else(unnamed)?;
        Ok((kind, operations.get(operation as usize).map_or("", String::as_str)))
    }

    fn details(&self, dispatch: &Dispatch, trace: &mut Trace) -> Details {
        let info = &dispatch.dispatch_info;
        let symbol = self.symbols.get(&info.kernel_id);
        let name = trace.kernel_names.add_text(symbol.map_or("", |it| &it.formatted_kernel_name));
        let registers =
            symbol.map_or([None; 3], |it| [it.arch_vgpr_count, it.accum_vgpr_count, it.sgpr_count]);
        let (grid, group) = (&info.grid_size, &info.workgroup_size);
        let (lds, scratch) = (info.group_segment_size, info.private_segment_size);
        let shape = [grid.x, grid.y, grid.z, group.x, group.y, group.z, lds, scratch].map(Some);
        Details {
            work: Work::Kernel { name, registers, shape },
            device: self.device(info.agent_id),
            queue: info.queue_id.handle,
            stream: dispatch.stream_id.map(|it| it.handle),
            thread: dispatch.thread_id,
        }
    }
}

impl Process {
    fn into_trace(self, is_for_timeline: bool) -> Result<Trace, Error> {
        let mut trace = Trace::new(is_for_timeline, "");
        (trace.pid, trace.host) = (self.metadata.pid, self.metadata.node.hostname);
        trace.devices = self.agents.iter().map(Agent::describe).collect();
        let tables = Tables {
            devices: self.agents.iter().map(|it| (it.id, DeviceId(it.logical_node_id))).collect(),
            symbols: self.kernel_symbols.into_iter().map(|it| (it.kernel_id, it)).collect(),
            kinds: self.strings.buffer_records,
        };
        let records = self.buffer_records;
        let has_kernel_trace = !records.kernel_dispatch.is_empty();
        for dispatch in records.kernel_dispatch {
            let details = tables.details(&dispatch, &mut trace);
            let time = [dispatch.start_timestamp, dispatch.end_timestamp].map(|it| it.unwrap_or(0));
            trace.add_work(dispatch.correlation_id.internal, time, details)?;
        }

        let names = FxHashMap::from_iter(self.counters.iter().map(|it| (it.id, &*it.name)));
        for mut record in self.callback_records.counter_collection {
            let (thread_id, stream_id) = (record.thread_id, record.stream_id);
            let dispatch = Dispatch { thread_id, stream_id, ..record.dispatch_data };
            let (id, details) =
                (dispatch.correlation_id.internal, tables.details(&dispatch, &mut trace));
            let time = dispatch.start_timestamp.zip(dispatch.end_timestamp);
            if let Some(time) = time.filter(|_| !has_kernel_trace) {
                trace.add_work(id, time.into(), details)?;
            }
            record.records.sort_by_key(|it| it.counter_id.handle);
            for instances in record.records.chunk_by(|a, b| a.counter_id == b.counter_id) {
                let name = names.get(&instances[0].counter_id).unwrap_or(&"unnamed counter");
                trace.add_counter(id, details, name, instances.iter().map(|it| it.value).sum())?;
            }
        }

        for copy in records.memory_copy {
            let (_, direction) = tables.names(copy.kind, copy.operation)?;
            let ends = [copy.src_agent_id, copy.dst_agent_id].map(|agent| tables.device(agent));
            let (stream, thread) = (copy.stream_id.map(|it| it.handle), copy.thread_id);
            let details =
                Details { stream, thread, ..Details::of_copy(direction, ends, copy.bytes) };
            let time = [copy.start_timestamp, copy.end_timestamp];
            trace.add_work(copy.correlation_id.internal, time, details)?;
        }

        let labels =
            FxHashMap::from_iter(self.strings.marker_api.iter().map(|it| (it.key, &it.value)));
        let calls = [records.marker_api, records.hip_api, records.hsa_api, records.rccl_api];
        for call in calls.into_iter().flatten() {
            let (domain, function) = tables.names(call.kind, call.operation)?;
            let (id, time) =
                (call.correlation_id.internal, [call.start_timestamp, call.end_timestamp]);
            let label = labels.get(&id).map_or("", |label| label);
            trace.add_host(&HostEvent {
                domain,
                function,
                label,
                id,
                thread: call.thread_id,
                time,
            })?;
            trace.call_bytes.extend(call.bytes.map(|bytes| (id, bytes)));
        }
        Ok(trace)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::fs::File;
    use std::path::Path;

    #[test]
    #[ignore = "needs the traces in ../shared/data/rocprofv3"]
    fn a_published_file_gives_its_threads_and_streams() {
        let set =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/rocprofv3/tracelens-json");
        let open = |name: &str| File::open(set.join(name)).unwrap();
        let expected: serde_json::Value = serde_json::from_reader(open("expected.json")).unwrap();
        let traces = super::read(open("908_results.json"), false).unwrap();
        let (details, expected) = (traces[0].details.values(), &expected["908_results.json"]);
        let threads = HashSet::<_>::from_iter(details.iter().map(|it| it.thread.unwrap()));
        let streams = HashSet::<_>::from_iter(details.iter().map(|it| it.stream.unwrap()));
        assert_eq!(threads.len(), expected["threads"]);
        assert_eq!(streams.len(), expected["streams"]);
    }
}
