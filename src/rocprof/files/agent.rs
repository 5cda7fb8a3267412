//! An agent, which is rocprofv3's word for a CPU or a GPU.

use serde::Deserialize;

use crate::record::{DeviceId, DeviceInfo};

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Handle {
    pub(super) handle: u64,
}

/// As in the JSON file, and in the database's `extdata`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Agent {
    pub(super) id: Handle,
    pub(super) logical_node_id: u32,
    pub(super) domain: Option<u32>,
    /// The PCI bus, device and function.
    pub(super) location_id: Option<u32>,
    pub(super) product_name: String,
}

impl Agent {
    pub(super) fn describe(&self) -> (DeviceId, DeviceInfo) {
        let pci_address = self.domain.zip(self.location_id).map(|(domain, at)| {
            format!("{domain:04x}:{:02x}:{:02x}.{}", at >> 8 & 0xff, at >> 3 & 0x1f, at & 7)
        });
        let product = Some(self.product_name.clone()).filter(|name| !name.is_empty());
        (DeviceId(self.logical_node_id), DeviceInfo { ordinal: None, pci_address, product })
    }
}
