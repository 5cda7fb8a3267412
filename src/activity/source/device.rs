//! Describes the GPUs that the HSA runtime knows.

use crate::record::{DeviceId, DeviceInfo};
use crate::sys::hsa::{self, Agent};

/// Every GPU, or none while HSA is not running. This never starts a runtime or calls HIP.
///
/// The id is roctracer's `device_id` and the `logical_node_id` of rocprofiler-sdk's agent. No
/// `*_VISIBLE_DEVICES` variable changes it.
pub(crate) fn describe_all() -> Vec<(DeviceId, DeviceInfo)> {
    let describe = |gpu: Agent| {
        let info = DeviceInfo {
            ordinal: crate::hsa::hip_ordinal(gpu).ok().flatten(),
            pci_address: gpu.pci_address().ok(),
            product: gpu.product().ok().flatten(),
        };
        Some((DeviceId(gpu.info(hsa::AGENT_DRIVER_NODE).ok()?), info))
    };
    let gpus = hsa::started().and_then(|runtime| runtime.gpus().ok());
    gpus.into_iter().flatten().filter_map(describe).collect()
}
