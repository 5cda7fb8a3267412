//! The options of an `ActivityLayer`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::attribution::fields::WantedFields;
use super::attribution::{LayerOptions, LayerState, Selection, SlowSpans};
use super::events::EventQueue;
use super::handle::{Guard, Handle};
use super::layer::ActivityLayer;
use super::pipeline::{Collector, Pipeline, threads};
use super::process;
use crate::base::{Error, env, status};
use crate::capture::Capture;
use crate::capture::plan;
use crate::export::Output;
use crate::record::Kinds;
use crate::roctx::session::log_status_if_asked;

impl ActivityLayer {
    /// The layer with its default options, and the guard that keeps it collecting.
    /// See [`Builder::build`].
    pub fn new() -> (Self, Guard) {
        Self::builder().build()
    }

    /// Starts choosing options.
    pub fn builder() -> Builder {
        Builder {
            kinds: Kinds::ALL,
            max_level: LevelFilter::TRACE,
            has_op_events: true,
            capture: Capture::All,
            hold_limit: Duration::from_secs(10),
            reports: Vec::new(),
            has_host_calls: true,
            has_batches: cfg!(panic = "unwind").then_some(true),
            fields: WantedFields::default(),
            slow_spans: None,
            #[cfg(feature = "metrics")]
            has_metrics: false,
        }
    }
}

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
    max_level: LevelFilter,
    has_op_events: bool,
    capture: Capture,
    hold_limit: Duration,
    reports: Vec<PathBuf>,
    has_host_calls: bool,
    has_batches: Option<bool>,
    fields: WantedFields,
    slow_spans: Option<(String, Duration)>,
    #[cfg(feature = "metrics")]
    has_metrics: bool,
}

impl Builder {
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

    /// Leaves spans that are more verbose than `level` out of paths, and does not enable them. Their
    /// work counts in the span around them. By default all spans count, as candle's are at TRACE.
    pub fn with_max_level(self, level: impl Into<LevelFilter>) -> Self {
        Self { max_level: level.into(), ..self }
    }

    /// Sends an event for each kernel, copy, fill and host call, if a layer listens. On by default.
    /// Totals and the report do not depend on it.
    pub fn with_op_events(self, sent: bool) -> Self {
        Self { has_op_events: sent, ..self }
    }

    /// Sends operations' events only for the slow spans named `span`: those whose GPU time, or whose
    /// time from being made until they were last left or their work ended, is over `threshold`.
    ///
    /// The events come as that span closes, with it as their parent. Host calls get no events.
    pub fn with_slow_op_events(self, span: impl Into<String>, threshold: Duration) -> Self {
        Self { slow_spans: Some((span.into(), threshold)), ..self }
    }

    /// Collects the calls that wait for the GPU, and those that allocate or free its memory. On by
    /// default. `TRACING_ROCTX_HOST_CALLS` overrides it.
    pub fn with_host_calls(self, collected: bool) -> Self {
        Self { has_host_calls: collected, ..self }
    }

    /// Keeps these span fields, to name an occurrence among the slowest and in the timeline.
    /// `TRACING_ROCTX_REPORT_FIELDS` overrides it.
    pub fn with_fields(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.fields.shown = field_names(names);
        self
    }

    /// Sums GPU time by the values of these span fields, into [`Report::groups`](super::Report::groups).
    /// `TRACING_ROCTX_GROUP_BY` overrides it.
    ///
    /// Work counts under the value of the innermost span that has one, as of the launch. A span's
    /// first value also takes the work that was launched before it was recorded.
    pub fn with_group_by(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.fields.groups = field_names(names);
        self
    }

    /// Sums these numeric span fields, such as `tokens`, over each path's occurrences. The last value
    /// that a span recorded counts. `TRACING_ROCTX_QUANTITIES` overrides it.
    pub fn with_quantities(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.fields.quantities = field_names(names);
        self
    }

    /// Shares the GPU time of a *batch*, a span that `follows_from` others, among those *requests*.
    /// They stay open until the batch's work is in, and their totals get `gpu.shared_ns`.
    ///
    /// It is on by default, except with `panic = "abort"`: `tracing` panics if a span is kept open
    /// just as it closes. That cannot happen if `follows_from` is given a `&Span`, and not a bare `Id`.
    pub fn with_batches(self, shared: bool) -> Self {
        Self { has_batches: Some(shared), ..self }
    }

