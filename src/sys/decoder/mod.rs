//! Calls AMD's thread-trace decoder and its disassembler. May use `base` and the library loader.

mod callbacks;
pub(crate) mod comgr;
pub(crate) mod layout;

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::path::PathBuf;

pub(crate) use callbacks::{Batch, Lookup};
use callbacks::{Dump, HeldPanic, Parse, give_text, give_trace, owned_text, take_records};
use layout::PaddedTrace;

use super::Library;
use crate::base::Error;
use crate::base::sync::ForkSafeMutex;

type DataCallback = unsafe extern "C" fn(*mut *const u8, *mut u64, *mut c_void) -> u64;
type RecordCallback = unsafe extern "C" fn(u32, *const c_void, u64, *mut c_void) -> u32;
type TextCallback =
    unsafe extern "C" fn(*mut u8, *mut u64, *mut u64, layout::Pc, *mut c_void) -> u32;
type TokenCallback = unsafe extern "C" fn(i64, *const c_char, *const c_char, *mut c_void);
type ParseData =
    unsafe extern "C" fn(DataCallback, RecordCallback, TextCallback, *mut c_void) -> u32;
type Describe = unsafe extern "C" fn(u32) -> *const c_char;

/// The decoder library's functions.
#[derive(Clone, Debug)]
pub(crate) struct Api {
    pub(crate) path: PathBuf,
    parser: Parser,
    dump: Option<unsafe extern "C" fn(*const u8, u64, TokenCallback, *mut c_void) -> u32>,
    info_text: Describe,
    status_text: Describe,
}

#[derive(Clone, Copy, Debug)]
enum Parser {
    Version0_1(ParseData),
    /// In 0.2, `parse_data` lets C++ exceptions out, which abort the process. `parse` does not.
    Version0_2 {
        create_handle: unsafe extern "C" fn(&mut u64) -> u32,
        set_text_callback: unsafe extern "C" fn(u64, TextCallback, *mut c_void) -> u32,
        parse: unsafe extern "C" fn(u64, *const u8, u64, RecordCallback, *mut c_void) -> u32,
        destroy_handle: unsafe extern "C" fn(u64) -> u32,
    },
}

impl Parser {
    fn bind(library: &Library) -> Result<Self, Error> {
        // SAFETY: the types are those of rocprof_trace_decoder.h.
        unsafe {
            Ok(match library.symbol(c"rocprof_trace_decoder_create_handle") {
                None => Self::Version0_1(library.required(c"rocprof_trace_decoder_parse_data")?),
                Some(create_handle) => Self::Version0_2 {
                    create_handle,
                    set_text_callback: library
                        .required(c"rocprof_trace_decoder_set_isa_callback")?,
                    parse: library.required(c"rocprof_trace_decoder_parse")?,
                    destroy_handle: library.required(c"rocprof_trace_decoder_destroy_handle")?,
                },
            })
        }
    }

    fn run(self, trace: &PaddedTrace, state: &mut Parse<'_>) -> u32 {
        let state: *mut c_void = (&raw mut *state).cast();
        match self {
            // SAFETY: the callbacks expect a `Parse`, and run on this thread during the call only.
            Self::Version0_1(parse) => unsafe { parse(give_trace, take_records, give_text, state) },
            // SAFETY: as above. The handle that keeps `state` is destroyed before this returns.
            Self::Version0_2 { create_handle, set_text_callback, parse, destroy_handle } => unsafe {
                let mut handle = 0;
                let created = create_handle(&mut handle);
                if created != 0 {
                    return created;
                }
                let status = match set_text_callback(handle, give_text, state) {
                    0 => parse(handle, trace.0.as_ptr(), trace.len() as u64, take_records, state),
                    refusal => refusal,
                };
                destroy_handle(handle);
                status
            },
        }
    }
}

impl Api {
    pub(crate) fn bind(library: Library) -> Result<Self, Error> {
        // SAFETY: the types are those of rocprof_trace_decoder.h.
        unsafe {
            Ok(Self {
                path: library.path().to_owned(),
                parser: Parser::bind(&library)?,
                dump: library.symbol(c"rocprof_trace_decoder_dump_data"),
                info_text: library.required(c"rocprof_trace_decoder_get_info_string")?,
                status_text: library.required(c"rocprof_trace_decoder_get_status_string")?,
            })
        }
    }

    pub(crate) fn info_text(&self, code: u32) -> String {
        // SAFETY: the function takes any value and returns static text.
        unsafe { owned_text((self.info_text)(code)) }
    }

    pub(crate) fn status_text(&self, code: u32) -> String {
        // SAFETY: the function takes any value and returns static text.
        unsafe { owned_text((self.status_text)(code)) }
    }

    /// Decodes one whole trace. A panic in `lookup` or `sink` is resumed after the call.
    pub(crate) fn parse<'a>(
        &self,
        trace: &'a PaddedTrace,
        lookup: Lookup<'a>,
        sink: &'a mut dyn FnMut(Batch<'_>),
    ) -> Result<(), Error> {
        // Version 0.2 gave the debug record's number to something else.
        let has_debug_records = matches!(self.parser, Parser::Version0_1(_));
        let (unread, panic) = (Some(trace), HeldPanic::default());
        let mut parse = Parse { unread, lookup, lookups: 0, sink, has_debug_records, panic };
        let status = exclusively(|| self.parser.run(trace, &mut parse))?;
        parse.panic.resume();
        self.check(status)
    }

    pub(crate) fn dump(
        &self,
        trace: &PaddedTrace,
        sink: &mut dyn FnMut(i64, &str, &str),
    ) -> Result<(), Error> {
        let function = self.dump.ok_or_else(|| {
            Error::unsupported(format!("{} was built without dump_data", self.path.display()))
        })?;
        let mut dump = Dump { sink, panic: HeldPanic::default() };
        // SAFETY: the trace is padded, and the callback expects a `Dump`, during the call only.
        let status = exclusively(|| unsafe {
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
fn exclusively(call: impl FnOnce() -> u32) -> Result<u32, Error> {
    static LOCK: ForkSafeMutex<()> = ForkSafeMutex::new(());
    thread_local!(static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) });
    if HOLDS_LOCK.replace(true) {
        return Err(Error::unsupported("a trace cannot be decoded from a callback of another"));
    }
    crate::base::sync::watch_forks();
    let _lock = LOCK.lock();
    let status = call();
    HOLDS_LOCK.set(false);
    Ok(status)
}
