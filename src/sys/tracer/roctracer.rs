//! `libroctracer64`: callbacks on HIP's calls, and a pool of records of GPU work.

use std::ffi::{c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::Mutex;

use super::arguments::{Arguments, CallData, Made};
use super::calls::{Call, Effect, Work};
use super::ffi::{bytes_of, check_layout, slice_of};
use super::functions::Topic;
use super::hip::HipCalls;
use super::watched::Returned;
use crate::base::Error;
use crate::base::sync::{ForkSafeMutex, lock};
use crate::sys::find::{self, Wanted};
use crate::sys::{Library, Visibility, contain};

pub(crate) const LIBRARY: Wanted =
    Wanted { stem: "libroctracer64.so", versions: &["4"], visibility: Visibility::Local };

const HIP_OPS: u32 = 2;
const HIP_API: u32 = 3;
pub(crate) const DISPATCH: u32 = 0;
pub(crate) const COPY: u32 = 1;
const ENTER: u32 = 0;
/// HIP 7.2 has about 460.
const MAX_CALLS: u32 = 1024;
const POOL_BYTES: usize = 256 * 1024;

/// `activity_record_t`, as it is for GPU work.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Activity {
    domain: u32,
    /// HIP's command type.
    pub(crate) kind: u32,
    pub(crate) op: u32,
    pub(crate) correlation_id: u64,
    pub(crate) begin_ns: u64,
    pub(crate) end_ns: u64,
    /// The driver's node number.
    pub(crate) node: u32,
    pub(crate) queue: u64,
    /// For a dispatch, the address of the kernel's name.
    pub(crate) bytes: usize,
}
check_layout!(Activity, 64, domain: 0, kind: 4, op: 8, correlation_id: 16, begin_ns: 24,
    end_ns: 32, node: 40, queue: 48, bytes: 56);

#[repr(C)]
struct PoolProperties {
    mode: u32,
    buffer_size: usize,
    allocator: [usize; 2],
    callback: unsafe extern "C" fn(*const Activity, *const Activity, *const c_void),
    argument: *const c_void,
}
check_layout!(PoolProperties, 48, mode: 0, buffer_size: 8, allocator: 16, callback: 32,
    argument: 40);

type Pool = usize;
type CallCallback = unsafe extern "C" fn(u32, u32, *const CallData, *const c_void);

