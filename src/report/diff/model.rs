//! The comparison of two reports as a typed value.

use crate::report::model::UNATTRIBUTED;

/// How the GPU time changed from one report to another.
///
/// Spans are compared per occurrence, so the runs may differ in length. `Display` gives a table of
/// what changed, and `{:#}` lists every span.
///
/// ```
/// use tracing_roctx::activity::report::{Diff, Report, Verdict};
///
/// # let (old, new) = (Report::default(), Report::default());
/// let diff = Diff::new(&old, &new).with_threshold(5.0)?;
/// println!("{diff}");
/// let may_merge = diff.verdict == Some(Verdict::Passed);
/// # assert!(!may_merge);
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Diff {
    /// The slowdown that is allowed, if [`Diff::with_threshold`] set one.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub threshold_percent: Option<f64>,
    /// `None` without a threshold.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub verdict: Option<Verdict>,
    /// What keeps the comparison from passing, other than a regression.
    pub problems: Vec<String>,
    /// What else a reader should know, with both reports' own notes.
    pub notes: Vec<String>,
    /// All the work, which shows the cost of spans that came or went. Its path is empty.
    pub total: SpanChange,
    /// The spans with GPU work in either report: those that changed first, by the time that the
    /// change costs or saves. Unattributed work has an empty path.
    pub spans: Vec<SpanChange>,
    /// The problems that do not depend on a threshold.
    #[cfg_attr(feature = "json", serde(skip))]
    pub(super) faults_in_data: Vec<String>,
    /// If no span shows how long the runs were: how much the launches and the GPU time grew.
    #[cfg_attr(feature = "json", serde(skip))]
    pub(super) unexplained_growth: Option<Growth>,
}

/// The new run's figures for each process, as multiples of the old run's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Growth {
    pub(super) launches: f64,
    pub(super) gpu_time: f64,
}

/// Whether a change may go in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Verdict {
    /// Nothing is slower by more than both the threshold and the noise.
    Passed,
    /// Something is: see [`SpanChange::regressed`].
    Regressed,
    /// The reports cannot show that nothing is: see [`Diff::problems`].
    Inconclusive,
}

/// One span path in both reports, with the spans inside it.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize))]
#[non_exhaustive]
pub struct SpanChange {
    /// The spans' names, outermost first.
    pub path: Vec<String>,
    /// What became of it.
    pub outcome: Outcome,
    /// It is slower by more than both the threshold and the noise.
    pub regressed: bool,
    /// What the times are made from.
    pub basis: Basis,
    /// The GPU time of one occurrence in the old report, if that has the span.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub old_ns: Option<u64>,
    /// The same in the new report.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub new_ns: Option<u64>,
    /// The largest difference between the two that chance would explain, if that is known.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub noise_ns: Option<u64>,
    /// How often it occurred in the old report, if that is known.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub old_count: Option<u64>,
    /// The same in the new report.
    #[cfg_attr(feature = "json", serde(skip_serializing_if = "Option::is_none"))]
    pub new_count: Option<u64>,
    /// Work is, or may be, missing from either time.
    pub incomplete: bool,
    /// Either time includes operations whose times are not exact.
    pub estimated: bool,
    /// Up to five kernels, copies or fills that explain the change, the largest part first.
    pub kernels: Vec<KernelChange>,
    /// The time that the change adds to the new run. A saving is negative.
    #[cfg_attr(feature = "json", serde(skip))]
    pub(super) cost_ns: f64,
}

/// What became of a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Outcome {
    /// It takes longer, by more than the noise.
    Slower,
    /// It takes less time, by more than the noise.
    Faster,
    /// Chance explains any difference.
    WithinNoise,
    /// The times differ, but it ran too seldom to tell that from chance.
    TooFew,
    /// Work is missing from it, so its times say nothing.
    Incomplete,
    /// Only the new report has it.
    Added,
    /// Only the old report has it.
    Removed,
}

/// What a span's times are made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Basis {
    /// The mean of its ended occurrences, without a warm-up.
    Mean,
    /// The same without the slowest and the quickest tenth, where a few slow ones hide a change.
    TrimmedMean,
    /// The sum of its kernels and inner spans, with the old run scaled to the length of the new.
    /// This is for a span that occurs once or is still open, and for a report with no occurrences.
    Parts,
}

/// The kernels, copies or fills of one name, in one occurrence of a span that changed.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "json", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KernelChange {
    /// The path of the span that launched them: the one that changed, or one inside it.
    pub path: Vec<String>,
    /// The demangled name. Different code of one name counts together.
    pub name: String,
    /// Their GPU time in the old report.
    pub old_ns: u64,
    /// Their GPU time in the new report.
    pub new_ns: u64,
    /// How many ran in the old report, on average.
    pub old_count: f64,
    /// How many ran in the new report.
    pub new_count: f64,
}

impl SpanChange {
    /// How much longer it takes, in percent of the old time. A saving is negative.
    pub fn percent(&self) -> Option<f64> {
        let (old_ns, new_ns) = (self.old_ns.filter(|&ns| ns > 0)?, self.new_ns?);
        Some((i128::from(new_ns) - i128::from(old_ns)) as f64 * 100. / old_ns as f64)
    }
}

impl Diff {
    /// The spans and then the total, each with its name.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (String, &SpanChange)> {
        let spans = self.spans.iter().map(|span| (name_of(&span.path), span));
        spans.chain([("(whole run)".into(), &self.total)])
    }
}

pub(super) fn name_of(path: &[String]) -> String {
    if path.is_empty() { UNATTRIBUTED.into() } else { path.join("/") }
}
