//! A random run whose figures are known, written in each of rocprofv3's formats.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

const MARKER: &str = "MARKER_CORE_RANGE_API";
const HIP: &str = "HIP_RUNTIME_API_EXT";
const COPY: &str = "MEMORY_COPY_HOST_TO_DEVICE";
const KERNEL_NAMES: [&str; 2] = ["gemm(float*, int)", "softmax"];

struct Row {
    /// The domain of a call or range, and otherwise `kernel` or `copy`.
    kind: &'static str,
    name: String,
    id: u64,
    thread: u64,
    time: [u64; 2],
}

/// What a span path has, with the spans inside it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Figures {
    pub gpu_ns: u64,
    pub kernels: u64,
    pub entries: u64,
    pub max_gpu_ns: u64,
    pub blocking_calls: u64,
}

pub struct MadeUp {
    pub figures: BTreeMap<String, Figures>,
    pub gpu_ns: u64,
    pid: u64,
    has_hip_trace: bool,
    rows: Vec<Row>,
    random: fastrand::Rng,
    now_ns: u64,
    gpu_free_ns: u64,
    last_id: u64,
}

impl MadeUp {
    /// Two threads run side by side, and their kernels run long after their ranges have ended.
    pub fn new(seed: u64, has_hip_trace: bool) -> Self {
        let (figures, rows, random) = (BTreeMap::new(), Vec::new(), fastrand::Rng::with_seed(seed));
        let (pid, gpu_ns, now_ns, gpu_free_ns, last_id) = (100 * (seed + 1), 0, 0, 0, 0);
        let mut run = Self {
            figures,
            gpu_ns,
            pid,
            has_hip_trace,
            rows,
            random,
            now_ns,
            gpu_free_ns,
            last_id,
        };
        for thread in [pid, pid + 1] {
            run.now_ns = 2_000_000_000_000_000 + seed * 1000;
            (0..4).for_each(|_| _ = run.range(thread, ""));
        }
        run.figures.retain(|_, figures| figures.gpu_ns > 0);
        run.random.shuffle(&mut run.rows);
        run
    }