/// Hears from roctracer.
pub(crate) trait Client: Sync + 'static {
    fn hip(&self) -> &HipCalls;

    /// Whether it is to hear of such calls.
    fn wants(&self, effect: Effect, topic: Option<Topic>) -> bool;

    /// Whether [`Self::wants`] is to be asked again, now that a capture may have begun or ended.
    fn has_new_wants(&self) -> bool;

    /// Offered the usual forms of a kernel's launch first, at its entry and at its return. If it takes the call, the next
    /// three are spared.
    fn take_kernel(&self, correlation_id: u64, arguments: &Arguments<'_>, is_entry: bool) -> bool;

    /// On the calling thread, before HIP has looked at the arguments.
    fn entered(&self, correlation_id: u64, arguments: Arguments<'_>);

    /// On the calling thread, once HIP has done the call.
    fn returning(&self, correlation_id: u64, arguments: Arguments<'_>, made: Option<Made<'_>>);

    /// Just before [`Self::returning`], for a watched function.
    fn returning_watched(&self, correlation_id: u64, returned: &Returned<'_>);

    /// On roctracer's thread. A dispatch comes with its kernel's symbol, if HIP gave one.
    fn finished<'a>(&self, records: impl Iterator<Item = (&'a Activity, Option<&'a [u8]>)>);
}

pub(crate) struct Api {
    pub(crate) path: PathBuf,
    open_pool: unsafe extern "C" fn(&PoolProperties, &mut Pool) -> c_int,
    default_pool: unsafe extern "C" fn(Pool) -> Pool,
    enable_domain_callback: unsafe extern "C" fn(u32, CallCallback, *const c_void) -> c_int,
    disable_domain_callback: unsafe extern "C" fn(u32) -> c_int,
    enable_op_callback: unsafe extern "C" fn(u32, u32, CallCallback, *const c_void) -> c_int,
    disable_op_callback: unsafe extern "C" fn(u32, u32) -> c_int,
    disable_domain_activity: unsafe extern "C" fn(u32) -> c_int,
    enable_op_activity: unsafe extern "C" fn(u32, u32, Pool) -> c_int,
    flush_activity: unsafe extern "C" fn(Pool) -> c_int,
    get_timestamp: unsafe extern "C" fn(&mut u64) -> c_int,
    op_string: unsafe extern "C" fn(u32, u32, u32) -> *const c_char,
    error_string: unsafe extern "C" fn() -> *const c_char,
    set_properties: unsafe extern "C" fn(u32, *mut c_void) -> c_int,
}

impl Api {
    /// HIP must be loaded: roctracer looks for it only once.
    pub(crate) fn load(folders: &[PathBuf]) -> Result<Self, Error> {
        find::in_places(&[LIBRARY], folders, Self::bind)
    }

    fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the fields have the types of roctracer.h.
        unsafe {
            Ok(Self {
                path: library.path().into(),
                open_pool: library.required(c"roctracer_open_pool_expl")?,
                default_pool: library.required(c"roctracer_default_pool_expl")?,
                enable_domain_callback: library.required(c"roctracer_enable_domain_callback")?,
                disable_domain_callback: library.required(c"roctracer_disable_domain_callback")?,
                enable_op_callback: library.required(c"roctracer_enable_op_callback")?,
                disable_op_callback: library.required(c"roctracer_disable_op_callback")?,
                disable_domain_activity: library.required(c"roctracer_disable_domain_activity")?,
                enable_op_activity: library.required(c"roctracer_enable_op_activity_expl")?,
                flush_activity: library.required(c"roctracer_flush_activity_expl")?,
                get_timestamp: library.required(c"roctracer_get_timestamp")?,
                op_string: library.required(c"roctracer_op_string")?,
                error_string: library.required(c"roctracer_error_string")?,
                set_properties: library.required(c"roctracer_set_properties")?,
            })
        }
    }

    /// Whether other code in the process has set roctracer up for itself.
    pub(crate) fn has_another_client(&self) -> bool {
        // SAFETY: with no pool given, the call only reads.
        unsafe { (self.default_pool)(0) != 0 }
    }

    fn check(&self, status: c_int, doing: &str) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the result is null or a string that stays allocated.
        let text = unsafe { bytes_of((self.error_string)()) }.unwrap_or_default();
        let text = String::from_utf8_lossy(text);
        Err(Error::failed(format!("roctracer could not {doing}: {} ({status})", text.trim())))
    }

    fn calls(&self) -> Vec<Option<Call>> {
        let call = |op| {
            // SAFETY: any number is accepted, and the result is null or a static string.
            let name = unsafe { bytes_of((self.op_string)(HIP_API, op, 0)) }?;
            Call::named(str::from_utf8(name).ok()?)
        };
        (0..MAX_CALLS).map(call).collect()
    }
}

/// roctracer with a pool open. It is never closed, as HIP may report until the process is gone.
pub(crate) struct Session<C: 'static> {
    pool: Pool,
    /// roctracer's flush does not wait for records that another thread's flush is delivering.
    flushing: Mutex<()>,
    listener: &'static Listener<C>,
}

struct Listener<C> {
    api: Api,
    client: C,
    /// The numbers of the calls that we are subscribed to.
    subscribed: ForkSafeMutex<Vec<u32>>,
    /// By HIP's number for the call. `None` if roctracer could name no launch.
    calls: Option<Vec<Option<Call>>>,
}

impl<C: Client> Listener<C> {
    /// # Safety
    /// Unless `is_entry`, the call must be returning.
    unsafe fn pass_on(&'static self, id: u64, arguments: Arguments<'_>, is_entry: bool) {
        let client = &self.client;
        if is_entry {
            return client.entered(id, arguments);
        }
        if let Some(watched) = arguments.watched() {
            // SAFETY: the caller vouches that the call is returning.
            client.returning_watched(id, &unsafe { watched.returned(None) });
            if watched.function.topic() == Topic::Capture && client.has_new_wants() {
                let _ = self.subscribe();
            }
        }
        let is_launch = matches!(arguments.effect(), Effect::Launch(_));
        // SAFETY: as above.
        let made = if is_launch { None } else { unsafe { arguments.made(client.hip()) } };
        client.returning(id, arguments, made);
    }

