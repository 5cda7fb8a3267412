//! What is noted of the program's calls, to be matched with roctracer's records later.

use std::ops::Range;

use super::code::ModuleIds;
use super::copies::StatedCopy;
use super::streams::StreamId;
use crate::activity::source::hip_calls::Plan;
use crate::sys::tracer::calls::Work;
use crate::sys::tracer::hip_graphs::GraphNodes;

/// What the program's calls have said, in their order.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) list: Vec<Note>,
    pub(super) kernels: Vec<KernelCall>,
}

#[derive(Clone, Copy)]
pub(super) struct KernelCall {
    pub(super) id: u64,
    pub(super) function: usize,
}

pub(super) enum Note {
    Launched(u64, LaunchCall),
    /// Some of `Notes::kernels`, which are otherwise as `call`. All but the last have
    /// returned.
    Series {
        call: LaunchCall,
        kernels: Range<usize>,
        has_returned: bool,
    },
    /// The launch is of a graph that has nodes which were captured in spans.
    Replayed(u64, Plan),
    Returned {
        id: u64,
        has_failed: bool,
    },
    Graph {
        executable: usize,
        nodes: Option<GraphNodes>,
        is_updated: bool,
    },
    Module {
        module: usize,
        ids: ModuleIds,
    },
    Function {
        function: usize,
        module: usize,
        symbol: Box<[u8]>,
    },
}

#[derive(Clone, Copy)]
pub(super) struct LaunchCall {
    pub(super) work: Work,
    /// The function or the executable graph.
    pub(super) handle: Option<usize>,
    pub(super) place: Place,
    pub(super) stream_number: Option<u64>,
    pub(super) copy: StatedCopy,
    pub(super) may_start_early: bool,
    /// The launch that was made before it on its stream. Another thread's may still get between.
    pub(super) previous_launch: u64,
    /// It may have queued less than usual or nothing, so a missing record is no loss.
    pub(super) may_be_empty: bool,
}

/// Where a launch's records can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) stream: Option<StreamId>,
    /// HIP's ordinal. `None` if the work may be on any device.
    pub(super) device: Option<u32>,
}

impl LaunchCall {
    /// A call of which its stream has said nothing yet.
    pub(super) fn new(work: Work, handle: Option<usize>, place: Place) -> Self {
        Self {
            work,
            handle,
            place,
            stream_number: None,
            copy: StatedCopy::default(),
            may_start_early: true,
            previous_launch: 0,
            // HIP copies between two pageable buffers by itself, and leaves no record.
            may_be_empty: !matches!(work, Work::Kernel | Work::Graph),
        }
    }
}