    fn tick(&mut self) -> u64 {
        self.now_ns += self.random.u64(1..500);
        self.now_ns
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn call(&mut self, name: &str, thread: u64) -> u64 {
        let (id, time) = (self.new_id(), [self.tick(), self.tick()]);
        let row = Row { kind: HIP, name: name.into(), id, thread, time };
        self.rows.extend(self.has_hip_trace.then_some(row));
        id
    }

    fn range(&mut self, thread: u64, parent: &str) -> Figures {
        let name = *self.random.choice(&["step", "a, b", "é"]).unwrap();
        let path = if parent.is_empty() { name.into() } else { format!("{parent}/{name}") };
        let (id, start_ns, mut sums) = (self.new_id(), self.tick(), Figures::default());
        for _ in 0..self.random.usize(..5) {
            let more = match self.random.u8(..6) {
                0 | 1 if path.matches('/').count() < 3 => self.range(thread, &path),
                2 => {
                    self.call("hipStreamSynchronize", thread);
                    Figures { blocking_calls: 1, ..Figures::default() }
                }
                choice => self.launch(choice == 3, thread, id),
            };
            sums.gpu_ns += more.gpu_ns;
            sums.kernels += more.kernels;
            sums.blocking_calls += more.blocking_calls;
        }
        let time = [start_ns, self.tick()];
        self.rows.push(Row { kind: MARKER, name: format!("{name}{{id={id}}}"), id, thread, time });
        let all = self.figures.entry(path).or_default();
        all.gpu_ns += sums.gpu_ns;
        all.kernels += sums.kernels;
        all.entries += u64::from(sums.gpu_ns > 0);
        all.max_gpu_ns = all.max_gpu_ns.max(sums.gpu_ns);
        all.blocking_calls += sums.blocking_calls * u64::from(self.has_hip_trace);
        sums
    }

    fn launch(&mut self, is_copy: bool, thread: u64, range: u64) -> Figures {
        let call = self.call(if is_copy { "hipMemcpyAsync" } else { "hipLaunchKernel" }, thread);
        let (start_ns, gpu_ns) = (self.gpu_free_ns.max(self.now_ns) + 50, self.random.u64(1..9000));
        (self.gpu_free_ns, self.gpu_ns) = (start_ns + gpu_ns, self.gpu_ns + gpu_ns);
        let kernel = *self.random.choice(&KERNEL_NAMES).unwrap();
        let (kind, name) = if is_copy { ("copy", COPY) } else { ("kernel", kernel) };
        let id = if self.has_hip_trace { call } else { range };
        self.rows.push(Row {
            kind,
            name: name.into(),
            id,
            thread,
            time: [start_ns, start_ns + gpu_ns],
        });
        Figures { gpu_ns, kernels: u64::from(!is_copy), ..Figures::default() }
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(move |row| row.kind == kind)
    }

    fn guid(&self) -> String {
        format!("guid-{}", self.pid)
    }

    /// With the columns of ROCm 6.2, whose kernels have no thread.
    pub fn write_csv(&self, folder: &Path, prefix: &str) {
        Self::write_tables(&[self], folder, prefix, false);
    }

    /// As the newer `rocpd convert` does: many processes in each file, and one file for the host.
    pub fn write_converted(runs: &[&Self], folder: &Path) {
        Self::write_tables(runs, folder, "out", true);
    }

    fn write_tables(runs: &[&Self], folder: &Path, prefix: &str, is_converted: bool) {
        let mut files = BTreeMap::new();
        for (run, row) in runs.iter().flat_map(|run| run.rows.iter().map(move |row| (run, row))) {
            let (Row { kind, name, id, thread, time: [start, end] }, pid) = (row, run.pid);
            let host = (
                "Domain,Function,Process_Id,Thread_Id",
                format!("{kind},\"{name}\",{pid},{thread}"),
            );
            let (table, (titles, cells)) = match *kind {
                "kernel" => ("kernel", ("Agent_Id,Kernel_Name", format!("1,\"{name}\""))),
                "copy" => {
                    let titles = "Direction,Source_Agent_Id,Destination_Agent_Id";
                    ("memory_copy", (titles, format!("{name},0,1")))
                }
                _ if is_converted => ("regions", host),
                HIP => ("hip_api", host),
                _ => ("marker_api", host),
            };
            let [title, guid] = if is_converted {
                ["Guid,".into(), run.guid() + ","]
            } else {
                [const { String::new() }; 2]
            };
            let header =
                || format!("{title}{titles},Correlation_Id,Start_Timestamp,End_Timestamp\n");
            writeln!(files.entry(table).or_insert_with(header), "{guid}{cells},{id},{start},{end}")
                .unwrap();
        }
        std::fs::create_dir_all(folder).unwrap();
        for (table, text) in files {
            std::fs::write(folder.join(format!("{prefix}_{table}_trace.csv")), text).unwrap();
        }
    }

    /// Its keys come in another order than rocprofv3's.
    pub fn write_json(&self, path: &Path) {
        let record = |row: &Row| {
            let size = json!({"x": 64, "y": 1, "z": 1});
            let (kind, operation) = match row.kind {
                HIP => (1, usize::from(row.name == "hipStreamSynchronize")),
                kind => (if kind == MARKER { 0 } else { 2 }, 0),
            };
            json!({
                "kind": kind, "operation": operation, "thread_id": row.thread,
                "correlation_id": {"internal": row.id, "external": 0},
                "start_timestamp": row.time[0], "end_timestamp": row.time[1],
                "src_agent_id": {"handle": 50}, "dst_agent_id": {"handle": 51}, "bytes": 4096,
                "dispatch_info": {
                    "agent_id": {"handle": 51}, "queue_id": {"handle": 1},
                    "kernel_id": 8 + usize::from(row.name == KERNEL_NAMES[1]),
                    "private_segment_size": 0, "group_segment_size": 512,
                    "workgroup_size": size, "grid_size": size,
                },
            })
        };
        let records = |kind| Value::from_iter(self.of_kind(kind).map(record));
        let labels = self.of_kind(MARKER).map(|row| json!({"key": row.id, "value": row.name}));
        let symbols = (8..)
            .zip(KERNEL_NAMES)
            .map(|it| json!({"kernel_id": it.0, "formatted_kernel_name": it.1}));
        let process = json!({
            "metadata": {"pid": self.pid, "node": {"hostname": "node7"}},
            "agents": [{"id": {"handle": 51}, "logical_node_id": 1}],
            "kernel_symbols": Value::from_iter(symbols),
            "strings": {
                "marker_api": Value::from_iter(labels),
                "buffer_records": [
                    {"kind": MARKER, "operations": ["roctxThreadRangeA"]},
                    {"kind": HIP, "operations": ["hipLaunchKernel", "hipStreamSynchronize"]},
                    {"kind": "MEMORY_COPY", "operations": [COPY]},
                ],
            },
            "buffer_records": {
                "kernel_dispatch": records("kernel"), "memory_copy": records("copy"),
                "marker_api": records(MARKER), "hip_api": records(HIP),
            },
        });
        std::fs::write(path, json!({"rocprofiler-sdk-tool": [process]}).to_string()).unwrap();
    }

    /// With tables in place of the real database's views.
    pub fn write_database(&self, path: &Path) {
        let (guid, pid) = (self.guid(), self.pid);
        let mut sql = format!(
            "PRAGMA synchronous = OFF; BEGIN;
             CREATE TABLE rocpd_metadata (tag, value);
             CREATE TABLE rocpd_info_agent (guid, extdata);
             CREATE TABLE processes (guid, pid, hostname);
             CREATE TABLE kernels (guid, name, stack_id, tid, start, end, agent_log_index);
             CREATE TABLE memory_copies
                 (guid, name, stack_id, tid, start, end, src_agent_log_index, dst_agent_log_index, size);
             CREATE TABLE regions (guid, name, stack_id, tid, start, end, category, extdata);
             CREATE TABLE samples (guid, name, stack_id, tid, timestamp, category, extdata);
             CREATE TABLE region_args (guid, id, name, value);
             CREATE TABLE counters_collection (guid, kernel_name, stack_id, counter_name, value);
             INSERT INTO processes VALUES ('{guid}', {pid}, 'node7');"
        );
        for Row { kind, name, id, thread, time: [start, end] } in &self.rows {
            let (table, name, rest) = match *kind {
                "kernel" => ("kernels", &**name, "1".into()),
                "copy" => ("memory_copies", &**name, "0, 1, 4096".into()),
                HIP => ("regions", &**name, format!("'{kind}', '{{}}'")),
                _ => (
                    "regions",
                    "roctxThreadRangeA",
                    format!("'{kind}', '{}'", json!({"message": name})),
                ),
            };
            let values = format!("'{guid}', '{name}', {id}, {thread}, {start}, {end}, {rest}");
            write!(sql, "INSERT INTO {table} VALUES ({values});").unwrap();
        }
        rusqlite::Connection::open(path).unwrap().execute_batch(&(sql + "COMMIT;")).unwrap();
    }
}
