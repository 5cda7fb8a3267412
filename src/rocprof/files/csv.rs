//! The CSV files of rocprofv3 from ROCm 6.2 on, and those of `rocpd convert`.

use std::io::{self, Read};

use rustc_hash::{FxHashMap, FxHashSet};

use super::agent::Agent;
use super::leftovers;
use crate::base::Error;
use crate::base::csv::{self, Cell, Columns};
use crate::record::DeviceId;
use crate::rocprof::trace::{Details, HostEvent, Trace, Work};

/// What a file holds. The files of one process are read in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    Agents,
    Kernels,
    Counters,
    Copies,
    /// API calls, ranges and marks.
    Host,
}

impl Table {
    /// Tells a table by the header in the start of its file.
    pub(crate) fn of_header(start: &str) -> Option<Self> {
        let signs: [(Self, &[&str]); 5] = [
            (Self::Counters, &["Counter_Name", "Counter_Value", "Correlation_Id"]),
            (Self::Kernels, &["Kernel_Name", "Agent_Id", "Correlation_Id"]),
            (Self::Copies, &["Direction", "Source_Agent_Id", "Correlation_Id"]),
            (Self::Host, &["Domain", "Function", "Correlation_Id"]),
            (Self::Agents, &["Logical_Node_Id", "Agent_Type"]),
        ];
        signs.into_iter().find(|(_, names)| csv::has_columns(start, names)).map(|it| it.0)
    }
}

/// The files that share a folder and a prefix. They are of one process, unless they have guids.
pub(crate) struct CsvFiles {
    is_for_timeline: bool,
    processes: Vec<ProcessRows>,
    places_by_guid: FxHashMap<Box<str>, usize>,
    /// The place of the last row's process.
    last: usize,
    rows: u64,
}

#[derive(Default)]
struct ProcessRows {
    trace: Trace,
    /// The nodes of `GPU 0`, `GPU 1` and so on.
    gpus: Vec<DeviceId>,
    pids_by_thread: FxHashMap<u32, u32>,
    has_kernel_trace: bool,
    /// Each counter's row repeats the times of its dispatch, which must count once.
    dispatches: FxHashSet<u64>,
}

impl CsvFiles {
    pub(crate) fn new(is_for_timeline: bool) -> Self {
        let (processes, places_by_guid) = Default::default();
        Self { is_for_timeline, processes, places_by_guid, last: 0, rows: 0 }
    }

