//! Configures the SDK, starts and stops it, and runs its callbacks.
//!
//! Records come by callback. The SDK's buffers lose or repeat a record that is added during a flush,
//! and each flush clears megabytes.

use std::ffi::{c_char, c_int};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::api::{Api, Callbacks, Data, Handle};
use super::client::{Client, HipClient, UNWANTED_ID};
use super::records::{
    Agent, CallbackRecord, CodeObject, Ids, KERNEL_DISPATCH, KernelSymbol, MEMORY_COPY, Traced,
};
use super::{hip_hooks, hsa_hooks};
use crate::base::sync::{CachePadded, fork_generation, lock};
use crate::base::{Error, os, status};
use crate::sys::contain;
use crate::sys::tracer::{bytes_of, slice_of, warn_of_fork};

/// Major × 10000 + minor × 100 + patch.
const KNOWN_VERSIONS: std::ops::Range<u32> = 400..20000;
/// From this version, a start or stop in the middle of another thread's launch can hang its queue.
const UNSAFE_TO_SWITCH: u32 = 10300;
/// How long the SDK may wait for GPU work at exit. From ROCm 7.13 it aborts after 30 s.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// The kinds of request for an id.
const COPY_REQUEST: u32 = 10;
const KERNEL_REQUEST: u32 = 11;
const DISPATCH_COMPLETE: u32 = 2;
/// The phase of the callback as a copy begins.
const ENTER: u32 = 1;
const CODE_OBJECT: u32 = 10;
const WHOLE_OBJECT: u32 = 1;
const KERNEL_SYMBOL: u32 = 2;
const LOAD: u32 = 1;
const IN_MEMORY: u32 = 2;
const HSA_TABLE: u32 = 1;
const HIP_TABLE: u32 = 2;
const AGENT_INFO_V0: u32 = 1;
const GPU: u32 = 2;

/// A static, because the SDK's first callback carries no pointer of ours.
static SESSION: OnceLock<Session> = OnceLock::new();

pub(crate) struct Session {
    api: Api,
    client: &'static dyn Client,
    hip_client: &'static dyn HipClient,
    fork_generation: u32,
    version: OnceLock<u32>,
    /// The dispatches and copies that have begun, and those whose records have come. Each is counted
    /// by other threads.
    begun: CachePadded<AtomicU64>,
    ended: CachePadded<AtomicU64>,
    /// An error before configuration and after finalisation, so that no call reaches the SDK then.
    state: Mutex<Result<Configured, Error>>,
}

struct Configured {
    context: Handle,
    is_started: bool,
}

