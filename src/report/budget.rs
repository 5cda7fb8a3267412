//! Limits on a span's GPU work and host calls, for tests.

use std::time::Duration;

use super::model::{Report, Span, Totals};
use crate::base::Error;

/// Limits on the GPU work and the host calls of one span path, which [`Report::check`] compares a report with.
///
/// They apply to the sum over all of its entries, with the spans inside it.
///
/// ```
/// use std::time::Duration;
/// use tracing_roctx::activity::report::{Budget, Report};
///
/// fn check_decode(report: &Report) -> Result<(), tracing_roctx::Error> {
///     let budget = Budget::new("request/decode").with_max_gpu_time(Duration::from_millis(5));
///     report.check(&budget.with_max_kernels(400).with_max_blocking_calls(1))
/// }
/// # assert!(check_decode(&Report::default()).is_err());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Budget {
    path: String,
    gpu_time: Option<Duration>,
    kernels: Option<u64>,
    bytes_copied: Option<u64>,
    blocking_calls: Option<u64>,
    allocations: Option<u64>,
}

impl Budget {
    /// No limits yet, for the span whose names, joined by `/`, are `path`.
    pub fn new(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            gpu_time: None,
            kernels: None,
            bytes_copied: None,
            blocking_calls: None,
            allocations: None,
        }
    }

    /// Limits the sum of the durations of its kernels, copies and fills.
    pub fn with_max_gpu_time(self, limit: Duration) -> Self {
        Self { gpu_time: Some(limit), ..self }
    }

    /// Limits the number of its kernels.
    pub fn with_max_kernels(self, limit: u64) -> Self {
        Self { kernels: Some(limit), ..self }
    }

    /// Limits the bytes of its copies.
    pub fn with_max_bytes_copied(self, limit: u64) -> Self {
        Self { bytes_copied: Some(limit), ..self }
    }

    /// Limits the number of its HIP calls that wait for the GPU: synchronisations, blocking copies
    /// and frees.
    pub fn with_max_blocking_calls(self, limit: u64) -> Self {
        Self { blocking_calls: Some(limit), ..self }
    }

    /// Limits the number of its allocations of device memory.
    pub fn with_max_allocations(self, limit: u64) -> Self {
        Self { allocations: Some(limit), ..self }
    }

    /// Each limit that `total` is over, and each reason why it cannot be known to be under one.
    fn failures(&self, total: &Totals) -> Vec<String> {
        let Totals { kernels, bytes, unsized_copies, .. } = *total;
        let gpu_time = Duration::from_nanos(total.gpu_ns);
        let about = if total.estimates > 0 { "an estimated " } else { "" };
        let host_failure =
            |limit: Option<u64>, count: Option<u64>, what: &str| match (limit?, count) {
                (limit, Some(count)) => (count > limit)
                    .then(|| format!("it made {count} {what}, over the limit of {limit}")),
                (_, None) => Some(format!("its {what} were not recorded")),
            };
        let failures = [
            self.gpu_time.filter(|&limit| gpu_time > limit).map(|limit| {
                format!("its GPU time is {about}{gpu_time:?}, over the limit of {limit:?}")
            }),
            self.kernels
                .filter(|&limit| kernels > limit)
                .map(|limit| format!("it ran {kernels} kernels, over the limit of {limit}")),
            self.bytes_copied
                .filter(|&limit| bytes > limit)
                .map(|limit| format!("it copied {bytes} bytes, over the limit of {limit}")),
            self.bytes_copied
                .filter(|_| unsized_copies > 0)
                .map(|_| format!("the size of {unsized_copies} of its copies is not known")),
            host_failure(self.blocking_calls, total.blocking_calls, "blocking calls"),
            host_failure(self.allocations, total.allocations, "allocations"),
            total.incomplete.then(|| {
                "its figures are incomplete, as some of its work is still running, was lost or \
                 was not collected"
                    .into()
            }),
        ];
        failures.into_iter().flatten().collect()
    }
}

impl Report {
    /// Checks a span against a budget. Unlike a comparison of the fields, it cannot pass because
    /// work went unmeasured. Call `flush` first, so that the report has all the work. A budget with
    /// limits on nothing but blocking calls and allocations can also be for one of `host_spans`.
    ///
    /// # Errors
    /// The span is over a limit, its figures are incomplete or absent, or it is not in the report;
    /// the error names each cause. If nothing was measured, the error
    /// [is unavailable](Error::is_unavailable).
    pub fn check(&self, budget: &Budget) -> Result<(), Error> {
        const MAX_LISTED: usize = 8;
        let failed =
            |cause| format!("the budget of the span {:?} is not met: {cause}", budget.path);
        if let Some(why) = &self.not_measured {
            return Err(Error::unavailable(failed(format!("GPU work was not measured: {why}"))));
        }
        // A span that should have launched work must not meet its limits by launching none.
        let is_for_host = budget.blocking_calls.or(budget.allocations).is_some()
            && (budget.gpu_time, budget.kernels, budget.bytes_copied) == (None, None, None);
        let host_span = || self.host_span(&budget.path).filter(|_| is_for_host);
        let Some(span) = self.span(&budget.path).or_else(host_span) else {
            let mut paths: Vec<_> = self.spans.iter().map(Span::full_name).collect();
            paths.sort_by_key(|path| !path.ends_with(&budget.path));
            paths.truncate(MAX_LISTED);
            let cause =
                format!("it has no GPU work in the report. Spans that have some: {paths:?}");
            return Err(Error::failed(failed(cause)));
        };
        match &budget.failures(&span.total)[..] {
            [] => Ok(()),
            failures => Err(Error::failed(failed(failures.join("; ")))),
        }
    }
}
