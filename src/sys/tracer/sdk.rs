//! `librocprofiler-sdk`, configured from inside the process. It allows that once.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::sdk_records::{Agent, CallbackRecord, Header, KERNEL_DISPATCH, MEMORY_COPY, Traced};
use super::{bytes_of, check_layout, slice_of};
use crate::base::sync::{fork_generation, lock};
use crate::base::{Error, os, status};
use crate::sys::find::{self, Wanted};
use crate::sys::{Library, Visibility, contain};

/// Its symbols must be global: HIP and HSA look for them as they start, and abort otherwise.
pub(crate) const LIBRARY: Wanted =
    Wanted { stem: "librocprofiler-sdk.so", versions: &["1", "0"], visibility: Visibility::Global };

/// Major × 10000 + minor × 100 + patch.
const KNOWN_VERSIONS: std::ops::Range<u32> = 400..20000;
/// From this version, a start or stop in the middle of another thread's launch can hang its queue.
const UNSAFE_TO_SWITCH: u32 = 10300;
/// How long the SDK may wait for GPU work at exit. From ROCm 7.13 it aborts after 30 s.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 512 * 1024;
/// The other policy, discard, loses every record after the first flush.
const LOSSLESS: u32 = 2;
const TRACING: u32 = 1;
const CODE_OBJECT: u32 = 10;
const KERNEL_SYMBOL: u32 = 2;
const LOAD: u32 = 1;
const AGENT_INFO_V0: u32 = 1;
const GPU: u32 = 2;

/// Receives what the SDK reports.
pub(crate) trait Client: Sync {
    fn found_gpu(&self, agent: u64, node: u32);

    fn loaded_kernel(&self, id: u64, symbol: &[u8]);

    fn unloaded_kernel(&self, id: u64);

    /// On the launching thread. The result comes back as the record's external id.
    fn launching(&self, is_copy: bool) -> u64;

    /// On the SDK's thread. `dropped` counts from the start.
    fn finished(&self, records: &mut dyn Iterator<Item = Traced>, dropped: u64);
}

type Handle = u64;
type Data = *mut c_void;
type Configure = extern "C" fn(u32, *const c_char, u32, Data) -> &'static Callbacks;
type OnRecords = unsafe extern "C" fn(Handle, Handle, *const &Header, usize, Data, u64);
type OnRequest = extern "C" fn(u64, Handle, u32, u32, u64, &mut u64, Data) -> c_int;
type OnAgents = unsafe extern "C" fn(u32, *const &Agent, usize, Data) -> c_int;

#[repr(C)]
struct Callbacks {
    size: usize,
    initialize: extern "C" fn(Data, Data) -> c_int,
    finalize: extern "C" fn(Data),
    data: usize,
}
check_layout!(Callbacks, 32, size: 0, initialize: 8, finalize: 16, data: 24);

pub(crate) struct Api {
    pub(crate) path: PathBuf,
    force_configure: unsafe extern "C" fn(Configure) -> c_int,
    create_context: unsafe extern "C" fn(&mut Handle) -> c_int,
    create_buffer:
        unsafe extern "C" fn(Handle, usize, usize, u32, OnRecords, usize, &mut Handle) -> c_int,
    trace_to_buffer: unsafe extern "C" fn(Handle, u32, *const u32, usize, Handle) -> c_int,
    trace_to_callback: unsafe extern "C" fn(Handle, u32, &u32, usize, *const (), usize) -> c_int,
    request_ids: unsafe extern "C" fn(Handle, &[u32; 2], usize, OnRequest, usize) -> c_int,
    query_agents: unsafe extern "C" fn(u32, OnAgents, usize, usize) -> c_int,
    start_context: unsafe extern "C" fn(Handle) -> c_int,
    stop_context: unsafe extern "C" fn(Handle) -> c_int,
    flush_buffer: unsafe extern "C" fn(Handle) -> c_int,
    status_string: unsafe extern "C" fn(c_int) -> *const c_char,
    // These three are from glibc, which the SDK links.
    on_exit: unsafe extern "C" fn(extern "C" fn(c_int, Data), usize) -> c_int,
    flush_stream: unsafe extern "C" fn(usize) -> c_int,
    exit_now: unsafe extern "C" fn(c_int) -> !,
}

impl Api {
    pub(crate) fn load(folders: &[PathBuf]) -> Result<Self, Error> {
        find::in_places(&[LIBRARY], folders, Self::bind)
    }

    fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the fields have the types of the SDK's headers, where a handle is a struct of
        // one 64-bit integer, which is passed as that integer is.
        unsafe {
            Ok(Self {
                path: library.path().into(),
                force_configure: library.required(c"rocprofiler_force_configure")?,
                create_context: library.required(c"rocprofiler_create_context")?,
                create_buffer: library.required(c"rocprofiler_create_buffer")?,
                trace_to_buffer: library
                    .required(c"rocprofiler_configure_buffer_tracing_service")?,
                trace_to_callback: library
                    .required(c"rocprofiler_configure_callback_tracing_service")?,
                request_ids: library
                    .required(c"rocprofiler_configure_external_correlation_id_request_service")?,
                query_agents: library.required(c"rocprofiler_query_available_agents")?,
                start_context: library.required(c"rocprofiler_start_context")?,
                stop_context: library.required(c"rocprofiler_stop_context")?,
                flush_buffer: library.required(c"rocprofiler_flush_buffer")?,
                status_string: library.required(c"rocprofiler_get_status_string")?,
                on_exit: library.required(c"on_exit")?,
                flush_stream: library.required(c"fflush")?,
                exit_now: library.required(c"_exit")?,
            })
        }
    }

    /// Status numbers differ between versions, so the error quotes the SDK's text for one.
    fn check(&self, status: c_int, doing: &str) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the result is null or a static string.
        let text = unsafe { bytes_of((self.status_string)(status)) }.unwrap_or(b"no reason given");
        let text = String::from_utf8_lossy(text);
        Err(Error::failed(format!("rocprofiler-sdk could not {doing}: {text}")))
    }
}

/// A static, because the SDK's first callback carries no pointer of ours.
static SESSION: OnceLock<Session> = OnceLock::new();

pub(crate) struct Session {
    api: Api,
    client: &'static dyn Client,
    fork_generation: u32,
    version: OnceLock<u32>,
    /// Dispatches and copies whose records have not come.
    in_flight: AtomicU64,
    /// An error before configuration and after finalisation, so that no call reaches the SDK then.
    state: Mutex<Result<Configured, Error>>,
}

struct Configured {
    context: Handle,
    buffer: Handle,
    is_started: bool,
}

impl Session {
    /// The driver's topology must exist: without it, SDKs before 1.0 abort.
    pub(crate) fn open(api: Api, client: &'static dyn Client) -> Result<&'static Self, Error> {
        let session = SESSION.get_or_init(|| Self {
            api,
            client,
            fork_generation: fork_generation(),
            version: OnceLock::new(),
            in_flight: AtomicU64::new(0),
            state: Mutex::new(Err(Error::failed("rocprofiler-sdk ignored the configuration"))),
        });
        // SAFETY: `on_configure` has the type that the SDK expects.
        let status = unsafe { (session.api.force_configure)(on_configure) };
        session.api.check(status, "be configured")?;
        // SAFETY: the handler ignores its data. It will run before those of the SDK.
        unsafe { (session.api.on_exit)(before_sdk_exits, 0) };
        lock(&session.state).as_ref().map(|_| session).map_err(Error::clone)
    }

    fn configure(&self) -> Result<Configured, Error> {
        let version = self.version.get().copied().unwrap_or_default();
        if !KNOWN_VERSIONS.contains(&version) {
            let (major, minor) = (version / 10000, version / 100 % 100);
            return Err(Error::unsupported(format!(
                "rocprofiler-sdk is version {major}.{minor}, and only 0.4 to 1.x are known"
            )));
        }
        let on_symbol =
            if version < 10000 { on_symbol::<2> as *const () } else { on_symbol::<3> as *const () };
        let (api, stays_started) = (&self.api, self.stays_started());
        let kinds = [KERNEL_DISPATCH, MEMORY_COPY];
        let (mut names, mut context, mut buffer) = (0, 0, 0);
        // SAFETY: each callback has the type that this version expects, and ignores its data.
        unsafe {
            let status = (api.query_agents)(AGENT_INFO_V0, on_agents, size_of::<Agent>(), 0);
            api.check(status, "list the GPUs")?;
            // Kernels are loaded while collection is off too, so names have a context of their own.
            api.check((api.create_context)(&mut names), "create a context")?;
            let status =
                (api.trace_to_callback)(names, CODE_OBJECT, &KERNEL_SYMBOL, 1, on_symbol, 0);
            api.check(status, "report kernel names")?;
            api.check((api.create_context)(&mut context), "create a context")?;
            let (size, mark) = (BUFFER_BYTES, BUFFER_BYTES / 2);
            let status =
                (api.create_buffer)(context, size, mark, LOSSLESS, on_records, 0, &mut buffer);
            api.check(status, "create a buffer")?;
            for kind in kinds {
                let status = (api.trace_to_buffer)(context, kind, null(), 0, buffer);
                api.check(status, "trace kernels and copies")?;
            }
            let status = (api.request_ids)(context, &kinds, kinds.len(), on_request, 0);
            api.check(status, "ask for correlation ids")?;
            api.check((api.start_context)(names), "start")?;
            if stays_started {
                api.check((api.start_context)(context), "start")?;
            }
        }
        Ok(Configured { context, buffer, is_started: stays_started })
    }

    /// Work that is in flight at a stop is still reported.
    pub(crate) fn set_started(&self, start: bool) -> Result<(), Error> {
        let Ok(state) = &mut *lock(&self.state) else { return Ok(()) };
        if state.is_started != start && !self.stays_started() {
            let switch = if start { self.api.start_context } else { self.api.stop_context };
            // SAFETY: the context exists.
            self.api.check(unsafe { switch(state.context) }, "start or stop")?;
            state.is_started = start;
        }
        Ok(())
    }

    /// Whether the SDK goes on tracing after a stop.
    pub(crate) fn stays_started(&self) -> bool {
        self.version.get().is_some_and(|&version| version >= UNSAFE_TO_SWITCH)
    }

    pub(crate) fn flush(&self) -> Result<(), Error> {
        let Ok(state) = &*lock(&self.state) else { return Ok(()) };
        // SAFETY: the buffer exists.
        self.api.check(unsafe { (self.api.flush_buffer)(state.buffer) }, "flush")
    }
}

fn with_session<R>(body: impl FnOnce(&Session) -> R) -> Option<R> {
    // A forked child has a copy of the parent's records, and perhaps of a held lock.
    let session = SESSION.get().filter(|session| session.fork_generation == fork_generation())?;
    contain(|| body(session))
}

extern "C" fn on_configure(version: u32, _: *const c_char, _: u32, _: Data) -> &'static Callbacks {
    with_session(|session| session.version.set(version));
    &Callbacks {
        size: size_of::<Callbacks>(),
        initialize: on_initialize,
        finalize: on_finalize,
        data: 0,
    }
}

