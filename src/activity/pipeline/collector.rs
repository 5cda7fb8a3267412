//! What the pipeline keeps for one `ActivityLayer`: its totals, and where its reports go.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::notes;
use super::totals::RunningTotals;
use crate::activity::attribution::LayerState;
use crate::activity::process;
use crate::base::sync::lock;
use crate::base::{os, status};
use crate::export::{Output, Timeline};
use crate::report::{Process, Report, Stats};

pub(crate) struct Collector {
    pub(crate) layer: Arc<LayerState>,
    pub(super) totals: Mutex<RunningTotals>,
    /// No host call had been made when the layer was built.
    pub(super) has_seen_all_calls: AtomicBool,
    /// Emptied by the last write.
    outputs: Mutex<Vec<Output>>,
    #[cfg(feature = "metrics")]
    pub(super) metrics: std::sync::OnceLock<crate::metrics::MetricsThread>,
}

impl Collector {
    pub(crate) fn new(
        layer: LayerState,
        process: Process,
        outputs: Vec<Output>,
        timelines: Vec<Timeline>,
    ) -> Arc<Self> {
        let totals = Mutex::new(RunningTotals::new(process, os::now_ns(), timelines));
        Arc::new(Self {
            layer: Arc::new(layer),
            totals,
            has_seen_all_calls: AtomicBool::new(false),
            outputs: Mutex::new(outputs),
            #[cfg(feature = "metrics")]
            metrics: std::sync::OnceLock::new(),
        })
    }

    pub(crate) fn stats(&self) -> Stats {
        self.with_dropped_events(lock(&self.totals).stats)
    }

    pub(super) fn with_dropped_events(&self, stats: Stats) -> Stats {
        Stats { dropped_events: self.layer.events.dropped().load(Relaxed), ..stats }
    }

    /// Adds the occurrences that have ended since the last round of joining.
    pub(crate) fn add_ended(&self) {
        let mut totals = lock(&self.totals);
        if !self.layer.has_ended.load(Relaxed) {
            totals.add_ended(self.layer.ended.take());
        }
    }

    /// Waits until the metrics, if there are any, have the totals as they stand.
    #[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
    pub(crate) fn publish_metrics(&self, limit: Duration) {
        #[cfg(feature = "metrics")]
        self.metrics.get().into_iter().for_each(|thread| thread.publish(limit));
    }

    pub(crate) fn reset(&self) {
        let process = process::current();
        lock(&self.totals).reset(process, os::now_ns());
        self.layer.events.dropped().store(0, Relaxed);
    }

    /// Whether a file is to be kept up to date during the run.
    pub(super) fn has_file_to_rewrite(&self) -> bool {
        lock(&self.outputs).iter().any(Output::is_rewritten)
    }

    pub(super) fn write_reports(&self, report: impl FnOnce() -> Report, is_last: bool) {
        let mut outputs = lock(&self.outputs);
        if !outputs.is_empty() {
            let report = report();
            outputs.iter().for_each(|output| output.write(&report, is_last));
        }
        if is_last {
            outputs.clear();
        }
    }

    pub(super) fn publish_advice(&self) {
        let advice = notes::advice(&lock(&self.totals));
        status::update(|status| status.gpu_advice = advice);
    }
}