    /// After an error, some of the file's rows are in.
    pub(crate) fn add<R: Read>(
        &mut self,
        table: Table,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<(), Error> {
        let rows_before = self.rows;
        match table {
            Table::Agents => self.add_agents(open),
            Table::Kernels => self.add_kernels(open),
            Table::Counters => self.add_counters(open),
            Table::Copies => self.add_copies(open),
            Table::Host => self.add_host_rows(open),
        }?;
        // rocprofv3 writes no file for a trace without rows.
        let is_cut = self.rows == rows_before;
        if is_cut { Err(Error::invalid("it has a header and no rows")) } else { Ok(()) }
    }

    pub(crate) fn finish(self) -> Vec<Trace> {
        let finish = |mut process: ProcessRows| {
            leftovers::keep_one_process(&mut process.trace, &process.pids_by_thread);
            leftovers::check_copies(&mut process.trace);
            process.trace
        };
        self.processes.into_iter().map(finish).collect()
    }

    /// The process of a row, which is counted.
    #[inline]
    fn process(&mut self, guid: &str) -> &mut ProcessRows {
        self.rows += 1;
        if self.processes.get(self.last).is_none_or(|last| last.trace.guid != guid) {
            self.last = *self.places_by_guid.entry(guid.into()).or_insert(self.processes.len());
            if self.last == self.processes.len() {
                let trace = Trace::new(self.is_for_timeline, guid);
                self.processes.push(ProcessRows { trace, ..ProcessRows::default() });
            }
        }
        &mut self.processes[self.last]
    }

    fn add_agents<R: Read>(&mut self, open: impl Fn() -> io::Result<R>) -> Result<(), Error> {
        let names =
            ["Logical_Node_Id", "Agent_Type", "Domain", "Location_Id", "Product_Name", "Guid"];
        csv::stream(open, columns(names, 2), |[node, kind, domain, location, product, guid]| {
            let process = self.process(guid.text);
            if kind.text.eq_ignore_ascii_case("GPU") {
                let agent = Agent {
                    logical_node_id: small(node)?.unwrap_or(DeviceId::UNKNOWN.0),
                    domain: small(domain)?,
                    location_id: small(location)?,
                    product_name: product.text.into(),
                    ..Agent::default()
                };
                process.gpus.push(DeviceId(agent.logical_node_id));
                process.gpus.sort();
                process.trace.devices.push(agent.describe());
            }
            Ok(())
        })
    }

    fn add_kernels<R: Read>(&mut self, open: impl Fn() -> io::Result<R>) -> Result<(), Error> {
        #[rustfmt::skip]
        let names = [
            "Kernel_Name", "Agent_Id", "Correlation_Id", "Start_Timestamp", "End_Timestamp",
            "Guid", "Queue_Id", "Stream_Id", "Thread_Id",
            "VGPR_Count", "Accum_VGPR_Count", "SGPR_Count",
            "Grid_Size_X", "Grid_Size_Y", "Grid_Size_Z",
            "Workgroup_Size_X", "Workgroup_Size_Y", "Workgroup_Size_Z",
            "LDS_Block_Size", "Scratch_Size",
            // Their names before ROCm 7.
            "Group_Segment_Size", "Private_Segment_Size",
        ];
        csv::stream(open, columns(names, 5), |cells| {
            let [name, agent, id, start, end, guid, queue, stream, thread, sizes @ ..] = cells;
            let [vector, accumulation, scalar, mut shape @ .., group, private] = all_small(sizes)?;
            (shape[6], shape[7]) = (shape[6].or(group), shape[7].or(private));
            let process = self.process(guid.text);
            process.has_kernel_trace = true;
            let name = process.trace.kernel_names.add_text(name.text);
            let details = Details {
                work: Work::Kernel { name, registers: [vector, accumulation, scalar], shape },
                device: process.device(agent)?,
                queue: optional(queue)?.unwrap_or(0),
                stream: optional(stream)?,
                thread: small(thread)?,
            };
            process.trace.add_work(id.number()?, times(start, end)?, details)
        })
    }

    fn add_counters<R: Read>(&mut self, open: impl Fn() -> io::Result<R>) -> Result<(), Error> {
        #[rustfmt::skip]
        let names = [
            "Kernel_Name", "Agent_Id", "Correlation_Id", "Dispatch_Id", "Counter_Name", "Counter_Value",
            "Start_Timestamp", "End_Timestamp", "Queue_Id",
            // The `rocpd convert` of ROCm 7.0 has the guid under `Pid`.
            "Guid", "Pid",
            "Process_Id", "Thread_Id", "VGPR_Count", "Accum_VGPR_Count", "SGPR_Count",
            "Grid_Size", "Workgroup_Size", "LDS_Block_Size", "Scratch_Size",
        ];
        csv::stream(open, columns(names, 6), |cells| {
            let [name, agent, id, dispatch, counter, value, start, end, queue, rest @ ..] = cells;
            let [guid, old_guid, pid, thread, registers @ .., grid, workgroup, lds, scratch] = rest;
            let process = self.process(if guid.text.is_empty() { old_guid } else { guid }.text);
            // It has only the products of the three dimensions.
            let grid = optional(grid)?.map(|items| u32::try_from(items).unwrap_or(u32::MAX));
            let ([workgroup, lds, scratch], one) = (all_small([workgroup, lds, scratch])?, Some(1));
            let shape = [grid, one, one, workgroup, one, one, lds, scratch];
            let name = process.trace.kernel_names.add_text(name.text);
            let details = Details {
                work: Work::Kernel { name, registers: all_small(registers)?, shape },
                device: process.device(agent)?,
                queue: optional(queue)?.unwrap_or(0),
                stream: None,
                thread: process.thread(pid, thread)?,
            };
            // ROCm 6.2 gives no times.
            if !start.text.is_empty()
                && !process.has_kernel_trace
                && process.dispatches.insert(dispatch.number()?)
            {
                process.trace.add_work(id.number()?, times(start, end)?, details)?;
            }
            process.trace.add_counter(id.number()?, details, counter.text, value.decimal()?)
        })
    }

    fn add_copies<R: Read>(&mut self, open: impl Fn() -> io::Result<R>) -> Result<(), Error> {
        #[rustfmt::skip]
        let names = [
            "Direction", "Source_Agent_Id", "Destination_Agent_Id", "Correlation_Id",
            "Start_Timestamp", "End_Timestamp", "Stream_Id", "Guid",
        ];
        csv::stream(
            open,
            columns(names, 6),
            |[direction, from, to, id, start, end, stream, guid]| {
                let process = self.process(guid.text);
                let ends = [process.device(from)?, process.device(to)?];
                let details = Details {
                    stream: optional(stream)?,
                    ..Details::of_copy(direction.text, ends, None)
                };
                process.trace.add_work(id.number()?, times(start, end)?, details)
            },
        )
    }

    fn add_host_rows<R: Read>(&mut self, open: impl Fn() -> io::Result<R>) -> Result<(), Error> {
        #[rustfmt::skip]
        let names = [
            "Function", "Domain", "Thread_Id", "Correlation_Id", "Start_Timestamp", "End_Timestamp",
            "Process_Id", "Guid",
        ];
        let columns = Columns { is_first_unescaped: true, ..columns(names, 6) };
        csv::stream(open, columns, |[function, domain, thread, id, start, end, pid, guid]| {
            let process = self.process(guid.text);
            let thread = process.thread(pid, thread)?.ok_or_else(|| thread.is_not("a number"))?;
            process.trace.add_host(&HostEvent {
                domain: domain.text,
                function: function.text,
                label: function.text,
                id: id.number()?,
                thread,
                time: times(start, end)?,
            })
        })
    }
}

impl ProcessRows {
    /// Reads `3` or `Agent 3`, which is a node, or `GPU 1`, which counts only the GPUs.
    #[inline]
    fn device(&self, cell: Cell<'_>) -> Result<DeviceId, Error> {
        let (kind, number) = cell.text.rsplit_once(char::is_whitespace).unwrap_or(("", cell.text));
        let mut digits = cell;
        digits.text = number;
        let number = small(digits)?.ok_or_else(|| cell.is_not("an agent's number"))?;
        let gpu = self.gpus.get(number as usize).filter(|_| kind.eq_ignore_ascii_case("GPU"));
        Ok(gpu.copied().unwrap_or(DeviceId(number)))
    }

