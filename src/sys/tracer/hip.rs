//! The calls that the sources make to HIP, to learn what a call did and to make HIP report finished
//! work. None of them makes one stream wait for another, or spoils a capture.

use std::cell::Cell;
use std::ffi::c_int;

use super::ffi::slice_of;
use super::hip_graphs::GraphCalls;
use super::install::Hip;
use crate::base::Error;

/// The stream handles that are constants, not addresses. The first two name the same stream.
pub(crate) const DEFAULT_STREAM: usize = 0;
pub(crate) const LEGACY_STREAM: usize = 1;
pub(crate) const PER_THREAD_STREAM: usize = 2;

const NOT_READY: c_int = 600;

thread_local! {
    static IS_OWN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Whether the wait, allocation or free that this thread is in is one of [`HipCalls`].
pub(crate) fn is_own_call() -> bool {
    IS_OWN_CALL.get()
}

/// What HIP knows of an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Memory {
    Pageable,
    /// Pinned or managed.
    Shared,
    /// With HIP's ordinal.
    Device(u32),
}

/// `hipPointerAttribute_t`.
#[repr(C)]
#[derive(Default)]
struct PointerAttributes {
    kind: u32,
    device: u32,
    on_device: usize,
    on_host: usize,
    flags: [u32; 2],
}

type CaptureInfo = unsafe extern "C" fn(
    usize,
    &mut c_int,
    &mut u64,
    &mut usize,
    &mut *const usize,
    &mut usize,
) -> c_int;

/// HIP must have started before any method is called.
///
/// A stream must not be destroyed during a call. The calls overwrite the thread's last error, so on
/// a thread of the program they belong before a call of its own, or after one that succeeded.
#[derive(Clone)]
pub(crate) struct HipCalls {
    peek_at_last_error: unsafe extern "C" fn() -> c_int,
    /// `hipExtGetLastError`, from HIP 7. Up to HIP 6 the last error is that of the last call.
    take_last_result: Option<unsafe extern "C" fn() -> c_int>,
    exchange_capture_mode: unsafe extern "C" fn(&mut c_int) -> c_int,
    device_of: unsafe extern "C" fn(usize) -> c_int,
    device_count: unsafe extern "C" fn(&mut c_int) -> c_int,
    set_device: unsafe extern "C" fn(c_int) -> c_int,
    is_capturing: unsafe extern "C" fn(usize, &mut c_int) -> c_int,
    query: unsafe extern "C" fn(usize) -> c_int,
    synchronize: unsafe extern "C" fn(usize) -> c_int,
    allocate: unsafe extern "C" fn(&mut usize, usize) -> c_int,
    free: unsafe extern "C" fn(usize) -> c_int,
    driver_version: unsafe extern "C" fn(&mut c_int) -> c_int,
    pointer_attributes: Option<unsafe extern "C" fn(&mut PointerAttributes, usize) -> c_int>,
    capture_info: Option<CaptureInfo>,
    pub(super) graphs: Option<GraphCalls>,
}

impl HipCalls {
    pub(crate) fn bind(hip: &Hip) -> Result<Self, Error> {
        let library = &hip.library;
        // SAFETY: the fields have the types of HIP's headers.
        unsafe {
            Ok(Self {
                peek_at_last_error: library.required(c"hipPeekAtLastError")?,
                take_last_result: (library.symbol(c"hipExtGetLastError"))
                    .filter(|_| hip.major_version >= Some(7)),
                exchange_capture_mode: library.required(c"hipThreadExchangeStreamCaptureMode")?,
                device_of: library.required(c"hipGetStreamDeviceId")?,
                device_count: library.required(c"hipGetDeviceCount")?,
                set_device: library.required(c"hipSetDevice")?,
                is_capturing: library.required(c"hipStreamIsCapturing")?,
                query: library.required(c"hipStreamQuery")?,
                synchronize: library.required(c"hipStreamSynchronize")?,
                allocate: library.required(c"hipMalloc")?,
                free: library.required(c"hipFree")?,
                driver_version: library.required(c"hipDriverGetVersion")?,
                pointer_attributes: library.symbol(c"hipPointerGetAttributes"),
                capture_info: library.symbol(c"hipStreamGetCaptureInfo_v2"),
                graphs: GraphCalls::bind(hip),
            })
        }
    }

    /// Whether this thread's last call failed. What the program can read of that stays the same.
    pub(crate) fn has_failed(&self) -> bool {
        // SAFETY: neither call takes an argument.
        unsafe {
            // HIP 7's peek makes the last error the last result, which puts back what was taken.
            self.take_last_result.is_none_or(|take| take() != 0) && (self.peek_at_last_error)() != 0
        }
    }

    /// HIP's ordinal, or `None` for what is no stream. It leaves the last error as it is.
    #[inline]
    pub(crate) fn device_of(&self, stream: usize) -> Option<u32> {
        // These belong to the current device. Naming the per-thread one could create it.
        let stream = if stream <= PER_THREAD_STREAM { DEFAULT_STREAM } else { stream };
        // SAFETY: HIP looks the handle up in its list of streams before it uses it.
        unsafe { (self.device_of)(stream) }.try_into().ok()
    }

