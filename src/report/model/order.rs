//! Puts a report's lists in their documented order, and works out its percentiles.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::operation::Operation;
use super::report::Report;
use super::span::Span;
use super::sums::round_float;

impl Report {
    pub(crate) fn arrange(&mut self) {
        self.all_spans_mut().for_each(arrange_span);
        self.devices.sort_by(|a, b| a.identity().cmp(&b.identity()));
        self.groups.sort_by(|a, b| {
            (&a.field, b.total.gpu_ns, &a.value).cmp(&(&b.field, a.total.gpu_ns, &b.value))
        });
        sort_tree(&mut self.spans, |span| (span.total.gpu_ns, &span.path));
        sort_tree(&mut self.host_spans, |span| {
            (span.stalled_ns.max(span.total.blocked_ns).unwrap_or(0), &span.path)
        });
    }
}

fn arrange_span(span: &mut Span) {
    arrange_operations(&mut span.operations);
    span.captured.iter_mut().for_each(|captured| arrange_operations(&mut captured.operations));
    sort_tree(&mut span.captured, |captured| (captured.total.gpu_ns, &captured.path));
    span.calls.sort_by(|a, b| (b.host_ns, &a.name, a.kind).cmp(&(a.host_ns, &b.name, b.kind)));
    span.occurrences.iter_mut().for_each(|occurrences| occurrences.arrange());
    span.counters.iter_mut().for_each(|counter| round_float(&mut counter.sum));
    span.quantities.values_mut().for_each(round_float);
}

fn arrange_operations(operations: &mut [Operation]) {
    for operation in &mut *operations {
        operation.histogram.sort();
        [operation.p50_ns, operation.p99_ns] = [50, 99]
            .map(|percent| operation.histogram.percentile(percent))
            .map(|ns| ns.max(operation.min_ns).min(operation.max_ns));
        operation.counters.iter_mut().for_each(|counter| round_float(&mut counter.sum));
    }
    operations.sort_by(|a, b| (b.gpu_ns, a.identity()).cmp(&(a.gpu_ns, b.identity())));
}

/// Puts each item before those inside it, and the heavier of two siblings first.
fn sort_tree<T: Default>(list: &mut Vec<T>, weight_and_path: fn(&T) -> (u64, &[String])) {
    let mut items = std::mem::take(list);
    let mut order: Vec<_> = items.iter().map(weight_and_path).zip(0..).collect();
    order.sort_by_key(|&((weight, path), _)| (Reverse(weight), path));
    let places: HashMap<_, usize> = order.iter().map(|&((_, path), place)| (path, place)).collect();
    // Both lists are taken from their ends, so the lightest items go in first.
    let (mut children, mut to_visit) = (vec![Vec::new(); items.len()], Vec::new());
    for &((_, path), place) in order.iter().rev() {
        let parent = path.split_last().and_then(|(_, parent)| places.get(parent));
        parent.map_or(&mut to_visit, |&parent| &mut children[parent]).push(place);
    }
    while let Some(place) = to_visit.pop() {
        list.push(std::mem::take(&mut items[place]));
        to_visit.append(&mut children[place]);
    }
}