    /// A call that stays wanted is never unsubscribed, so that none of its kind is missed.
    fn subscribe(&'static self) -> Result<(), Error> {
        let Self { api, client, calls, .. } = self;
        let argument = std::ptr::from_ref(self).cast();
        let check = |status| api.check(status, "switch tracing on");
        let mut subscribed = self.subscribed.lock();
        let Some(calls) = calls else {
            // SAFETY: the listener lives for ever, and the callback matches its argument.
            return check(unsafe {
                if client.wants(Call::UNKNOWN.effect, None) {
                    (api.enable_domain_callback)(HIP_API, on_call::<C>, argument)
                } else {
                    (api.disable_domain_callback)(HIP_API)
                }
            });
        };
        let is_wanted = |call: Call| client.wants(call.effect, call.watched.map(|it| it.topic()));
        let wanted = (0..).zip(calls).filter(|(_, call)| call.is_some_and(is_wanted));
        let before = std::mem::replace(&mut *subscribed, wanted.map(|(op, _)| op).collect());
        // SAFETY: as above.
        unsafe {
            for &op in subscribed.iter() {
                let callback = match &calls[op as usize] {
                    Some(call) if call.is_like(&Call::MODULE_KERNEL) => on_kernel::<C, true>,
                    Some(call) if call.is_like(&Call::RUNTIME_KERNEL) => on_kernel::<C, false>,
                    _ => on_call::<C> as CallCallback,
                };
                check((api.enable_op_callback)(HIP_API, op, callback, argument))?;
            }
            for op in before.into_iter().filter(|op| subscribed.binary_search(op).is_err()) {
                api.check((api.disable_op_callback)(HIP_API, op), "switch tracing off")?;
            }
        }
        Ok(())
    }
}

impl<C: Client> Session<C> {
    pub(crate) fn open(api: Api, client: C) -> Result<Self, Error> {
        let calls = Some(api.calls()).filter(|calls| {
            calls.iter().flatten().any(|call| call.effect == Effect::Launch(Work::Kernel))
        });
        let subscribed = ForkSafeMutex::default();
        let listener = &*Box::leak(Box::new(Listener { api, client, subscribed, calls }));
        let api = &listener.api;
        let properties = PoolProperties {
            mode: 0,
            buffer_size: POOL_BYTES,
            allocator: [0; 2],
            callback: on_records::<C>,
            argument: std::ptr::from_ref(listener).cast(),
        };
        let mut pool = 0;
        // SAFETY: HIP's domain takes no properties, and the callback matches its argument.
        unsafe {
            api.check((api.set_properties)(HIP_API, null_mut()), "prepare HIP's calls")?;
            api.check((api.open_pool)(&properties, &mut pool), "open a pool")?;
        }
        Ok(Self { pool, flushing: Mutex::new(()), listener })
    }

    pub(crate) fn has_another_client(&self) -> bool {
        self.listener.api.has_another_client()
    }

    pub(crate) fn client(&self) -> &C {
        &self.listener.client
    }

    /// Whether roctracer can name HIP's calls, without which their arguments cannot be read.
    pub(crate) fn knows_calls(&self) -> bool {
        self.listener.calls.is_some()
    }

    /// Has HIP report the calls that the client wants now, and no others.
    pub(crate) fn subscribe(&self) -> Result<(), Error> {
        self.listener.subscribe()
    }

    /// Has HIP report dispatches and copies.
    pub(crate) fn start_records(&self) -> Result<(), Error> {
        let api = &self.listener.api;
        [DISPATCH, COPY].into_iter().try_for_each(|op| {
            // SAFETY: the pool lives for ever.
            let status = unsafe { (api.enable_op_activity)(HIP_OPS, op, self.pool) };
            api.check(status, "switch tracing on")
        })
    }