extern "C" fn on_initialize(_: Data, _: Data) -> c_int {
    with_session(|session| *lock(&session.state) = session.configure());
    0
}

extern "C" fn on_finalize(_: Data) {
    with_session(|session| {
        let _ = session.flush();
        *lock(&session.state) = Err(Error::unavailable("rocprofiler-sdk has shut down"));
    });
}

/// The SDK's exit handler, which runs next, waits for all GPU work. From ROCm 7.13 it then aborts if
/// more has been launched meanwhile.
extern "C" fn before_sdk_exits(exit_code: c_int, _: Data) {
    let Some(session) = SESSION.get() else { return };
    let exit_now = move || {
        // SAFETY: a null stream means all of them, and the process is ending already.
        unsafe {
            (session.api.flush_stream)(0);
            (session.api.exit_now)(exit_code);
        }
    };
    let is_parent = with_session(|session| session.set_started(false)).is_some();
    if session.in_flight.load(Relaxed) == 0 {
        return;
    } else if !is_parent {
        // A forked child would wait for ever for its parent's work.
        exit_now();
    }
    let _ = os::spawn("gpu-exit", move || {
        std::thread::sleep(EXIT_TIMEOUT);
        if lock(&session.state).is_ok() {
            status::warn(format!(
                "GPU work was still unfinished {EXIT_TIMEOUT:?} into exit, and rocprofiler-sdk \
                 would wait for it: skipping the remaining exit handlers"
            ));
            exit_now();
        }
    });
}

unsafe extern "C" fn on_agents(_: u32, agents: *const &Agent, count: usize, _: Data) -> c_int {
    // SAFETY: the SDK passes `count` agents, none smaller than the size that it was asked for.
    for agent in unsafe { slice_of(agents, count) }.iter().filter(|agent| agent.kind == GPU) {
        with_session(|session| session.client.found_gpu(agent.id, agent.node));
    }
    0
}

unsafe extern "C" fn on_symbol<const ID_WORDS: usize>(
    record: CallbackRecord<ID_WORDS>,
    _: Data,
    _: Data,
) {
    if (record.kind, record.operation) != (CODE_OBJECT, KERNEL_SYMBOL) {
        return;
    }
    // SAFETY: this kind and operation carry a kernel symbol.
    let Some(symbol) = (unsafe { record.payload.as_ref() }) else { return };
    with_session(|session| {
        if record.phase != LOAD {
            session.client.unloaded_kernel(symbol.id);
        // SAFETY: while the kernel is loaded, its name is null or a string.
        } else if let Some(name) = unsafe { bytes_of(symbol.name) } {
            session.client.loaded_kernel(symbol.id, name);
        }
    });
}

extern "C" fn on_request(
    _: u64,
    _: Handle,
    kind: u32,
    _: u32,
    _: u64,
    id: &mut u64,
    _: Data,
) -> c_int {
    let launching = |session: &Session| {
        session.in_flight.fetch_add(1, Relaxed);
        session.client.launching(kind == MEMORY_COPY)
    };
    *id = with_session(launching).unwrap_or(0);
    if SESSION.get().is_some_and(|session| session.fork_generation != fork_generation()) {
        contain(super::warn_of_fork);
    }
    // On any other result the SDK falls back to ids that leak between threads.
    0
}

unsafe extern "C" fn on_records(
    _: Handle,
    _: Handle,
    headers: *const &Header,
    count: usize,
    _: Data,
    dropped: u64,
) {
    // SAFETY: the SDK passes `count` headers.
    let headers = unsafe { slice_of(headers, count) }.iter();
    let headers = headers.filter(|header| header.category == TRACING && !header.payload.is_null());
    let mut records = headers.map(|header| {
        // SAFETY: a tracing record starts with its size.
        let bytes =
            unsafe { slice_of(header.payload.cast(), header.payload.read_unaligned() as _) };
        Traced::parse(header.kind, bytes)
    });
    with_session(|session| {
        session.client.finished(&mut records, dropped);
        session.in_flight.fetch_sub(count as u64, Relaxed);
    });
}
