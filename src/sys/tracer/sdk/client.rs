//! The safe side of the SDK's callbacks.

use super::records::{RegisterCounts, Traced};
use crate::sys::tracer::watched::{Begun, Returned, WatchedCall};

/// The external id of work that is launched while the client is not tracing.
pub(crate) const UNWANTED_ID: u64 = u64::MAX;

/// Receives what the SDK reports.
pub(crate) trait Client: Sync {
    /// `architecture` is such as `gfx90a`.
    fn found_gpu(&self, agent: u64, node: u32, architecture: &[u8]);

    /// A code object, which is an ELF file, was loaded. Its kernels follow on the same thread.
    fn loaded_code(&self, code_object: u64, elf: &[u8]);

    fn unloaded_code(&self, code_object: u64);

    fn loaded_kernel(&self, id: u64, code_object: u64, symbol: &[u8], registers: RegisterCounts);

    fn unloaded_kernel(&self, id: u64);

    /// On the launching thread. The result comes back as the record's external id.
    ///
    /// `stream` is 0 for HIP's default stream, and an address for any other.
    fn launching(&self, is_copy: bool, stream: Option<usize>) -> u64;

    /// No record will come with this result of [`Self::launching`].
    fn untraced(&self, external_id: u64);

    /// On HSA's thread, which holds up the program meanwhile. `None` is a record that is unreadable.
    fn finished(&self, record: Option<Traced>);
}

/// Hears of HIP's calls, if HIP links rocprofiler-register.
pub(crate) trait HipClient: Sync {
    /// HIP is starting, and its calls will come to [`Self::entering`].
    fn found_hip(&self);

    /// On the calling thread, before HIP does the call. `None` if its end does not matter.
    fn entering(&self, call: &WatchedCall<'_>) -> Option<Begun>;

    fn returning(&self, returned: &Returned<'_>, begun: Begun);

    /// Whether it is to hear of the work that is put on streams.
    fn is_capturing(&self) -> bool;

    /// The calling thread has just put work on a stream.
    fn queued(&self, stream: usize, copy_bytes: Option<u64>);
}
