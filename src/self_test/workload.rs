//! The known work, and HIP's own timing of it.

use crate::base::Error;
use crate::sys::hip::{Buffers, Graph, Kernel, Runtime, Stream};

/// The span that the timed work is launched in.
pub(super) const SPAN: &str = "self_test";
pub(super) const MAIN_KERNEL: &str = "self_test_main";
pub(super) const SIDE_KERNEL: &str = "self_test_side";
pub(super) const COPY_BYTES: u64 = 8 << 20;

/// Long enough that the gaps between kernels, which only the events include, hardly count.
const KERNEL_NS: u64 = 2_000_000;
/// A grid must have fewer than 2^32 work-items.
const MAX_GROUPS: u32 = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Job {
    /// That many main kernels.
    Kernels(u32),
    /// To the device and back.
    Copies,
    /// That many launches of a graph of three main kernels in a row, with a side kernel of twice
    /// the length beside the second.
    Graph(u32),
    /// That many side kernels of one workgroup.
    Burst(u32),
}

pub(super) struct Workload {
    hip: Runtime,
    stream: Stream,
    branch: Stream,
    main: Kernel,
    side: Kernel,
    /// The workgroups with which a kernel takes [`KERNEL_NS`] or a little more.
    groups: u32,
    buffers: Buffers,
}

impl Workload {
    pub(super) fn new(hip: Runtime) -> Result<Self, Error> {
        let [main, side] = hip.kernels([MAIN_KERNEL, SIDE_KERNEL])?;
        let (stream, branch) = (hip.stream()?, hip.stream()?);
        let buffers = hip.buffers(COPY_BYTES as usize)?;
        let mut work = Self { hip, stream, branch, main, side, groups: 16, buffers };
        while work.groups < MAX_GROUPS && !work.is_kernel_long_enough()? {
            work.groups *= 2;
        }
        Ok(work)
    }

    /// A busy CPU or a cold GPU makes a time too long, so one short time settles it.
    fn is_kernel_long_enough(&self) -> Result<bool, Error> {
        for _ in 0..10 {
            if self.time(Job::Kernels(1), 1)? < KERNEL_NS {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs the job with kernels of `scale` times the usual length, and gives the time between an
    /// event before it and one after.
    pub(super) fn time(&self, job: Job, scale: u32) -> Result<u64, Error> {
        let Self { hip, stream, .. } = self;
        let groups = self.groups.saturating_mul(scale).min(MAX_GROUPS);
        let main = || hip.launch(self.main, groups, *stream);
        let graph = matches!(job, Job::Graph(_)).then(|| self.capture_graph(groups)).transpose()?;
        // These keep the GPU busy while the job is queued. Before a copy, roctracer would start its
        // clock at the end of the last.
        if job != Job::Copies {
            (0..3).try_for_each(|_| main())?;
        }
        let start = hip.record(*stream)?;
        tracing::info_span!(SPAN).in_scope(|| match job {
            Job::Kernels(count) => (0..count).try_for_each(|_| main()),
            Job::Copies => hip.copy_both_ways(self.buffers, *stream),
            Job::Burst(count) => (0..count).try_for_each(|_| hip.launch(self.side, 1, *stream)),
            Job::Graph(count) => {
                (0..count).flat_map(|_| graph).try_for_each(|graph| hip.replay(graph, *stream))
            }
        })?;
        let end = hip.record(*stream)?;
        hip.wait_for(*stream)?;
        hip.elapsed_ns(start, end)
    }

    fn capture_graph(&self, groups: u32) -> Result<Graph, Error> {
        let main = || self.hip.launch(self.main, groups, self.stream);
        self.hip.capture(self.stream, || {
            main()?;
            self.hip.order_after(self.branch, self.stream)?;
            main()?;
            self.hip.launch(self.side, 2 * groups, self.branch)?;
            self.hip.order_after(self.stream, self.branch)?;
            main()
        })
    }
}
