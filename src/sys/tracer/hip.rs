//! The calls to HIP that make it report finished work to roctracer.

use std::ffi::c_int;

use super::install::Hip;

/// The stream handles that are constants, not addresses.
pub(crate) const LEGACY_STREAM: usize = 1;
pub(crate) const PER_THREAD_STREAM: usize = 2;

pub(crate) struct StreamCalls {
    major_version: Option<u32>,
    peek_at_last_error: unsafe extern "C" fn() -> c_int,
    take_last_error: unsafe extern "C" fn() -> c_int,
    exchange_capture_mode: unsafe extern "C" fn(&mut c_int) -> c_int,
    device_of: unsafe extern "C" fn(usize) -> c_int,
    is_capturing: unsafe extern "C" fn(usize, &mut c_int) -> c_int,
    query: unsafe extern "C" fn(usize) -> c_int,
    synchronize: unsafe extern "C" fn(usize) -> c_int,
}

impl StreamCalls {
    /// Queries the stream, which makes HIP report its work once that is done, unless its last
    /// command is an event. So a stream that is found idle is also waited for, which takes no time.
    /// A host function would serve in both cases, but it holds the stream until HIP's handler has
    /// run, and while tracing is on that handler can end up waiting for the very same signal.
    ///
    /// HIP must have started. Captures and this thread's last error are left as they are.
    pub(crate) fn ask_for_report(&self, stream: usize) {
        const RELAXED: c_int = 2;
        let hip = self;
        // SAFETY: a stream is one of HIP's constants, or is used only once `device_of` has found it
        // in HIP's own list, which HIP 7's other calls do not consult. The rest are references.
        unsafe {
            // Up to HIP 6 every call overwrites the error that the program has yet to read. Later
            // ones keep it, and a program may never read it.
            let has_unread_error = (hip.peek_at_last_error)() != 0;
            if has_unread_error && self.major_version < Some(7) {
                return;
            }
            // In any other mode a call can spoil the captures that are running on other streams.
            let mut mode = RELAXED;
            if (hip.exchange_capture_mode)(&mut mode) == 0 {
                let mut capture = 0;
                if (stream <= PER_THREAD_STREAM || (hip.device_of)(stream) >= 0)
                    && (hip.is_capturing)(stream, &mut capture) == 0
                    && capture == 0
                    // By its other handle, or when waited for, the default stream is made to wait for
                    // all blocking streams.
                    && (hip.query)(stream.max(LEGACY_STREAM)) == 0
                    && stream > LEGACY_STREAM
                {
                    (hip.synchronize)(stream);
                }
                (hip.exchange_capture_mode)(&mut mode);
            }
            if !has_unread_error {
                (hip.take_last_error)();
            }
        }
    }

    /// Whether work on `stream` goes into a graph instead of running.
    pub(crate) fn is_capturing(&self, stream: usize) -> bool {
        let mut status = 0;
        // SAFETY: the program is launching on the stream, and the other argument is a reference.
        stream > LEGACY_STREAM
            && unsafe { (self.is_capturing)(stream, &mut status) } == 0
            && status != 0
    }

    pub(crate) fn bind(Hip { library, major_version, .. }: &Hip) -> Option<Self> {
        // SAFETY: the fields have the types of HIP's headers.
        unsafe {
            Some(Self {
                major_version: *major_version,
                peek_at_last_error: library.symbol(c"hipPeekAtLastError")?,
                take_last_error: library.symbol(c"hipGetLastError")?,
                exchange_capture_mode: library.symbol(c"hipThreadExchangeStreamCaptureMode")?,
                device_of: library.symbol(c"hipGetStreamDeviceId")?,
                is_capturing: library.symbol(c"hipStreamIsCapturing")?,
                query: library.symbol(c"hipStreamQuery")?,
                synchronize: library.symbol(c"hipStreamSynchronize")?,
            })
        }
    }
}