    #[inline]
    fn thread(&mut self, pid: Cell<'_>, thread: Cell<'_>) -> Result<Option<u32>, Error> {
        let thread = small(thread)?;
        if let Some((thread, pid)) = thread.zip(small(pid)?) {
            self.pids_by_thread.insert(thread, pid);
        }
        Ok(thread)
    }
}

fn columns<const N: usize>(names: [&str; N], required: usize) -> Columns<'_, N> {
    Columns { names, required, is_first_unescaped: false }
}

/// Where the end is the last column, a cut leaves a row that looks whole.
#[inline]
fn times(start: Cell<'_>, end: Cell<'_>) -> Result<[u64; 2], Error> {
    let [start_ns, end_ns] = [start.number()?, end.number()?];
    if end.may_be_cut && end_ns < start_ns {
        return Err(Error::invalid("the row is cut short"));
    }
    Ok([start_ns, end_ns])
}

#[inline(always)]
fn optional(cell: Cell<'_>) -> Result<Option<u64>, Error> {
    if cell.text.is_empty() { Ok(None) } else { cell.number().map(Some) }
}

#[inline(always)]
fn small(cell: Cell<'_>) -> Result<Option<u32>, Error> {
    let fit = |number| u32::try_from(number).map_err(|_| cell.is_not("a number of 32 bits"));
    optional(cell)?.map(fit).transpose()
}

#[inline(always)]
fn all_small<const N: usize>(cells: [Cell<'_>; N]) -> Result<[Option<u32>; N], Error> {
    let mut numbers = [None; N];
    for (number, cell) in numbers.iter_mut().zip(cells) {
        *number = small(cell)?;
    }
    Ok(numbers)
}