impl Session {
    /// The driver's topology must exist: without it, SDKs before 1.0 abort.
    pub(crate) fn open(
        api: Api,
        client: &'static (impl Client + HipClient),
    ) -> Result<&'static Self, Error> {
        let session = SESSION.get_or_init(|| Self {
            api,
            client,
            hip_client: client,
            fork_generation: fork_generation(),
            version: OnceLock::new(),
            begun: CachePadded::default(),
            ended: CachePadded::default(),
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
        let [on_code, on_work] = match version {
            ..10000 => [on_code::<2> as *const (), on_work::<2> as *const ()],
            _ => [on_code::<3> as *const (), on_work::<3> as *const ()],
        };
        let (api, stays_started) = (&self.api, self.stays_started());
        let (mut names, mut context) = (0, 0);
        // SAFETY: each callback has the type that this version expects, and ignores its data.
        unsafe {
            let status = (api.query_agents)(AGENT_INFO_V0, on_agents, size_of::<Agent>(), 0);
            api.check(status, "list the GPUs")?;
            // Kernels are loaded while collection is off too, so names have a context of their own.
            // It must be the only one that asks for them: with two, the SDK aborts at exit.
            api.check((api.create_context)(&mut names), "create a context")?;
            let parts = [WHOLE_OBJECT, KERNEL_SYMBOL];
            let status = (api.trace_to_callback)(names, CODE_OBJECT, parts.as_ptr(), 2, on_code, 0);
            api.check(status, "report kernel names")?;
            api.check((api.create_context)(&mut context), "create a context")?;
            // An empty list stands for all of a kind's operations.
            for (kind, only) in [(KERNEL_DISPATCH, &[DISPATCH_COMPLETE][..]), (MEMORY_COPY, &[])] {
                let list = only.first().map_or(std::ptr::null(), std::ptr::from_ref);
                let status = (api.trace_to_callback)(context, kind, list, only.len(), on_work, 0);
                api.check(status, "trace kernels and copies")?;
            }
            let kinds = [COPY_REQUEST, KERNEL_REQUEST];
            let status = (api.request_ids)(context, &kinds, kinds.len(), on_request, 0);
            api.check(status, "ask for correlation ids")?;
            let status = (api.request_tables)(on_table, HSA_TABLE | HIP_TABLE, 0);
            api.check(status, "hand over the runtimes' tables")?;
            api.check((api.start_context)(names), "start")?;
            if stays_started {
                api.check((api.start_context)(context), "start")?;
            }
        }
        Ok(Configured { context, is_started: stays_started })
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
    hsa_hooks::wait_for_sdk_handlers();
    if session.ended.load(Acquire) == session.begun.load(Relaxed) {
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
        // SAFETY: the name is null, or a string that lasts as long as the agent.
        let name = unsafe { bytes_of(agent.name) }.unwrap_or_default();
        with_session(|session| session.client.found_gpu(agent.id, agent.node, name));
    }
    0
}

unsafe extern "C" fn on_table(kind: u32, _: u64, _: u64, tables: *const Data, count: u64, _: Data) {
    // SAFETY: the SDK passes `count` tables of the runtime that `kind` names.
    with_session(|session| unsafe {
        match (kind, slice_of(tables, count as usize)) {
            (_, &[table, ..]) if table.is_null() => {}
            (HSA_TABLE, &[table, ..]) => hsa_hooks::install(table, session.client),
            (HIP_TABLE, &[table, ..]) => hip_hooks::install(table, session.hip_client),
            _ => {}
        }
    });
}

unsafe extern "C" fn on_code<const ID_WORDS: usize>(
    record: CallbackRecord<ID_WORDS>,
    _: Data,
    _: Data,
) {
    if record.kind != CODE_OBJECT || record.payload.is_null() {
        return;
    }
    let is_loaded = record.phase == LOAD;
    // SAFETY: each operation carries its own struct, whose pointers are valid during the load.
    with_session(|&Session { client, .. }| unsafe {
        if record.operation == WHOLE_OBJECT {
            let code = &*record.payload.cast::<CodeObject>();
            if !is_loaded {
                client.unloaded_code(code.id);
            } else if code.storage == IN_MEMORY {
                client.loaded_code(code.id, slice_of(code.start, code.bytes as usize));
            }
        } else if record.operation == KERNEL_SYMBOL {
            let symbol = &*record.payload.cast::<KernelSymbol>();
            if !is_loaded {
                client.unloaded_kernel(symbol.id);
            } else if let Some(name) = bytes_of(symbol.name) {
                client.loaded_kernel(symbol.id, symbol.code_object, name, symbol.registers);
            }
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
    let answer = |session: &Session| {
        session.begun.fetch_add(1, Relaxed);
        hsa_hooks::requested_id(session.client, kind == COPY_REQUEST)
    };
    *id = with_session(answer).unwrap_or(0);
    if SESSION.get().is_some_and(|session| session.fork_generation != fork_generation()) {
        contain(warn_of_fork);
    }
    // On any other result the SDK falls back to ids that leak between threads.
    0
}

unsafe extern "C" fn on_work<const ID_WORDS: usize>(
    CallbackRecord { correlation_id, kind, operation, phase, payload, .. }: CallbackRecord<
        ID_WORDS,
    >,
    _: Data,
    _: Data,
) {
    if phase == ENTER || payload.is_null() {
        return;
    }
    let ids = Ids { operation, internal: correlation_id[0], external: correlation_id[1] };
    // SAFETY: a payload starts with its size.
    let bytes = unsafe { slice_of(payload.cast(), payload.cast::<u64>().read_unaligned() as _) };
    with_session(|session| {
        if ids.external != UNWANTED_ID {
            session.client.finished(Traced::parse(kind, ids, bytes));
        }
        session.ended.fetch_add(1, Release);
    });
}
