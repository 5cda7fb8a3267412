//! What a layer does as a span gets fields, follows from another, and closes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing::field::Visit;
use tracing::span::Id;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

use super::layer_state::LayerState;
use super::span_total::SpanTotal;
use crate::base::{os, status};
use crate::record::MAX_DEPTH;

/// Keeps the values of the wanted fields among those that `record` visits.
pub(crate) fn record(
    layer: &LayerState,
    id: &Id,
    span: &'static Metadata<'static>,
    exists: impl Fn(&Id) -> bool,
    record: impl FnOnce(&mut dyn Visit),
) {
    let is_timed = layer.is_timed(span);
    if layer.events.is_forked() || !(is_timed || layer.options.fields.is_any_in(span)) {
        return;
    }
    let values = layer.options.fields.read(record);
    let total = layer.totals.of(id, span, exists);
    let mut details = total.details_or_default();
    let now_ns = os::now_ns();
    details.fields.update(values, now_ns);
    if is_timed && details.lifetime.0 == 0 {
        details.lifetime = (now_ns, now_ns);
    }
}

/// Gives the span `request` a share of the work of the span `batch`.
pub(crate) fn follow(layer: &LayerState, batch: &Id, request: &Id) -> Option<()> {
    if layer.options.has_batches.is_none() {
        status::note(
            "a span that follows from others does not share its GPU time among them, as this \
             program aborts on a panic: see activity::Builder::with_batches",
        );
    }
    if layer.options.has_batches != Some(true) || layer.events.is_forked() {
        return None;
    }
    let dispatch =
        layer.events.dispatch().filter(|_| !layer.selection.is_finished.load(Relaxed))?;
    let registry = dispatch.downcast_ref::<Registry>()?;
    let exists = |id: &Id| registry.span_data(id).is_some();
    let lineage: Vec<_> = registry.span(request)?.scope().take(MAX_DEPTH).collect();
    // It has the time of a span inside it already, and would wait for itself to close.
    if lineage.iter().any(|span| span.id() == *batch) {
        return None;
    }
    let batch = registry.span(batch).map(|span| layer.totals.of(batch, span.metadata(), exists))?;
    let hold = layer.events.reserve_hold().then(|| {
        // An id may be of a span that is closing on another thread, and cloning that panics.
        let id = crate::sys::contain(|| registry.clone_span(request));
        id.is_none().then(|| layer.events.return_hold());
        Some((dispatch.clone(), id?))
    });
    let hold = hold.map_or(Some(None), |hold| hold.map(Some))?;
    let (mut totals, mut path) = (Vec::<Arc<SpanTotal>>::new(), None);
    for span in lineage.iter().rev().filter(|span| layer.hears(span.metadata())) {
        let total = layer.totals.of(&span.id(), span.metadata(), exists);
        let inner = Arc::clone(&layer.paths.lock().child(path.as_ref(), span.name()).path);
        total.details_or_default().request_path = Some(Arc::clone(&inner));
        path = Some(inner);
        totals.insert(0, total);
    }
    layer.batches.add(&layer.events, &batch, totals, hold);
    Some(())
}

/// Sends the total of a span that closes, and passes it on as an occurrence.
pub(crate) fn close(layer: &LayerState, id: &Id) {
    let Some(total) = layer.totals.take(id).filter(|_| !layer.events.is_forked()) else { return };
    total.is_closed.store(true, Relaxed);
    let mut event = total.event();
    if let Some(slow) = &layer.options.slow_spans {
        let (ops, dropped) = slow.take(&total, event.as_ref().map_or(0, |it| it.sums.gpu_ns));
        layer.events.dropped().fetch_add(dropped, Relaxed);
        event = event.map(|event| crate::activity::events::TotalEvent { ops, ..event });
    }
    if total.is_unheld.load(Relaxed) {
        let ops = event.map_or(0, |event| event.ops.len() as u64);
        layer
            .events
            .dropped()
            .fetch_add(u64::from(total.has_launched.load(Relaxed)) + ops, Relaxed);
    } else if let Some(event) = event {
        layer.events.send_total(id.clone(), event);
    }
    layer.batches.close(&layer.events, &total);
    if let Some(occurrence) = total.take_occurrence().filter(|_| !layer.has_ended.load(Relaxed)) {
        layer.ended.add_occurrence(occurrence);
    }
}