    /// HIP then drops the records of work that is still in flight.
    pub(crate) fn stop_records(&self) -> Result<(), Error> {
        let api = &self.listener.api;
        // SAFETY: it takes only a domain.
        api.check(unsafe { (api.disable_domain_activity)(HIP_OPS) }, "switch tracing off")
    }

    /// Detaches from HIP altogether. It takes no lock of ours.
    pub(crate) fn stop(&self) -> Result<(), Error> {
        let api = &self.listener.api;
        // SAFETY: it takes only a domain.
        let status = unsafe { (api.disable_domain_callback)(HIP_API) };
        self.stop_records().and(api.check(status, "switch tracing off"))
    }

    /// Returns once the client has had every record that HIP has written so far.
    pub(crate) fn flush(&self) -> Result<(), Error> {
        let _alone = lock(&self.flushing);
        let api = &self.listener.api;
        // SAFETY: the pool is open.
        api.check(unsafe { (api.flush_activity)(self.pool) }, "flush its pool")
    }

    /// The time on the records' clock, where roctracer can tell it.
    ///
    /// HIP must be running: while HSA starts, roctracer divides by zero here.
    pub(crate) fn now_ns(&self) -> Option<u64> {
        let mut ns = 0;
        // SAFETY: the argument is a reference.
        (unsafe { (self.listener.api.get_timestamp)(&mut ns) } == 0 && ns != 0).then_some(ns)
    }
}

/// The usual launches have a callback of their own, as each line of code or of a table that they
/// have to fetch slows them.
unsafe extern "C" fn on_kernel<C: Client, const IS_IN_MODULE: bool>(
    domain: u32,
    op: u32,
    data: *const CallData,
    listener: *const c_void,
) {
    let call = if IS_IN_MODULE { &Call::MODULE_KERNEL } else { &Call::RUNTIME_KERNEL };
    // SAFETY: roctracer passes the data of a call that is like `call`, which outlives the callback,
    // and the argument that it was given.
    unsafe {
        let (Some(start), client) = (data.as_ref(), &(*listener.cast::<Listener<C>>()).client)
        else {
            return;
        };
        let (id, arguments) = (start.correlation_id, Arguments::new(call, data));
        if contain(|| client.take_kernel(id, &arguments, start.phase == ENTER)) == Some(false) {
            on_call::<C>(domain, op, data, listener);
        }
    }
}

#[inline(never)]
unsafe extern "C" fn on_call<C: Client>(
    _domain: u32,
    op: u32,
    data: *const CallData,
    listener: *const c_void,
) {
    // SAFETY: roctracer passes the call's data, and the argument that it was given.
    let (start, listener) = unsafe { (data.as_ref(), &*listener.cast::<Listener<C>>()) };
    let Some(start) = start else { return };
    let call = match &listener.calls {
        Some(calls) => calls.get(op as usize).and_then(Option::as_ref),
        None => Some(&Call::UNKNOWN),
    };
    let Some(call) = call else { return };
    let (id, is_entry) = (start.correlation_id, start.phase == ENTER);
    // SAFETY: `call` was found by this `op`, and `data` outlives the callback.
    let arguments = unsafe { Arguments::new(call, data) };
    // SAFETY: the only other phase is the call's return.
    contain(|| unsafe { listener.pass_on(id, arguments, is_entry) });
}

unsafe extern "C" fn on_records<C: Client>(
    begin: *const Activity,
    end: *const Activity,
    listener: *const c_void,
) {
    let count = end.addr().saturating_sub(begin.addr()) / size_of::<Activity>();
    // SAFETY: roctracer passes whole records, and the argument that it was given.
    let (records, listener) = unsafe { (slice_of(begin, count), &*listener.cast::<Listener<C>>()) };
    let records = records.iter().filter(|record| record.domain == HIP_OPS).map(|record| {
        let name = if record.op == DISPATCH { record.bytes } else { 0 };
        // SAFETY: a dispatch's name is null, or a string that lasts as long as the callback.
        (record, unsafe { bytes_of(std::ptr::with_exposed_provenance(name)) })
    });
    contain(|| listener.client.finished(records));
}
