//! rocprofv3's SQLite database, called rocpd. Only its views are read, as its tables' names vary.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use serde::Deserialize;

use super::agent::Agent;
use crate::base::Error;
use crate::record::DeviceId;
use crate::rocprof::trace::{self, Details, HostEvent, Trace, Work};

/// `on_rows` hears now and then how many rows have been read.
pub(crate) fn read(
    path: &Path,
    is_for_timeline: bool,
    on_rows: &dyn Fn(u64),
) -> Result<Vec<Trace>, Error> {
    let database = Database::open(path, on_rows)?;
    // SQLite reads what a cut has taken off the last page as zeros.
    let page_bytes = database.connection.query_row("PRAGMA page_size", [], |row| row.get(0));
    let page_bytes: u32 = page_bytes.map_err(damaged)?;
    if path.metadata().is_ok_and(|it| !it.len().is_multiple_of(page_bytes.into())) {
        return Err(Error::invalid("it is cut within a page, or is not a database"));
    }
    let mut traces = Traces(BTreeMap::new());
    database.select("processes", ["guid", "pid", "hostname"], 2, "", |[guid, pid, host]| {
        let mut trace = Trace::new(is_for_timeline, &guid.text());
        (trace.pid, trace.host) = (pid.small(), Some(host.text().into()));
        traces.0.insert(trace.guid.clone(), trace);
        Ok(())
    })?;
    database.select("rocpd_info_agent", ["guid", "extdata"], 2, "", |[guid, json]| {
        let agent = serde_json::from_str::<Agent>(&json.text()).ok();
        let known = agent.filter(|agent| agent.location_id.is_some());
        traces.of(guid)?.devices.extend(known.as_ref().map(Agent::describe));
        Ok(())
    })?;
    database.read_kernels(&mut traces)?;
    database.read_copies(&mut traces)?;
    database.read_host_rows(&mut traces)?;
    Ok(traces.0.into_values().collect())
}

/// Whether it is a sound database of some other program.
pub(crate) fn is_foreign(path: &Path) -> bool {
    let columns = Database::open(path, &|_| {}).and_then(|it| it.columns_of("rocpd_metadata"));
    columns.is_ok_and(|columns| columns.is_empty())
}

fn damaged(error: rusqlite::Error) -> Error {
    Error::invalid(format!("the database is cut, damaged or still being written: {error}"))
}

struct Traces(BTreeMap<String, Trace>);

impl Traces {
    fn of(&mut self, guid: Value<'_>) -> Result<&mut Trace, Error> {
        self.0.get_mut(&*guid.text()).ok_or_else(|| Error::invalid("a row belongs to no process"))
    }
}

#[derive(Clone, Copy)]
struct Value<'a>(ValueRef<'a>);

impl<'a> Value<'a> {
    fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0.as_bytes().unwrap_or_default())
    }

    fn optional(self) -> Option<u64> {
        self.0.as_i64().ok()?.try_into().ok()
    }

    fn small(self) -> Option<u32> {
        self.optional()?.try_into().ok()
    }

    fn number(self) -> Result<u64, Error> {
        self.optional().ok_or_else(|| Error::invalid("an id or a time is not a whole number"))
    }

    fn device(self) -> DeviceId {
        self.small().map_or(DeviceId::UNKNOWN, DeviceId)
    }
}

struct Database<'a> {
    connection: Connection,
    rows: Cell<u64>,
    on_rows: &'a dyn Fn(u64),
}

impl<'a> Database<'a> {
    fn open(path: &Path, on_rows: &'a dyn Fn(u64)) -> Result<Self, Error> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        let path = Path::new(".").join(path);
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(damaged)?;
        Ok(Self { connection, rows: Cell::new(0), on_rows })
    }

