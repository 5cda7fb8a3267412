//! The rows of one process, in the same compact form whatever format they came in.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::interner::Interner;
use super::labels::{self, MAX_LABEL_BYTES, PairedMark};
use crate::base::{Error, text};
use crate::record::{DeviceId, DeviceInfo, Direction};

/// Each is held in memory, at about 50 bytes.
const MAX_ROWS: u32 = 200_000_000;

/// An API call, a range or a mark.
#[derive(Clone, Copy)]
pub(super) struct HostRow {
    /// The correlation id.
    pub(super) id: u64,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) thread: u32,
    /// In [`Trace::functions`] for a call, and otherwise in [`Trace::labels`].
    pub(super) name: u32,
}

/// A [`HostRow`] as a file has it.
pub(super) struct HostEvent<'a> {
    /// Such as `HIP_RUNTIME_API` or `MARKER_CORE_API`.
    pub(super) domain: &'a str,
    /// The call, such as `hipFree` or `roctxRangeStartA`. A CSV file has the label here too.
    pub(super) function: &'a str,
    pub(super) label: &'a str,
    pub(super) id: u64,
    pub(super) thread: u32,
    pub(super) time: [u64; 2],
}

/// A kernel or a copy.
#[derive(Clone, Copy)]
pub(super) struct GpuRow {
    pub(super) id: u64,
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    /// In [`Trace::details`].
    pub(super) details: u32,
}

/// What many [`GpuRow`]s have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Details {
    pub(super) work: Work,
    pub(super) device: DeviceId,
    pub(super) queue: u64,
    pub(super) stream: Option<u64>,
    /// The launching thread, if the file has it.
    pub(super) thread: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Work {
    Kernel {
        /// In [`Trace::kernel_names`].
        name: u32,
        /// Vector, accumulation and scalar.
        registers: [Option<u32>; 3],
        /// The grid, the workgroup, and the bytes of LDS and of scratch.
        shape: [Option<u32>; 8],
    },
    Copy {
        /// In [`DIRECTIONS`].
        direction: Option<u8>,
        bytes: Option<u64>,
    },
}

/// Each direction, with its name in rocprofv3's files and in a report.
pub(super) const DIRECTIONS: [(Direction, &str, &str); 4] = [
    (Direction::HostToDevice, "MEMORY_COPY_HOST_TO_DEVICE", "copy host to device"),
    (Direction::DeviceToHost, "MEMORY_COPY_DEVICE_TO_HOST", "copy device to host"),
    (Direction::DeviceToDevice, "MEMORY_COPY_DEVICE_TO_DEVICE", "copy device to device"),
    (Direction::HostToHost, "MEMORY_COPY_HOST_TO_HOST", "copy host to host"),
];

impl Details {
    /// A copy, on the GPU that a live run would give it: its source, if that is a GPU.
    pub(super) fn of_copy(direction: &str, [from, to]: [DeviceId; 2], bytes: Option<u64>) -> Self {
        let place = DIRECTIONS.iter().position(|it| it.1.eq_ignore_ascii_case(direction));
        let (device, place) = match place.map(|place| DIRECTIONS[place].0) {
            Some(Direction::HostToDevice) => (to, place),
            Some(Direction::HostToHost) => (DeviceId::UNKNOWN, place),
            // HIP names one GPU at both ends of some copies from and to the host.
            Some(Direction::DeviceToDevice) if from == to => (from, None),
            _ => (from, place),
        };
        let (direction, bytes) = (place.map(|it| it as u8), bytes.filter(|&bytes| bytes != 0));
        Self { work: Work::Copy { direction, bytes }, device, queue: 0, stream: None, thread: None }
    }
}

/// One counter's value for one dispatch.
#[derive(Clone, Copy)]
pub(super) struct CounterRow {
    pub(super) id: u64,
    pub(super) details: u32,
    /// In [`Trace::counter_names`].
    pub(super) name: u32,
    pub(super) value: f64,
}

/// One of a pair of marks that stand for a range.
pub(super) struct Edge {
    pub(super) row: HostRow,
    pub(super) number: u64,
    pub(super) is_start: bool,
}

#[derive(Default)]
pub(super) struct Trace {
    /// A timeline shows marks and whole labels. A report needs neither.
    pub(super) is_for_timeline: bool,
    /// The database's id for the process, which its conversions have too.
    pub(super) guid: String,
    pub(super) host: Option<String>,
    pub(super) pid: Option<u32>,
    pub(super) devices: Vec<(DeviceId, DeviceInfo)>,
    pub(super) thread_names: FxHashMap<u32, Box<str>>,
    /// Threads whose ranges are pieces of other threads' ranges, around each launch.
    pub(super) repeating_threads: FxHashSet<u32>,