    pub(crate) fn device_count(&self) -> u32 {
        let mut count = 0;
        // SAFETY: the argument is a reference.
        unsafe { (self.device_count)(&mut count) };
        count as u32
    }

    /// Returns whether `device` is now this thread's current one.
    pub(crate) fn set_device(&self, device: u32) -> bool {
        // SAFETY: HIP checks the number.
        unsafe { (self.set_device)(device as c_int) == 0 }
    }

    /// Whether work on `stream` goes into a graph instead of running. `None` if it is no stream.
    pub(crate) fn is_capturing(&self, stream: usize) -> Option<bool> {
        if stream <= LEGACY_STREAM {
            return Some(false);
        }
        self.device_of(stream)?;
        let mut status = 0;
        // SAFETY: HIP has just found the stream. HIP 7's other calls would not check that.
        (unsafe { (self.is_capturing)(stream, &mut status) } == 0).then_some(status != 0)
    }

    /// The graph that `stream` is being captured into, and its last node if there is just one.
    pub(crate) fn capture_of(&self, stream: usize) -> Option<(usize, Option<usize>)> {
        const ACTIVE: c_int = 1;
        let ask = self.capture_info.filter(|_| stream > LEGACY_STREAM)?;
        self.device_of(stream)?;
        let (mut status, mut graph, mut last, mut count) = (0, 0, std::ptr::null(), 0);
        // SAFETY: HIP has just found the stream, whose list lasts until the next call on it.
        unsafe {
            let is_active = ask(stream, &mut status, &mut 0, &mut graph, &mut last, &mut count)
                == 0
                && status == ACTIVE;
            is_active
                .then(|| (graph, slice_of(last, count).first().copied().filter(|_| count == 1)))
        }
    }

    /// `None` if HIP cannot tell.
    pub(crate) fn memory_at(&self, address: usize) -> Option<Memory> {
        /// How HIP 5 answers for memory that it does not know.
        const INVALID_VALUE: c_int = 1;
        let ask = self.pointer_attributes.filter(|_| address != 0)?;
        let mut found = PointerAttributes::default();
        // SAFETY: HIP only looks the address up.
        match (unsafe { ask(&mut found, address) }, found.on_device, found.on_host) {
            (0, 0, 0) | (INVALID_VALUE, ..) => Some(Memory::Pageable),
            (0, _, 0) => Some(Memory::Device(found.device)),
            (0, ..) => Some(Memory::Shared),
            _ => None,
        }
    }

    /// Returns whether the stream is idle, or `None` if it cannot be asked. HIP then reports the
    /// stream's work as soon as it is done, unless the last thing on the stream is an event.
    ///
    /// A host function would serve in both cases, but it holds the stream until HIP's handler has
    /// run, and while tracing is on that handler can end up waiting for the very same signal.
    pub(crate) fn query(&self, stream: usize) -> Option<bool> {
        // Asked by its other handle, the default stream is made to wait for all blocking streams.
        let stream = stream.max(LEGACY_STREAM);
        if self.is_capturing(stream)? {
            return None;
        }
        // SAFETY: `is_capturing` has checked the stream.
        let status = self.beside_captures(|| unsafe { (self.query)(stream) })?;
        [0, NOT_READY].contains(&status).then_some(status == 0)
    }

    /// Makes a stream that `query` has just found idle report its work, also behind an event. The
    /// default stream is left alone, as waiting for it makes it wait for all blocking streams.
    pub(crate) fn synchronize(&self, stream: usize) {
        if stream > LEGACY_STREAM && self.device_of(stream).is_some() {
            // SAFETY: HIP has just found the stream.
            self.beside_captures(|| unsafe { (self.synchronize)(stream) });
        }
    }

    /// Waits for each stream of the device in turn, HIP's own too, which makes them report their
    /// work. Returns whether it did.
    ///
    /// Freeing memory does that. `hipDeviceSynchronize` would spoil every capture that is open.
    pub(crate) fn wait_for_device(&self, device: u32) -> bool {
        let mut address = 0;
        // SAFETY: the first call takes a reference, and the second frees what the first gave.
        let wait = || unsafe { (self.allocate)(&mut address, 1) == 0 && (self.free)(address) == 0 };
        self.set_device(device) && self.beside_captures(wait) == Some(true)
    }

    /// Makes the call that is known as `Effect::Probe`.
    pub(crate) fn probe(&self) {
        // SAFETY: the argument is a reference.
        unsafe { (self.driver_version)(&mut 0) };
    }

    /// In any capture mode but the relaxed one, a call can spoil the captures of other streams.
    fn beside_captures<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        const RELAXED: c_int = 2;
        let mut mode = RELAXED;
        // SAFETY: the argument is a reference.
        let mut exchange = || unsafe { (self.exchange_capture_mode)(&mut mode) } == 0;
        IS_OWN_CALL.set(true);
        let result = exchange().then(call).inspect(|_| _ = exchange());
        IS_OWN_CALL.set(false);
        result
    }
}
