//! The known work, and HIP's own timing of it.

use crate::base::Error;
use crate::sys::hip::{Buffers, Graph, Kernel, Runtime, Stream};

pub(super) const MAIN_KERNEL: &str = "self_test_main";
pub(super) const SIDE_KERNEL: &str = "self_test_side";
pub(super) const COPY_BYTES: u64 = 8 << 20;

/// Long enough that the gaps between kernels, which only the events include, hardly count.
const KERNEL_NS: u64 = 2_000_000;
/// A grid must have fewer than 2^32 work-items.
const MAX_GROUPS: u32 = 1 << 22;

pub(super) struct Workload {
    hip: Runtime,
    stream: Stream,
    main: Kernel,
    side: Kernel,
    /// The workgroups with which a kernel takes [`KERNEL_NS`] or a little more.
    groups: u32,
    buffers: Buffers,
}

impl Workload {
    pub(super) fn new(hip: Runtime) -> Result<Self, Error> {
        let [main, side] = hip.kernels([MAIN_KERNEL, SIDE_KERNEL])?;
        let (stream, buffers) = (hip.stream()?, hip.buffers(COPY_BYTES as usize)?);
        let mut work = Self { hip, stream, main, side, groups: 16, buffers };
        while work.groups < MAX_GROUPS && !work.is_kernel_long_enough()? {
            work.groups *= 2;
        }
        Ok(work)
    }

    /// A busy CPU or a cold GPU makes a time too long, so one short time settles it.
    fn is_kernel_long_enough(&self) -> Result<bool, Error> {
        for lead_in in [1, 2, 4, 8, 16] {
            if self.time(lead_in, || self.launch_main(1))? < KERNEL_NS {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs what `launch` queues, and gives the time between an event before it and one after.
    ///
    /// `lead_in` kernels come first and keep the GPU busy, so that it never waits for the CPU
    /// between the events.
    pub(super) fn time(
        &self,
        lead_in: u32,
        launch: impl FnOnce() -> Result<(), Error>,
    ) -> Result<u64, Error> {
        self.launch_main(lead_in)?;
        let start = self.hip.record(self.stream)?;
        launch()?;
        let end = self.hip.record(self.stream)?;
        self.hip.wait_for(self.stream)?;
        self.hip.elapsed_ns(start, end)
    }

    pub(super) fn launch_main(&self, count: u32) -> Result<(), Error> {
        (0..count).try_for_each(|_| self.hip.launch(self.main, self.groups, self.stream))
    }

    /// Kernels of one workgroup.
    pub(super) fn launch_short(&self, count: u32) -> Result<(), Error> {
        (0..count).try_for_each(|_| self.hip.launch(self.side, 1, self.stream))
    }

    pub(super) fn copy_both_ways(&self) -> Result<(), Error> {
        self.hip.copy_both_ways(self.buffers, self.stream)
    }

    /// Three main kernels in a row, with a side kernel of twice the length beside the second.
    pub(super) fn branched_graph(&self) -> Result<Graph, Error> {
        let branch = self.hip.stream()?;
        self.hip.capture(self.stream, || {
            self.launch_main(1)?;
            self.hip.order_after(branch, self.stream)?;
            self.launch_main(1)?;
            self.hip.launch(self.side, 2 * self.groups, branch)?;
            self.hip.order_after(self.stream, branch)?;
            self.launch_main(1)
        })
    }

    pub(super) fn replay(&self, graph: Graph) -> Result<(), Error> {
        self.hip.replay(graph, self.stream)
    }
}
