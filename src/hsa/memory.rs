//! Describes memory pools and regions.

/// A memory pool or region of an [`Agent`](super::Agent).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// Its handle, for the program's own allocations. It is valid while the runtime stays started.
    pub raw: u64,
    /// What it is for.
    pub segment: Segment,
    /// Its size. Several pools can be views of the same memory, so do not add them up.
    pub bytes: usize,
    /// The step in which a program can allocate from it; `None` if a program cannot.
    pub granule: Option<usize>,
    /// Whether agents see each other's writes while a kernel runs.
    pub is_fine_grained: bool,
    /// Whether kernel arguments can be put there.
    pub holds_kernel_arguments: bool,
}

/// What a [`Memory`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Segment {
    /// Data that agents share.
    Global,
    /// Data that is constant while a kernel runs.
    ReadOnly,
    /// A work-item's own data: scratch.
    Private,
    /// A workgroup's shared data: LDS.
    Group,
    /// A segment that this crate does not know.
    Other,
}
