//! Waits for GPU work and for its events, and ends a layer's collection.

use std::cell::LazyCell;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::collector::Collector;
use super::pending::Flush;
use super::shared::Pipeline;
use super::snapshot;
use crate::activity::source::Urgency;
use crate::base::os;
use crate::base::sync::lock;

/// How long a wait may go on with nothing arriving.
const QUIET_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) enum Timeout {
    At(Instant),
    /// After this long in which nothing arrived.
    Quiet(Duration),
}

impl Timeout {
    pub(crate) const USUAL: Self = Self::Quiet(QUIET_LIMIT);

    pub(crate) fn after(limit: Duration) -> Self {
        Instant::now().checked_add(limit).map_or(Self::Quiet(limit), Self::At)
    }

    /// How long a wait that begins now may take.
    pub(crate) fn left(self) -> Duration {
        match self {
            Self::At(deadline) => deadline.saturating_duration_since(Instant::now()),
            Self::Quiet(limit) => limit,
        }
    }

    /// Waits until `left` gives 0. That is told how long it has been since its result last fell.
    fn wait(self, mut left: impl FnMut(Duration) -> u64) {
        let (mut least, mut fell) = (u64::MAX, Instant::now());
        let mut nap = Duration::from_micros(50);
        loop {
            let left = left(fell.elapsed());
            if left < least {
                (least, fell) = (left, Instant::now());
            }
            let is_over = match self {
                Self::At(deadline) => Instant::now() >= deadline,
                Self::Quiet(limit) => fell.elapsed() >= limit,
            };
            if left == 0 || is_over {
                return;
            }
            std::thread::sleep(nap);
            nap = (nap * 2).min(Duration::from_millis(2));
        }
    }
}

/// Waits for the work that the layer's threads have launched so far. AMD's own flush misses what is
/// on its way, so this asks again and again. Without an `urgency`, HIP itself is not called.
pub(crate) fn work(
    pipeline: &Pipeline,
    collector: &Collector,
    timeout: Timeout,
    urgency: Option<Urgency>,
) {
    let flush = Some(Flush { layer: &collector.layer, until_ns: os::now_ns(), is_last: false });
    // Also with nothing to wait for, since this is when a source checks that it still works.
    urgency.into_iter().for_each(|urgency| pipeline.sources.query_streams(urgency));
    timeout.wait(|quiet| {
        pipeline.sources.flush();
        let mut left = pipeline.round(flush).awaited;
        // A launch that is past the hold limit may be lost, so it never gets the whole of a long timeout.
        if quiet < QUIET_LIMIT {
            left += lock(&pipeline.joiner).pending.unanswered_released(flush).count() as u64;
        }
        if let Some(urgency) = urgency.filter(|_| left > 0) {
            pipeline.sources.query_streams(urgency);
        }
        left
    });
    collector.publish_advice();
}

/// Waits until the events that are queued now have reached the subscriber.
pub(crate) fn events(collector: &Collector, timeout: Timeout) {
    let backlog = collector.layer.events.watch_backlog();
    timeout.wait(|_| backlog());
}

/// Ends collection, after a last wait for the work in flight, and writes the reports.
pub(crate) fn finish(
    pipeline: &Pipeline,
    collector: &Collector,
    timeout: Timeout,
    urgency: Option<Urgency>,
) {
    let layer = &collector.layer;
    if layer.selection.is_finished.swap(true, Ordering::SeqCst) {
        return;
    }
    work(pipeline, collector, timeout, urgency);
    pipeline.round(Some(Flush { layer, until_ns: u64::MAX, is_last: true }));
    pipeline.remove(collector);
    snapshot::end(pipeline, collector);
    pipeline.update_pauses(collector);
    layer.batches.release_unused(&layer.events, u64::MAX);
    layer.events.await_releases();
    events(collector, Timeout::USUAL);
    collector.add_ended();
    layer.has_ended.store(true, Ordering::SeqCst);
    let report = LazyCell::new(|| snapshot::report(pipeline, collector));
    if layer.events.wants_findings() && !report.findings.is_empty() {
        layer.events.send_findings(&report.findings);
        if !layer.events.is_stalled() {
            events(collector, Timeout::USUAL);
        }
    }
    collector.write_reports(|| report.clone(), true);
    collector.publish_metrics(QUIET_LIMIT);
}