    pub(super) work: Vec<GpuRow>,
    pub(super) counters: Vec<CounterRow>,
    pub(super) calls: Vec<HostRow>,
    /// The sizes that copying calls were given, by correlation id.
    pub(super) call_bytes: FxHashMap<u64, u64>,
    /// Pushed ranges, and those whose kind the file does not tell.
    pub(super) ranges: Vec<HostRow>,
    /// Ranges of `roctxRangeStart`, which need not nest.
    pub(super) started: Vec<HostRow>,
    pub(super) edges: Vec<Edge>,
    pub(super) marks: Vec<HostRow>,
    /// When the profiler was paused (true) or resumed.
    pub(super) pauses: Vec<(u64, bool)>,

    pub(super) details: Interner<Details>,
    pub(super) kernel_names: Interner<Rc<str>>,
    pub(super) counter_names: Interner<Rc<str>>,
    pub(super) functions: Interner<Rc<str>>,
    pub(super) labels: Interner<Rc<str>>,

    pub(super) has_hip_calls: bool,
    /// Some ranges have the name of roctx's call in place of their label.
    pub(super) lacks_labels: bool,
    pub(super) notes: Vec<String>,
    rows: u32,
}

impl Trace {
    pub(super) fn new(is_for_timeline: bool, guid: &str) -> Self {
        Self { is_for_timeline, guid: guid.into(), ..Self::default() }
    }

    #[inline]
    pub(super) fn add_work(&mut self, id: u64, time: [u64; 2], of: Details) -> Result<(), Error> {
        let ([start_ns, end_ns], details) = (time, self.details.add(of));
        self.work.push(GpuRow { id, start_ns, end_ns, details });
        self.count_row()
    }

    pub(super) fn add_counter(
        &mut self,
        id: u64,
        of: Details,
        name: &str,
        value: f64,
    ) -> Result<(), Error> {
        // A derived counter that divides by zero has no value.
        if value.is_finite() {
            let (details, name) = (self.details.add(of), self.counter_names.add_text(name));
            self.counters.push(CounterRow { id, details, name, value });
        }
        self.count_row()
    }

    pub(super) fn add_host(&mut self, event: &HostEvent<'_>) -> Result<(), Error> {
        let &HostEvent { domain, function, id, thread, time: [start_ns, end_ns], .. } = event;
        if end_ns < start_ns {
            return Err(Error::invalid("a call or range ends before it starts"));
        }
        let row = HostRow { id, start_ns, end_ns, thread, name: 0 };
        if !is_marker(domain) {
            self.has_hip_calls |= starts_with(domain, "HIP_RUNTIME");
            self.calls.push(HostRow { name: self.functions.add_text(function), ..row });
        } else if starts_with(domain, "MARKER_CONTROL") {
            self.pauses.push((start_ns, function.eq_ignore_ascii_case("roctxProfilerPause")));
        } else if starts_with(domain, "MARKER_CORE") && function != "roctxGetThreadId" {
            self.add_marker(row, function, text::cut(event.label, MAX_LABEL_BYTES));
        }
        self.count_row()
    }

    fn add_marker(&mut self, row: HostRow, function: &str, label: &str) {
        if label == labels::REPEATS_RANGES {
            self.repeating_threads.insert(row.thread);
            return;
        }
        if let Some(name) = labels::thread_name(label) {
            self.thread_names.entry(row.thread).or_insert_with(|| name.into());
        }
        if let Some(PairedMark { is_start, number, label }) = PairedMark::parse(label) {
            let row = self.labelled(row, label);
            self.edges.push(Edge { row, number, is_start });
        } else if row.start_ns < row.end_ns {
            self.lacks_labels |= matches!(label, "roctxThreadRangeA" | "roctxProcessRangeA");
            let row = self.labelled(row, label);
            match function {
                "roctxRangeStartA" | "roctxProcessRangeA" => self.started.push(row),
                _ => self.ranges.push(row),
            }
        } else if self.is_for_timeline {
            let row = self.labelled(row, label);
            self.marks.push(row);
        }
    }

    fn labelled(&mut self, row: HostRow, label: &str) -> HostRow {
        let label = if self.is_for_timeline { label } else { labels::span_name(label) };
        HostRow { name: self.labels.add_text(label), ..row }
    }

    #[inline]
    fn count_row(&mut self) -> Result<(), Error> {
        self.rows += 1;
        if self.rows <= MAX_ROWS {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "one process has more than the limit of {MAX_ROWS} rows: record a part of the run"
        )))
    }
}

pub(super) fn is_marker(domain: &str) -> bool {
    starts_with(domain, "MARKER_")
}

fn starts_with(text: &str, start: &str) -> bool {
    text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start))
}
