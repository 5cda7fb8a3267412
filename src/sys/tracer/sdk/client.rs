//! The safe side of the SDK's callbacks.

use super::records::Traced;

/// Receives what the SDK reports.
pub(crate) trait Client: Sync {
    fn found_gpu(&self, agent: u64, node: u32);

    /// A code object, which is an ELF file, was loaded. Its kernels follow on the same thread.
    fn loaded_code(&self, code_object: u64, elf: &[u8]);

    fn unloaded_code(&self, code_object: u64);

    fn loaded_kernel(&self, id: u64, code_object: u64, symbol: &[u8]);

    fn unloaded_kernel(&self, id: u64);

    /// On the launching thread. The result comes back as the record's external id.
    ///
    /// `stream` is 0 for HIP's default stream, and an address for any other.
    fn launching(&self, is_copy: bool, stream: Option<usize>) -> u64;

    /// No record will come with this result of [`Self::launching`].
    fn untraced(&self, external_id: u64);

    /// On the SDK's thread. `dropped` counts from the start.
    fn finished(&self, records: &mut dyn Iterator<Item = Traced>, dropped: u64);
}
