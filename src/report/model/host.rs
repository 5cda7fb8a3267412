//! A span's blocking calls and allocations, and the memory that it holds.

/// The calls to one HIP function that block, allocate or free, in one span path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Call {
    /// Such as `hipStreamSynchronize`.
    pub name: String,
    /// How many were made.
    pub count: u64,
    /// The time that threads spent in them.
    pub host_ns: u64,
    /// The bytes that they copied, allocated or freed, if all of those are known.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub bytes: Option<u64>,
    pub(crate) kind: CallClass,
    /// The copies that are known to be from or to pageable memory.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) pageable: u64,
    /// The part of `host_ns` in those copies.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "super::sums::is_zero"))]
    pub(crate) pageable_ns: u64,
    /// The idle gaps that began while the thread that launched next was in one of these calls: how
    /// many, and their whole length. A gap's place here is the fewest nested spans that the thread
    /// was in until that launch, which is 0 where that is not known.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub(crate) idle_after_by_depth: Vec<(u64, u64)>,
}

/// What a HIP function does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "json", serde(rename_all = "snake_case"))]
pub(crate) enum CallClass {
    #[default]
    Wait,
    Copy,
    Allocate,
    Free,
    /// A free that does not block.
    AsyncFree,
}

impl CallClass {
    pub(crate) fn is_blocking(self) -> bool {
        matches!(self, Self::Wait | Self::Copy | Self::Free)
    }
}

/// The device memory that a span path allocated, and that nobody has freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Holding {
    pub(crate) bytes: u64,
    /// The occurrences that still hold some of it.
    pub(crate) occurrences: u64,
    /// The occurrences that allocated anything.
    pub(crate) allocating_occurrences: u64,
    /// When the first and the last of the held allocations were made, since the report's start.
    pub(crate) first_ns: u64,
    pub(crate) last_ns: u64,
}