    fn read_kernels(&self, traces: &mut Traces) -> Result<(), Error> {
        // `stack_id` is the correlation id. `corr_id` is another.
        #[rustfmt::skip]
        let columns = [
            "guid", "name", "stack_id", "start", "end", "agent_log_index", "queue_id", "stream_id",
            "tid", "vgpr_count", "accum_vgpr_count", "sgpr_count", "grid_x", "grid_y", "grid_z",
            "workgroup_x", "workgroup_y", "workgroup_z", "lds_size", "scratch_size",
        ];
        self.select("kernels", columns, 6, "", |row| {
            let [guid, name, id, start, end, agent, queue, stream, rest @ ..] = row;
            let [thread, vector, accumulation, scalar, shape @ ..] = rest.map(Value::small);
            let trace = traces.of(guid)?;
            let name = trace.kernel_names.add_text(&name.text());
            let details = Details {
                work: Work::Kernel { name, registers: [vector, accumulation, scalar], shape },
                device: agent.device(),
                queue: queue.optional().unwrap_or(0),
                stream: stream.optional(),
                thread,
            };
            trace.add_work(id.number()?, [start, end].map(|it| it.optional().unwrap_or(0)), details)
        })?;

        let columns = ["guid", "kernel_name", "stack_id", "counter_name", "value", "tid"];
        self.select(
            "counters_collection",
            columns,
            5,
            "",
            |[guid, name, id, counter, value, tid]| {
                let trace = traces.of(guid)?;
                let name = trace.kernel_names.add_text(&name.text());
                let work = Work::Kernel { name, registers: [None; 3], shape: [None; 8] };
                let device = DeviceId::UNKNOWN;
                let details = Details { work, device, queue: 0, stream: None, thread: tid.small() };
                let value =
                    value.0.as_f64().or_else(|_| value.0.as_i64().map(|whole| whole as f64));
                trace.add_counter(id.number()?, details, &counter.text(), value.unwrap_or(f64::NAN))
            },
        )
    }

    fn read_copies(&self, traces: &mut Traces) -> Result<(), Error> {
        #[rustfmt::skip]
        let columns = [
            "guid", "name", "stack_id", "start", "end", "src_agent_log_index", "dst_agent_log_index",
            "size", "stream_id", "tid",
        ];
        self.select("memory_copies", columns, 7, "", |row| {
            let [guid, direction, id, start, end, from, to, bytes, stream, thread] = row;
            let copy =
                Details::of_copy(&direction.text(), [from.device(), to.device()], bytes.optional());
            let details = Details { stream: stream.optional(), thread: thread.small(), ..copy };
            let time = [start, end].map(|it| it.optional().unwrap_or(0));
            traces.of(guid)?.add_work(id.number()?, time, details)
        })
    }

    fn read_host_rows(&self, traces: &mut Traces) -> Result<(), Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Extra {
            message: String,
        }
        for (view, [start, end]) in [("regions", ["start", "end"]), ("samples", ["timestamp"; 2])] {
            let columns = ["guid", "category", "name", "stack_id", "tid", start, end, "extdata"];
            self.select(
                view,
                columns,
                8,
                "",
                |[guid, domain, name, id, tid, start, end, extra]| {
                    let domain = domain.text();
                    let extra = match trace::is_marker(&domain) {
                        true => serde_json::from_str(&extra.text()).unwrap_or_default(),
                        false => Extra::default(),
                    };
                    traces.of(guid)?.add_host(&HostEvent {
                        domain: &domain,
                        function: &name.text(),
                        label: &extra.message,
                        id: id.number()?,
                        thread: tid.small().unwrap_or(0),
                        time: [start.number()?, end.number()?],
                    })
                },
            )?;
        }
        // A region's id is its correlation id.
        let sizes = "WHERE name = 'sizeBytes'";
        self.select("region_args", ["guid", "id", "value"], 3, sizes, |[guid, id, bytes]| {
            traces.of(guid)?.call_bytes.extend(id.optional().zip(bytes.text().parse().ok()));
            Ok(())
        })
    }

    fn columns_of(&self, view: &str) -> Result<Vec<String>, Error> {
        let query = self.connection.prepare("SELECT lower(name) FROM pragma_table_info(?1)");
        query.and_then(|mut it| it.query_map([view], |row| row.get(0))?.collect()).map_err(damaged)
    }

    /// Passes each row to `take`. Columns after the first `required` are null if the view lacks them.
    fn select<const N: usize>(
        &self,
        view: &str,
        columns: [&str; N],
        required: usize,
        filter: &str,
        mut take: impl FnMut([Value<'_>; N]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let present = self.columns_of(view)?;
        let has = |column: &str| present.iter().any(|it| it == column);
        if let Some(column) = columns[..required].iter().find(|column| !has(column)) {
            return Err(Error::invalid(format!(
                "the database has no {view}.{column}, so it is damaged or of an unknown version: \
                 try the files of `rocpd convert -f csv`"
            )));
        }
        let list = columns.map(|it| if has(it) { format!("[{it}]") } else { "NULL".into() });
        let query = format!("SELECT {} FROM {view} {filter}", list.join(", "));
        let mut query = self.connection.prepare(&query).map_err(damaged)?;
        let mut rows = query.query([]).map_err(damaged)?;
        while let Some(row) = rows.next().map_err(damaged)? {
            let values = std::array::from_fn(|at| Value(row.get_ref(at).unwrap_or(ValueRef::Null)));
            take(values).map_err(|error| error.about(view))?;
            self.rows.set(self.rows.get() + 1);
            if self.rows.get().is_multiple_of(4096) {
                (self.on_rows)(self.rows.get());
            }
        }
        Ok(())
    }
}
