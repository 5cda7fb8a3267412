//! Stands in front of HIP's launches, copies and fills, to learn their stream, and of the other
//! functions that are watched.
//!
//! The SDK's own callbacks for HIP's calls would do too. But they cost more, and with them a thread
//! that is inside such a call at exit aborts the SDK of ROCm 7.13 and later.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use super::client::HipClient;
use super::table::{Originals, Table};
use crate::base::sync::fork_generation;
use crate::sys::contain;
use crate::sys::tracer::functions::Function;
use crate::sys::tracer::hip::{LEGACY_STREAM, PER_THREAD_STREAM};
use crate::sys::tracer::watched::WatchedCall;

/// The `_spt` forms, for which the null stream is the thread's own.
const PER_THREAD_CALLS: RangeInclusive<usize> = 390..=426;

static ORIGINALS: Originals<476> = Originals::new();
/// With the fork generation that it belongs to.
static CLIENT: OnceLock<(&dyn HipClient, u32)> = OnceLock::new();

thread_local! {
    static STREAM: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The stream of the HIP call that this thread is in: 0 for the default one, or else an address.
pub(super) fn current_stream() -> Option<usize> {
    STREAM.get()
}

/// `None` in a forked child, and after a panic.
fn with_client<R>(body: impl FnOnce(&dyn HipClient) -> R) -> Option<R> {
    let &(client, _) = CLIENT.get().filter(|it| it.1 == fork_generation())?;
    contain(|| body(client))
}

/// Runs the function at `AT`, which puts work on the stream `handle` if it has one.
///
/// # Safety
/// `words` must be the program's arguments for that function.
#[inline]
unsafe fn run<const AT: usize>(
    words: &[usize],
    handle: Option<usize>,
    original: impl FnOnce() -> c_int,
) -> c_int {
    let is_per_thread = PER_THREAD_CALLS.contains(&AT);
    let handle =
        handle.map(|it| if is_per_thread && it <= LEGACY_STREAM { PER_THREAD_STREAM } else { it });
    // SAFETY: the caller vouches for the words.
    let of_words = |function| unsafe { WatchedCall::of_words(function, words, is_per_thread) };
    let watched = const { Function::at(AT) }.map(of_words);
    let begun = watched.and_then(|call| with_client(|client| client.entering(&call))?);
    let status = match handle {
        Some(handle) => on_stream(handle, original),
        None => original(),
    };
    if let Some((call, begun)) = watched.zip(begun) {
        // SAFETY: HIP has done the call, with that result.
        let returned = unsafe { call.returned(Some(status == 0)) };
        with_client(|client| client.returning(&returned, begun));
    }
    if let Some(handle) =
        handle.filter(|_| status == 0 && CLIENT.get().is_some_and(|(it, _)| it.is_capturing()))
    {
        with_client(|client| client.queued(handle, watched.and_then(|call| call.copy()?.bytes)));
    }
    status
}

#[inline]
fn on_stream(handle: usize, call: impl FnOnce() -> c_int) -> c_int {
    STREAM.with(|current| {
        let stream = match handle {
            PER_THREAD_STREAM => std::ptr::from_ref(current).addr(),
            LEGACY_STREAM => 0,
            handle => handle,
        };
        let outer = current.replace(Some(stream));
        let status = call();
        current.set(outer);
        status
    })
}

/// `hipExtent`, which is passed in memory and so is unlike three words.
#[repr(C)]
#[derive(Clone, Copy)]
struct Extent([usize; 3]);

/// # Safety
/// `config` must be null, a `hipLaunchConfig_t` or a `HIP_LAUNCH_CONFIG`.
unsafe fn stream_in(config: usize) -> usize {
    let config = std::ptr::with_exposed_provenance::<[usize; 5]>(config);
    // SAFETY: both have the stream at byte 32.
    unsafe { config.as_ref() }.map_or(0, |words| words[4])
}

/// # Safety
/// `table` must be HIP's dispatch table.
pub(super) unsafe fn install(table: *mut c_void, client: &'static dyn HipClient) {
    CLIENT.get_or_init(|| (client, fork_generation()));
    // SAFETY: the caller vouches for the table.
    let table = unsafe { Table::of_hip(table) };

    /// Wraps the functions at some positions. Each integer or pointer argument takes one machine
    /// word, and a `dim3` two, so functions with as many words can share a wrapper.
    macro_rules! wrap {
        (typed [$($position:literal),+] ($($name:ident: $type:ty),*) [$($word:expr),*] $stream:expr) => {{
            #[allow(clippy::too_many_arguments, reason = "HIP has them")]
            unsafe extern "C-unwind" fn wrapper<const AT: usize>($($name: $type),*) -> c_int {
                type Original = unsafe extern "C-unwind" fn($($type),*) -> c_int;
                // SAFETY: the arguments are the program's own, for this function.
                unsafe {
                    let original = || ORIGINALS.get::<Original>(AT)($($name),*);
                    run::<AT>(&[$($word),*], $stream, original)
                }
            }
            // SAFETY: the words are those of the function's arguments in HIP's headers.
            $(unsafe { ORIGINALS.replace(table, $position, wrapper::<$position> as _) };)+
        }};
        ($positions:tt ($($word:ident)*) $($stream:expr)?) => {
            wrap!(typed $positions ($($word: usize),*) [$($word),*] None$(.or(Some($stream)))?)
        };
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
    wrap!([73, 266, 395, 280, 72] (a) 0);
    // Copies of arrays: in one dimension, and then in two.
    wrap!([449, 450] (a b c d stream) stream);
    wrap!([269, 277, 446, 447] (a b c d) 0);
    wrap!([448] (a b c d e) 0);
    wrap!([274, 407, 284] (a b c d e f) 0);
    wrap!([263, 409, 265, 410] (a b c d e f g h stream) stream);
    wrap!([262, 394, 264, 408] (a b c d e f g h) 0);
    wrap!([451] (a b c d e f g h i) 0);

    // The other watched functions, by the number of their arguments. `functions` has their names.
    wrap!([60, 66]());
    wrap!([4, 82, 90, 91, 93, 136, 137, 143, 194, 199, 255, 337, 346, 412](a));
    wrap!([1, 3, 92, 133, 215, 256, 258, 333, 338, 421, 422] (a b));
    wrap!([86, 160, 181, 219, 222, 300, 438] (a b c));
    wrap!([153, 220, 224, 230] (a b c d));
    wrap!([125, 159, 218, 229, 238] (a b c d e));
    wrap!([443] (a b c d e f));
    wrap!(typed [216] (a: usize, size: Extent) [a, size.0[0], size.0[1], size.0[2]] None);
    wrap!(typed [217] (a: usize, b: usize, size: Extent, d: usize) [] None);
    wrap!(typed [223] (a: usize, b: usize, size: Extent, d: usize, e: usize) [] None);
    client.found_hip();
}
