//! One GPU's row.

/// One GPU, and the work that it did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Device {
    /// The machine that it is in.
    pub host: String,
    /// Its address there, such as `0000:01:00.0`.
    pub pci_address: Option<String>,
    /// The driver's node number, which names the device where the address is not known.
    pub node: Option<u32>,
    /// HIP's ordinal, if it is the same in every process that used the device.
    pub ordinal: Option<u32>,
    /// The product's name.
    pub product: Option<String>,
    /// How many processes used it. Overlap between processes is not seen.
    pub processes: u64,
    /// Kernels, copies and fills.
    pub operations: u64,
    /// The sum of their durations.
    pub gpu_ns: u64,
    /// The time that any of them ran.
    pub busy_ns: u64,
    /// The time between the first one's start and the last one's end in which it ran nothing.
    pub idle_ns: u64,
    /// The rest of that time, in which it ran, or may have run, work that was not collected.
    #[cfg_attr(feature = "json", serde(default))]
    pub uncollected_ns: u64,
    /// The most that the process had allocated on it. Of several processes, the sum of their peaks.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub peak_bytes: Option<u64>,
    /// What the process holds on it now.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) held_bytes: Option<u64>,
}

impl Device {
    /// Identifies the device across processes, which number their GPUs differently. The partitions
    /// of one GPU can share an address, and differ by node.
    pub(crate) fn identity(&self) -> (&str, Option<&str>, Option<u32>) {
        (&self.host, self.pci_address.as_deref(), self.node)
    }
}
