//! The functions that the decoder calls back, and their state.

use std::any::Any;
use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::layout::{self, OtherSimd, PaddedTrace, Pc, Wave};

const SUCCESS: u32 = 0;
const BUFFER_TOO_SMALL: u32 = 2;
const NO_SUCH_ADDRESS: u32 = 3;

/// The decoder skips text that it does not know and asks for the next address, without end. It
/// asks for each address once, so no real wave needs this many lookups.
const MAX_LOOKUPS_PER_WAVE: u32 = 1 << 20;

/// Gives the text and the size in bytes of the instruction at an address.
pub(crate) type Lookup<'a> = &'a dyn Fn(Pc) -> Option<(Cow<'a, str>, u32)>;

/// Records that are valid during one callback.
#[derive(Clone, Copy)]
pub(crate) enum Batch<'a> {
    Generation(u32),
    Occupancy(&'a [layout::Occupancy]),
    PerfEvents(&'a [layout::PerfEvent]),
    Wave(&'a Wave, &'a [layout::WaveState], &'a [layout::Instruction]),
    Info(&'a [u32]),
    Debug(u64),
    ShaderData(&'a [layout::ShaderData]),
    RealTime(&'a [layout::RealTime]),
    Frequency(&'a [u64]),
    OtherSimd(&'a [OtherSimd]),
    Unknown(u64),
}

/// The state of one call that decodes a trace.
pub(super) struct Parse<'a> {
    pub(super) unread: Option<&'a PaddedTrace>,
    pub(super) lookup: Lookup<'a>,
    /// Since the last wave.
    pub(super) lookups: u32,
    pub(super) sink: &'a mut dyn FnMut(Batch<'_>),
    pub(super) has_debug_records: bool,
    pub(super) panic: HeldPanic,
}

/// The state of one call that dumps a trace's tokens.
pub(super) struct Dump<'a> {
    pub(super) sink: &'a mut dyn FnMut(i64, &str, &str),
    pub(super) panic: HeldPanic,
}

/// Gives the whole trace at the first call, as the decoder cannot join pieces.
pub(super) unsafe extern "C" fn give_trace(
    buffer: *mut *const u8,
    size: *mut u64,
    parse: *mut c_void,
) -> u64 {
    // SAFETY: `parse` is the `Parse` of this call, and the decoder passes two places to write to.
    unsafe {
        let trace = (*parse.cast::<Parse<'_>>()).unread.take();
        *buffer = trace.map_or(std::ptr::null(), |trace| trace.0.as_ptr());
        *size = trace.map_or(0, |trace| trace.len() as u64);
        *size
    }
}

pub(super) unsafe extern "C" fn take_records(
    kind: u32,
    records: *const c_void,
    count: u64,
    parse: *mut c_void,
) -> u32 {
    // SAFETY: `parse` is the `Parse` of this call. `records` holds `count` records of the type
    // that `kind` stands for, and they and a wave's arrays live until this callback returns.
    unsafe {
        let parse = &mut *parse.cast::<Parse<'_>>();
        let batch = match kind {
            0 => Batch::Generation(records.addr() as u32),
            1 => Batch::Occupancy(slice(records.cast(), count)),
            2 => Batch::PerfEvents(slice(records.cast(), count)),
            3 => {
                parse.lookups = 0;
                for wave in slice::<Wave>(records.cast(), count) {
                    let states = slice(wave.states, wave.state_count);
                    let instructions = slice(wave.instructions, wave.instruction_count);
                    parse.panic.run(|| (parse.sink)(Batch::Wave(wave, states, instructions)));
                }
                return SUCCESS;
            }
            4 => Batch::Info(slice(records.cast(), count)),
            5 if parse.has_debug_records => Batch::Debug(count),
            6 => Batch::ShaderData(slice(records.cast(), count)),
            7 => Batch::RealTime(slice(records.cast(), count)),
            8 => Batch::Frequency(slice(records.cast(), count)),
            // This record states its own size. Another size means a layout that we do not know.
            9 => match slice::<OtherSimd>(records.cast(), count.min(1)) {
                [first] if first.size != size_of::<OtherSimd>() as u64 => Batch::Unknown(count),
                _ => Batch::OtherSimd(slice(records.cast(), count)),
            },
            _ => Batch::Unknown(count.max(1)),
        };
        parse.panic.run(|| (parse.sink)(batch));
    }
    SUCCESS
}

pub(super) unsafe extern "C" fn give_text(
    buffer: *mut u8,
    instruction_size: *mut u64,
    text_size: *mut u64,
    pc: Pc,
    parse: *mut c_void,
) -> u32 {
    // SAFETY: `parse` is the `Parse` of this call.
    let parse = unsafe { &mut *parse.cast::<Parse<'_>>() };
    if parse.lookups >= MAX_LOOKUPS_PER_WAVE {
        return NO_SUCH_ADDRESS;
    }
    parse.lookups += 1;
    let Some((text, size)) = parse.panic.run(|| (parse.lookup)(pc)).flatten() else {
        return NO_SUCH_ADDRESS;
    };
    let text = trim_for_decoder(&text);
    // The decoder loops forever on an empty line, or on one that does not advance the address.
    if text.bytes().next().is_none_or(|first| first == 0)
        || pc.address.wrapping_add(size.into()) <= pc.address
    {
        return NO_SUCH_ADDRESS;
    }
    // SAFETY: the sizes are places to write to, and `buffer` has the room that `text_size` states.
    unsafe {
        if text_size.replace(text.len() as u64) < text.len() as u64 {
            return BUFFER_TOO_SMALL;
        }
        buffer.copy_from_nonoverlapping(text.as_ptr(), text.len());
        *instruction_size = size.into();
    }
    SUCCESS
}

/// The decoder reads the mnemonic at a line's very start, and a branch's offset at its very end.
fn trim_for_decoder(line: &str) -> &str {
    let line = line.trim_ascii();
    if !line.starts_with("s_branch") && !line.starts_with("s_cbranch") {
        return line;
    }
    line.split(['/', ';']).next().unwrap_or(line).trim_ascii_end()
}

pub(super) unsafe extern "C" fn take_token(
    time: i64,
    kind: *const c_char,
    detail: *const c_char,
    dump: *mut c_void,
) {
    // SAFETY: `dump` is the `Dump` of this call, and the texts are terminated.
    let (dump, kind, detail) =
        unsafe { (&mut *dump.cast::<Dump<'_>>(), owned_text(kind), owned_text(detail)) };
    dump.panic.run(|| (dump.sink)(time, &kind, &detail));
}

/// # Safety
/// `start` must be null, as it is for most waves, or point to `count` values that outlive `'a`.
unsafe fn slice<'a, T>(start: *const T, count: u64) -> &'a [T] {
    if start.is_null() || count == 0 {
        return &[];
    }
    // SAFETY: the caller vouches for the values.
    unsafe { std::slice::from_raw_parts(start, count as usize) }
}

/// Keeps a panic of the user's code until the C frames are off the stack.
#[derive(Default)]
pub(super) struct HeldPanic(Option<Box<dyn Any + Send>>);

impl HeldPanic {
    /// Skips `body` after an earlier panic, since the decoder itself cannot be stopped.
    fn run<R>(&mut self, body: impl FnOnce() -> R) -> Option<R> {
        if self.0.is_some() {
            return None;
        }
        catch_unwind(AssertUnwindSafe(body)).map_err(|panic| self.0 = Some(panic)).ok()
    }

    pub(super) fn resume(self) {
        if let Some(panic) = self.0 {
            resume_unwind(panic);
        }
    }
}

/// # Safety
/// `text` must be null or terminated.
pub(super) unsafe fn owned_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for `text`.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
