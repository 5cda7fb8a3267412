//! AMD's thread-trace decoder: its pointer table, and the rules for calling it.

mod callbacks;
pub(crate) mod comgr;
pub(crate) mod layout;

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};

pub(crate) use callbacks::{Batch, Lookup};
use callbacks::{Dump, Parse};

use super::Library;
use crate::Error;
use crate::sync::ForkSafeMutex;

type DataCallback = unsafe extern "C" fn(*mut *const u8, *mut u64, *mut c_void) -> u64;
type RecordCallback = unsafe extern "C" fn(u32, *const c_void, u64, *mut c_void) -> u32;
type TextCallback =
    unsafe extern "C" fn(*mut u8, *mut u64, *mut u64, layout::Pc, *mut c_void) -> u32;
type TokenCallback = unsafe extern "C" fn(i64, *const c_char, *const c_char, *mut c_void);
type Describe = unsafe extern "C" fn(u32) -> *const c_char;

/// A trace's bytes, followed by the zeroes that the decoder reads when the last token is cut.
#[derive(Clone)]
pub(crate) struct Padded(Vec<u8>);

impl Padded {
    pub(crate) const SPARE: usize = 64;

    pub(crate) fn new(mut bytes: Vec<u8>) -> Self {
        bytes.reserve_exact(Self::SPARE);
        bytes.extend([0; Self::SPARE]);
        Self(bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len() - Self::SPARE
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Api {
    path: PathBuf,
    parse: unsafe extern "C" fn(DataCallback, RecordCallback, TextCallback, *mut c_void) -> u32,
    dump: Option<unsafe extern "C" fn(*const u8, u64, TokenCallback, *mut c_void) -> u32>,
    info_text: Describe,
    status_text: Describe,
    /// Version 0.2 gave the debug record's number to something else.
    has_debug_records: bool,
}

impl Api {
    pub(crate) fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the types are those of rocprof_trace_decoder.h; `create_handle` is not called.
        unsafe {
            let handles = library.symbol::<extern "C" fn()>(c"rocprof_trace_decoder_create_handle");
            Ok(Self {
                path: library.path().to_owned(),
                parse: library.required(c"rocprof_trace_decoder_parse_data")?,
                dump: library.symbol(c"rocprof_trace_decoder_dump_data"),
                info_text: library.required(c"rocprof_trace_decoder_get_info_string")?,
                status_text: library.required(c"rocprof_trace_decoder_get_status_string")?,
                has_debug_records: handles.is_none(),
            })
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn info_text(&self, code: u32) -> String {
        // SAFETY: the function takes any value and returns static text.
        unsafe { owned_text((self.info_text)(code)) }
    }

    pub(crate) fn status_text(&self, code: u32) -> String {
        // SAFETY: the function takes any value and returns static text.
        unsafe { owned_text((self.status_text)(code)) }
    }

    /// Decodes one whole trace. A panic in `lookup` or `sink` goes on once the decoder has returned.
    pub(crate) fn parse<'a>(
        &self,
        trace: &'a Padded,
        lookup: Lookup<'a>,
        sink: &'a mut dyn FnMut(Batch<'_>),
    ) -> Result<(), Error> {
        let mut parse = Parse::new(trace, lookup, sink, self.has_debug_records);
        // SAFETY: the callbacks expect a `Parse`, and run on this thread during the call only.
        let status = alone(|| unsafe {
            (self.parse)(
                callbacks::lend_data,
                callbacks::take_records,
                callbacks::give_text,
                (&raw mut parse).cast(),
            )
        })?;
        parse.panic.resume();
        self.check(status)
    }

    pub(crate) fn dump(
        &self,
        trace: &Padded,
        sink: &mut dyn FnMut(i64, &str, &str),
    ) -> Result<(), Error> {
        let function = self.dump.ok_or_else(|| {
            Error::unsupported(format!("{} was built without dump_data", self.path.display()))
        })?;
        let mut dump = Dump { sink, panic: HeldPanic::default() };
        // SAFETY: the trace is padded, and the callback expects a `Dump`, during the call only.
        let status = alone(|| unsafe {
            let length = trace.len() as u64;
            function(trace.0.as_ptr(), length, callbacks::take_token, (&raw mut dump).cast())
        })?;
        dump.panic.resume();
        self.check(status)
    }

    fn check(&self, status: u32) -> Result<(), Error> {
        const INVALID_DATA: u32 = 4;
        let says =
            || format!("the decoder says \"{}\" (status {status})", self.status_text(status));
        match status {
            0 => Ok(()),
            INVALID_DATA => Err(Error::invalid(format!(
                "corrupt, or from a GPU that this decoder does not know: {}",
                says()
            ))),
            _ => Err(Error::failed(says())),
        }
    }
}

/// The decoder builds tables without a lock, so only one call may be under way in the process.
fn alone(call: impl FnOnce() -> u32) -> Result<u32, Error> {
    static TURN: ForkSafeMutex<()> = ForkSafeMutex::new(());
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if IS_INSIDE.replace(true) {
        return Err(Error::unsupported("a trace cannot be decoded from a callback of another"));
    }
    super::watch_forks();
    let _turn = TURN.lock();
    let status = call();
    IS_INSIDE.set(false);
    Ok(status)
}

/// Keeps a panic of the user's code until the C frames are off the stack.
#[derive(Default)]
struct HeldPanic(Option<Box<dyn Any + Send>>);

impl HeldPanic {
    /// Runs nothing more after a panic. The decoder itself cannot be stopped.
    fn run<R>(&mut self, body: impl FnOnce() -> R) -> Option<R> {
        if self.0.is_some() {
            return None;
        }
        catch_unwind(AssertUnwindSafe(body)).map_err(|panic| self.0 = Some(panic)).ok()
    }

    fn resume(self) {
        if let Some(panic) = self.0 {
            resume_unwind(panic);
        }
    }
}

/// # Safety
/// `text` must be null or terminated.
unsafe fn owned_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for `text`.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
