//! Keeps back the events of a span's operations, and lets them out only if it turns out slow.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tracing::Metadata;

use super::span_total::SpanTotal;
use crate::activity::events::OpEvent;

/// Events that wait for their spans to close. More are dropped, and counted if their span is slow.
const MAX_DEFERRED: usize = 1 << 17;

pub(crate) struct SlowSpans {
    name: String,
    threshold_ns: u64,
    deferred: AtomicUsize,
}

impl SlowSpans {
    pub(crate) fn new(name: String, threshold: Duration) -> Self {
        let threshold_ns = threshold.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { name, threshold_ns, deferred: AtomicUsize::new(0) }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn matches(&self, span: &Metadata<'_>) -> bool {
        span.name() == self.name
    }

    pub(crate) fn defer(&self, span: &SpanTotal, event: OpEvent) {
        let mut details = span.details_or_default();
        if span.is_closed.load(Relaxed) {
            return;
        }
        let one_more = |count: usize| (count < MAX_DEFERRED).then_some(count + 1);
        match self.deferred.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => details.deferred.push(event),
            Err(_) => details.not_deferred += 1,
        }
    }

    /// The events of a span that has closed, and how many were dropped. A quick span has neither.
    pub(crate) fn take(&self, span: &SpanTotal, gpu_ns: u64) -> (Vec<OpEvent>, u64) {
        let last_end_ns = span.last_end_ns();
        let Some(mut details) = span.details() else { return Default::default() };
        let events = std::mem::take(&mut details.deferred);
        self.deferred.fetch_sub(events.len(), Relaxed);
        let (made_ns, left_ns) = details.lifetime;
        let length_ns =
            if made_ns == 0 { 0 } else { left_ns.max(last_end_ns).saturating_sub(made_ns) };
        let is_slow = gpu_ns.max(length_ns) > self.threshold_ns;
        if is_slow { (events, details.not_deferred) } else { Default::default() }
    }
}