    /// Shares a batch's time in proportion to this numeric field of its requests, and not equally.
    /// A request's value is taken as the batch follows from it.
    pub fn with_batch_weight(mut self, name: impl AsRef<str>) -> Self {
        self.fields.weight = field_names([name]).pop();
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

    /// Publishes GPU time, kernels and bytes by span path and by group, and more, to the global
    /// recorder of the `metrics` crate. Off by default. `docs/servers.md` lists the metrics.
    ///
    /// A thread of the layer's does so once a second, in each [`flush`](Handle::flush), and at the end.
    /// Install the recorder first.
    #[cfg(feature = "metrics")]
    pub fn with_metrics(self, published: bool) -> Self {
        Self { has_metrics: published, ..self }
    }

    /// Attaches to AMD's tracer. It cannot fail; [`status`](crate::status()) tells what it found.
    ///
    /// Call it first thing in `main`: rocprofiler-sdk must start before HIP does, and it sets
    /// environment variables.
    pub fn build(self) -> (ActivityLayer, Guard) {
        if env::is_off() {
            return pair(Err(Error::unavailable(env::why_off())));
        }
        let built = self.build_on(threads::start());
        log_status_if_asked();
        built
    }

    pub(super) fn build_on(
        mut self,
        pipeline: Result<&'static Pipeline, Error>,
    ) -> (ActivityLayer, Guard) {
        if let Some(list) = env::path("TRACING_ROCTX_REPORT") {
            self.reports =
                std::env::split_paths(&list).filter(|it| !it.as_os_str().is_empty()).collect();
        }
        self.has_host_calls =
            env::switch("TRACING_ROCTX_HOST_CALLS").unwrap_or(self.has_host_calls);
        for (variable, names) in [
            ("TRACING_ROCTX_REPORT_FIELDS", &mut self.fields.shown),
            ("TRACING_ROCTX_GROUP_BY", &mut self.fields.groups),
            ("TRACING_ROCTX_QUANTITIES", &mut self.fields.quantities),
        ] {
            if let Some(list) = env::text(variable) {
                *names = field_names(list.split([',', ';', ' ', '\t', '\n', '"', '\'']));
            }
        }
        if let Some(why) = pipeline.as_ref().err().filter(|_| !self.reports.is_empty()) {
            status::warn(format!("the GPU report has no figures: {why}"));
            // Nothing will change, and a file of an earlier run must not pass for this one's.
            let (process, report) = (process::current(), Handle(Err(why.clone())).report());
            for output in self.reports.iter().map(|path| Output::new(path, &process)) {
                drop(output.timeline(&process));
                output.write(&report, true);
            }
        }
        #[cfg(feature = "metrics")]
        if let Some(why) = pipeline.as_ref().err().filter(|_| self.has_metrics) {
            // No thread will follow, and a dashboard must not take that for an idle GPU.
            crate::metrics::Publisher::default().publish(&Handle(Err(why.clone())).report());
        }
        pair(pipeline.and_then(|pipeline| self.start_collector(pipeline)))
    }

    fn start_collector(self, pipeline: &'static Pipeline) -> Result<Arc<Collector>, Error> {
        let events = EventQueue::start(self.has_op_events).map_err(threads::no_thread)?;
        let selection = Selection::new(self.kinds, self.max_level, plan::resolve(self.capture));
        let process = process::current();
        let outputs: Vec<_> = self.reports.iter().map(|path| Output::new(path, &process)).collect();
        let timelines: Vec<_> = outputs.iter().filter_map(|it| it.timeline(&process)).collect();
        let options = LayerOptions {
            hold_limit_ns: self.hold_limit.as_nanos().try_into().unwrap_or(u64::MAX),
            has_timeline: !timelines.is_empty(),
            has_host_calls: self.has_host_calls,
            has_batches: self.has_batches,
            fields: self.fields,
            slow_spans: self.slow_spans.map(|(name, threshold)| SlowSpans::new(name, threshold)),
        };
        let layer = LayerState::new(
            selection,
            options,
            events,
            ActivityLayer::is_in,
            Pipeline::wake_joiner,
        );
        let collector = Collector::new(layer, process, outputs, timelines);
        threads::add(pipeline, &collector)?;
        #[cfg(feature = "metrics")]
        if self.has_metrics {
            super::pipeline::metrics::start(pipeline, &collector);
        }
        Ok(collector)
    }
}

/// Without blanks and repeats. Like the fields that they stand for, they match in any letter case.
fn field_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Arc<str>> {
    let mut kept: Vec<Arc<str>> = Vec::new();
    for name in names {
        let name = name.as_ref().trim();
        if !name.is_empty() && !kept.iter().any(|other| other.eq_ignore_ascii_case(name)) {
            kept.push(name.into());
        }
    }
    kept
}

fn pair(collector: Result<Arc<Collector>, Error>) -> (ActivityLayer, Guard) {
    let state = collector.as_ref().ok().map(|collector| Arc::clone(&collector.layer));
    (ActivityLayer::on(state), Guard(Handle(collector)))
}
