//! A fault that a report shows, with its remedy.

/// Something to fix.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub kind: FindingKind,
    /// The innermost span at fault: the names of its path, joined by `/`.
    pub span: String,
    /// The time that it costs.
    pub cost_ns: u64,
    /// The evidence and the remedy. The wording may change.
    pub message: String,
}

/// The faults that a report looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "json", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum FindingKind {
    /// The span waits for the GPU again and again, and so leaves it idle.
    BlockingCall,
    /// The span allocates and frees device memory in each occurrence.
    AllocationInLoop,
    /// The span launches many kernels that are shorter than the time between their launches.
    LaunchBound,
    /// The span computes or waits on the CPU while the GPU has nothing to do.
    HostBound,
    /// The span has a few occurrences far slower than its median.
    Outlier,
    /// The span holds more device memory after each occurrence.
    Leak,
    /// The span copies from or to pageable memory, again and again.
    PageableCopy,
    /// The span runs collectives with no computation beside them.
    ExposedCommunication,
    /// The span is much slower in one rank than in the others.
    Straggler,
}

impl FindingKind {
    /// Its name in the JSON and in events, such as `blocking_call`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::BlockingCall => "blocking_call",
            Self::AllocationInLoop => "allocation_in_loop",
            Self::LaunchBound => "launch_bound",
            Self::HostBound => "host_bound",
            Self::Outlier => "outlier",
            Self::Leak => "leak",
            Self::PageableCopy => "pageable_copy",
            Self::ExposedCommunication => "exposed_communication",
            Self::Straggler => "straggler",
        }
    }
}
