//! The options of an `ActivityLayer`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::collector::Collector;
use super::hub::{self, Hub};
use super::record::Kinds;
use super::report::Output;
use super::selection::Selection;
use super::{ActivityLayer, Guard, Handle};
use crate::base::{env, status};
use crate::capture::plan::{self, Plan};
use crate::capture::{Capture, followers};

/// The options of an [`ActivityLayer`].
///
/// ```
/// use tracing_roctx::ActivityLayer;
/// use tracing_roctx::capture::Window;
///
/// let (layer, guard) = ActivityLayer::builder()
///     .with_copies(false)
///     .with_capture(Window::new("request").every(100))
///     .build();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    kinds: Kinds,
    capture: Capture,
    hold_limit: Duration,
    reports: Vec<PathBuf>,
}

impl Builder {
    pub(super) fn new() -> Self {
        Self {
            kinds: Kinds::ALL,
            capture: Capture::All,
            hold_limit: Duration::from_secs(10),
            reports: Vec::new(),
        }
    }

    /// Collects kernels. On by default.
    pub fn with_kernels(mut self, collected: bool) -> Self {
        self.kinds.kernels = collected;
        self
    }

    /// Collects copies and fills. On by default.
    pub fn with_copies(mut self, collected: bool) -> Self {
        self.kinds.copies = collected;
        self
    }

    /// Collects only in regions or in a window, with no need for a profiler.
    /// `TRACING_ROCTX_CAPTURE` overrides it.
    ///
    /// A window takes all work launched inside its chosen occurrences and none inside the others,
    /// even where they overlap. Work outside all of them counts while a chosen one is entered.
    pub fn with_capture(self, capture: impl Into<Capture>) -> Self {
        Self { capture: capture.into(), ..self }
    }

    /// How long a launch with no record keeps its spans open: 10 s by default. After that their
    /// totals count it as unanswered, and a record that still comes has its path but no parent.
    pub fn with_hold_limit(self, hold_limit: Duration) -> Self {
        Self { hold_limit, ..self }
    }

    /// Writes the [report](super::report) to `path` every few seconds and at the end. Call it again
    /// for more files. `TRACING_ROCTX_REPORT` replaces them all.
    pub fn with_report(mut self, path: impl Into<PathBuf>) -> Self {
        self.reports.push(path.into());
        self
    }

    /// Attaches to AMD's tracer. It cannot fail; [`status`](crate::status()) tells what it found.
    ///
    /// Call it first thing in `main`: rocprofiler-sdk must start before HIP does, and it sets
    /// environment variables.
    pub fn build(self) -> (ActivityLayer, Guard) {
        if env::is_off() {
            return Self::pair(None);
        }
        let built = self.build_on(hub::start());
        crate::roctx::session::log_status_if_asked();
        built
    }

    pub(super) fn build_on(self, hub: Option<&Hub>) -> (ActivityLayer, Guard) {
        let reports = env::path("TRACING_ROCTX_REPORT").map_or(self.reports, |list| {
            std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
        });
        let Some(hub) = hub else {
            if let Some(why) = status::snapshot().gpu_detail.filter(|_| !reports.is_empty()) {
                let why = why.trim_start_matches("none: ");
                status::warn(format!("no GPU report will be written: {why}"));
            }
            return Self::pair(None);
        };
        let selection = Selection::new(self.kinds, plan::resolve(self.capture).and_then(Plan::new));
        let outputs = reports.iter().map(|path| Output::new(path)).collect();
        let collector = Arc::new(Collector::new(selection, self.hold_limit, outputs));
        if let Err(error) = collector.start_threads() {
            hub::warn_no_thread(&error);
            collector.delivery.close();
            return Self::pair(None);
        }
        hub.add(&collector);
        followers::add(&collector);
        Self::pair(Some(collector))
    }

    fn pair(collector: Option<Arc<Collector>>) -> (ActivityLayer, Guard) {
        (ActivityLayer::on(collector.clone()), Guard(Handle(collector)))
    }
}
