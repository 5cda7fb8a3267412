//! Stands in front of HIP's launches, copies and fills, to learn their stream.
//!
//! The SDK's own callbacks for HIP's calls would do too. But they cost more, and with them a thread
//! that is inside such a call at exit aborts the SDK of ROCm 7.13 and later.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;

use super::table::{Originals, Table};

/// The `_spt` forms, for which the null stream is the thread's own.
const PER_THREAD_CALLS: RangeInclusive<usize> = 390..=426;
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

static ORIGINALS: Originals<476> = Originals::new();

thread_local! {
    static STREAM: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The stream of the HIP call that this thread is in: 0 for the default one, or else an address.
pub(super) fn current_stream() -> Option<usize> {
    STREAM.get()
}

#[inline]
fn on_stream(position: usize, handle: usize, call: impl FnOnce() -> c_int) -> c_int {
    STREAM.with(|current| {
        let threads_own = std::ptr::from_ref(current).addr();
        let stream = match handle {
            0 | LEGACY_STREAM if PER_THREAD_CALLS.contains(&position) => threads_own,
            PER_THREAD_STREAM => threads_own,
            LEGACY_STREAM => 0,
            handle => handle,
        };
        let outer = current.replace(Some(stream));
        let status = call();
        current.set(outer);
        status
    })
}

/// # Safety
/// `config` must be null, a `hipLaunchConfig_t` or a `HIP_LAUNCH_CONFIG`.
unsafe fn stream_in(config: usize) -> usize {
    let config = std::ptr::with_exposed_provenance::<[usize; 5]>(config);
    // SAFETY: both have the stream at byte 32.
    unsafe { config.as_ref() }.map_or(0, |words| words[4])
}

/// # Safety
/// `table` must be HIP's dispatch table.
pub(super) unsafe fn install(table: *mut c_void) {
    // SAFETY: the caller vouches for the table.
    let table = unsafe { Table::of_hip(table) };

    /// Wraps the functions at some positions. Each integer or pointer argument takes one machine
    /// word, and a `dim3` two, so functions with as many words can share a wrapper.
    macro_rules! wrap {
        ([$($position:literal),+] ($($word:ident)+) $stream:expr) => {{
            #[allow(clippy::too_many_arguments, reason = "HIP has them")]
            unsafe extern "C-unwind" fn wrapper<const AT: usize>($($word: usize),+) -> c_int {
                type Original = unsafe extern "C-unwind" fn($($word: usize),+) -> c_int;
                // SAFETY: the arguments are the program's own, for this function.
                unsafe { on_stream(AT, $stream, || ORIGINALS.get::<Original>(AT)($($word),+)) }
            }
            // SAFETY: the words are those of the function's arguments in HIP's headers.
            $(unsafe { ORIGINALS.replace(table, $position, wrapper::<$position> as _) };)+
        }};
    }

    // hipLaunchKernel and hipLaunchCooperativeKernel; hipExtLaunchKernel.
    wrap!([214, 419, 211, 418] (a b c d e f g stream) stream);
    wrap!([84] (a b c d e f g stream i j k) stream);
    // hipModuleLaunchKernel, and its Cooperative, Hcc and Ext forms.
    wrap!([308] (a b c d e f g h stream j k) stream);
    wrap!([306] (a b c d e f g h stream j) stream);
    wrap!([389] (a b c d e f g h stream j k l m) stream);
    wrap!([388] (a b c d e f g h stream j k l m n) stream);
    // hipLaunchKernelExC; hipDrvLaunchKernelEx.
    wrap!([474] (config b c) stream_in(config));
    wrap!([475] (config b c d) stream_in(config));
    // hipGraphLaunch.
    wrap!([166, 420] (a stream) stream);

    // Each pair has the forms with a stream, and then those without.
    // hipMemcpy.
    wrap!([268, 287, 402] (a b c d stream) stream);
    wrap!([259, 390] (a b c d) 0);
    // hipMemcpyDtoD, DtoH and HtoD, hipMemset, and hipMemsetD16, D32 and D8.
    wrap!([271, 273, 279, 293, 397, 295, 297, 299] (a b c stream) stream);
    wrap!([270, 272, 278, 288, 396, 294, 296, 298] (a b c) 0);
    // hipMemcpyFromSymbol, ToSymbol and Peer, and hipMemset2D.
    wrap!([276, 405, 286, 406, 283, 290, 399] (a b c d e stream) stream);
    wrap!([275, 392, 285, 391, 282, 289, 398] (a b c d e) 0);
    // hipMemcpy2D.
    wrap!([261, 404] (a b c d e f g stream) stream);
    wrap!([260, 393] (a b c d e f g) 0);
    // hipDrvMemcpy3D, hipMemcpy3D and hipMemcpyParam2D.
    wrap!([74, 267, 403, 281] (a stream) stream);
    wrap!([73, 266, 395, 280] (a) 0);
}
