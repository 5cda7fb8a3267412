//! Tells which GPU a record's node number stands for.

use super::record::Device;
use crate::base::sync::ForkSafeMutex;
use crate::sys::hsa::{self, Agent};

/// Far more than a machine has, so that records full of nonsense cannot use up memory.
const MAX_DEVICES: usize = 1024;

static KNOWN: ForkSafeMutex<Vec<&'static Device>> = ForkSafeMutex::new(Vec::new());

/// The GPU that the HSA runtime gives the driver node number `node`.
///
/// That is roctracer's `device_id` and the `logical_node_id` of rocprofiler-sdk's agent. No
/// `*_VISIBLE_DEVICES` variable changes it. This never starts a runtime or calls HIP.
pub(crate) fn by_node(node: u32) -> &'static Device {
    let find = |known: &[&'static Device]| known.iter().copied().find(|gpu| gpu.node == node);
    if let Some(device) = find(&KNOWN.lock()) {
        return device;
    }
    // All are described at once, as the runtime may be gone when another's first record comes.
    let described = describe_all().unwrap_or_default();
    let nameless = Device { node, ordinal: None, pci_address: None, product: None };
    let mut known = KNOWN.lock();
    for device in described.into_iter().chain([nameless]) {
        if known.len() < MAX_DEVICES && known.iter().all(|gpu| gpu.node != device.node) {
            known.push(Box::leak(Box::new(device)));
        }
    }
    find(&known).unwrap_or(Device::UNKNOWN)
}

fn describe_all() -> Option<Vec<Device>> {
    let gpus = hsa::started()?.gpus().ok()?;
    let describe = |gpu: &Agent| {
        Some(Device {
            node: gpu.info(hsa::AGENT_DRIVER_NODE).ok()?,
            ordinal: crate::hsa::hip_ordinal(*gpu).ok().flatten(),
            pci_address: gpu.pci_address().ok(),
            product: gpu.product().ok().flatten(),
        })
    };
    gpus.iter().map(describe).collect()
}
