//! The kernels, copies or fills of one name.

use crate::record::OperationKind;
use crate::report::durations::Durations;

/// The kernels, copies or fills of one name and one code in one span path.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Operation {
    /// What they are.
    pub kind: OperationKind,
    /// The demangled name, or `(other)` for all the names that came after the limit.
    pub name: String,
    /// Tells apart different kernels of one name. It is the same across runs and ranks.
    /// The JSON has it as 16 hexadecimal digits.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    #[cfg_attr(feature = "json", serde(with = "crate::report::code_id"))]
    pub code_id: Option<u64>,
    /// How many ran. It is 0 for a kernel of which the source has only counters.
    pub count: u64,
    /// The sum of their durations.
    pub gpu_ns: u64,
    /// The shortest duration.
    pub min_ns: u64,
    /// The median duration, to within 1%.
    pub p50_ns: u64,
    /// The 99th percentile of the durations, to within 1%.
    pub p99_ns: u64,
    /// The longest duration.
    pub max_ns: u64,
    /// How many of the durations are not exact.
    #[cfg_attr(feature = "json", serde(default))]
    pub estimates: u64,
    pub(crate) histogram: Durations,
    /// What a kernel takes of the GPU, where the source gives it.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub resources: Option<Resources>,
    /// Hardware counters, by name.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub counters: Vec<Counter>,
}

/// The most that any dispatch of a kernel took of the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Resources {
    /// Vector registers.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub vgprs: Option<u32>,
    /// Accumulation registers, which matrix instructions use.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub accum_vgprs: Option<u32>,
    /// Scalar registers.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub sgprs: Option<u32>,
    /// The local data share (LDS): memory that a workgroup shares.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub lds_bytes: Option<u32>,
    /// Scratch: a work-item's private memory, which holds what the registers cannot.
    #[cfg_attr(feature = "json", serde(default, skip_serializing_if = "Option::is_none"))]
    pub scratch_bytes: Option<u32>,
}

/// A hardware counter over some kernels.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Counter {
    /// Such as `SQ_WAVES`.
    pub name: String,
    /// The sum of its values. For a rate or a percentage, divide it by `dispatches`.
    pub sum: f64,
    /// The dispatches for which it was collected.
    pub dispatches: u64,
}

impl Operation {
    /// The mean duration.
    pub fn mean_ns(&self) -> u64 {
        self.gpu_ns.checked_div(self.count).unwrap_or(0)
    }

    /// What tells it from the other operations of its span.
    pub(crate) fn identity(&self) -> (OperationKind, &str, Option<u64>) {
        (self.kind, &self.name, self.code_id)
    }

    pub(crate) fn new(kind: OperationKind, name: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            code_id: None,
            count: 0,
            gpu_ns: 0,
            min_ns: u64::MAX,
            p50_ns: 0,
            p99_ns: 0,
            max_ns: 0,
            estimates: 0,
            histogram: Durations::default(),
            resources: None,
            counters: Vec::new(),
        }
    }
}
