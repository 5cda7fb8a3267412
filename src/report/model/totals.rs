//! Sums over GPU work, and over the calls that threads made for it.

use super::sums::{add, add_known, share};

/// Sums over some GPU work. A figure that the source could not give is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Totals {
    /// The sum of the operations' durations.
    pub gpu_ns: u64,
    /// The time that any of them ran: overlap counts once for each device and process.
    pub busy_ns: u64,
    /// The time that a device ran nothing of this process before one of them started.
    pub idle_ns: u64,
    /// Kernels run.
    pub kernels: u64,
    /// Copies made.
    pub copies: u64,
    /// Memory fills made.
    pub fills: u64,
    /// The bytes of the copies whose size is known.
    pub bytes: u64,
    /// The copies whose size is not known.
    pub unsized_copies: u64,
    /// The operations whose time of launch is known.
    pub waits: u64,
    /// The sum of their times from launch to start.
    pub wait_ns: u64,
    /// The longest of those times.
    pub max_wait_ns: u64,
    /// The operations whose start or end the tracer did not give exactly.
    #[cfg_attr(feature = "json", serde(default))]
    pub estimates: u64,
    /// Work is, or may be, missing from these sums: a launch is unanswered, an operation had
    /// impossible times, or collection was off during a part of the span.
    #[cfg_attr(feature = "json", serde(default))]
    pub incomplete: bool,
    /// The time that threads spent in HIP calls that wait for the GPU: synchronisations, blocking
    /// copies and frees.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub blocked_ns: Option<u64>,
    /// The number of those calls.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub blocking_calls: Option<u64>,
    /// Calls that allocate device memory.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub allocations: Option<u64>,
    /// The bytes that they allocated.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub allocated_bytes: Option<u64>,
    /// The time in those calls.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub allocation_ns: Option<u64>,
    /// Those of `allocated_bytes` that nobody has freed yet.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub live_bytes: Option<u64>,
    /// The sum of the durations of collectives: kernels that communicate between GPUs.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub communication_ns: Option<u64>,
    /// The time that a device ran any of those collectives, and no other kernel beside them.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub exposed_communication_ns: Option<u64>,
    /// The kernels that a framework made of operations from several spans.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub fused_kernels: u64,
}

impl Totals {
    /// Kernels, copies and fills together.
    pub fn operations(&self) -> u64 {
        self.kernels.saturating_add(self.copies).saturating_add(self.fills)
    }

    /// The mean time from launch to start, if any is known.
    pub fn mean_wait_ns(&self) -> Option<u64> {
        self.wait_ns.checked_div(self.waits)
    }

    /// `idle / (idle + busy)`: near 1 for launch-bound work, and near 0 for compute-bound work.
    pub fn idle_share(&self) -> Option<f64> {
        share(self.idle_ns, self.idle_ns.saturating_add(self.busy_ns))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        add(&mut self.gpu_ns, other.gpu_ns);
        add(&mut self.busy_ns, other.busy_ns);
        add(&mut self.idle_ns, other.idle_ns);
        add(&mut self.kernels, other.kernels);
        add(&mut self.copies, other.copies);
        add(&mut self.fills, other.fills);
        add(&mut self.bytes, other.bytes);
        add(&mut self.unsized_copies, other.unsized_copies);
        add(&mut self.waits, other.waits);
        add(&mut self.wait_ns, other.wait_ns);
        self.max_wait_ns = self.max_wait_ns.max(other.max_wait_ns);
        add(&mut self.estimates, other.estimates);
        self.incomplete |= other.incomplete;
        add_known(&mut self.blocked_ns, other.blocked_ns);
        add_known(&mut self.blocking_calls, other.blocking_calls);
        add_known(&mut self.allocations, other.allocations);
        add_known(&mut self.allocated_bytes, other.allocated_bytes);
        add_known(&mut self.allocation_ns, other.allocation_ns);
        add_known(&mut self.live_bytes, other.live_bytes);
        add_known(&mut self.communication_ns, other.communication_ns);
        add_known(&mut self.exposed_communication_ns, other.exposed_communication_ns);
        add(&mut self.fused_kernels, other.fused_kernels);
    }

    /// With `None` for all that comes from host calls.
    pub(crate) fn without_host_figures(self) -> Self {
        Self {
            blocked_ns: None,
            blocking_calls: None,
            allocations: None,
            allocated_bytes: None,
            allocation_ns: None,
            live_bytes: None,
            ..self
        }
    }
}
