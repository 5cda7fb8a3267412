//! Adds up the rows of a list that stand for the same thing, such as one kernel in two processes.

use std::cmp::{Ordering, Reverse};

use super::model::{
    Call, Captured, Counter, Device, Holding, Occurrences, Operation, ProcessTime, Resources, Span,
    add, add_float, add_known,
};

/// A row that can be added to another with the same key.
pub(super) trait Part: Sized {
    fn compare_keys(&self, other: &Self) -> Ordering;

    /// Its lists may have a key twice afterwards.
    fn add(&mut self, other: Self);

    /// Leaves each key once in its lists.
    fn combine_lists(&mut self) {}
}

/// Adds rows to a list. It combines them only when the list has doubled, which keeps a long series
/// of these calls linear. Call [`combine`] after the last.
pub(super) fn append<T: Part>(list: &mut Vec<T>, more: Vec<T>) {
    if list.len() + more.len() > list.capacity() {
        add_equal_keys(list);
        list.reserve(list.len() + more.len());
    }
    list.extend(more);
}

/// Leaves one row for each key, in the keys' order.
pub(super) fn combine<T: Part>(list: &mut Vec<T>) {
    add_equal_keys(list);
    list.iter_mut().for_each(T::combine_lists);
}

fn add_equal_keys<T: Part>(list: &mut Vec<T>) {
    list.sort_by(T::compare_keys);
    let mut sums: Vec<T> = Vec::with_capacity(list.len());
    for row in list.drain(..) {
        match sums.last_mut() {
            Some(sum) if sum.compare_keys(&row).is_eq() => sum.add(row),
            _ => sums.push(row),
        }
    }
    *list = sums;
}

/// Adds `more` to `sum` by `add`, or takes it if there is no sum yet.
fn add_optional<T>(sum: &mut Option<T>, more: Option<T>, add: fn(&mut T, T)) {
    match (sum.as_mut(), more) {
        (Some(sum), Some(more)) => add(sum, more),
        (None, more) => *sum = more,
        (_, None) => {}
    }
}

/// `None` unless both are known.
fn sum_of_both(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    Some(a?.saturating_add(b?))
}

impl Span {
    /// Adds a row that has no GPU work. Its entries and occurrences launched nothing, and so do not
    /// count beside those that did.
    pub(super) fn add_host_figures(&mut self, host: Self) {
        let mut quantities = std::mem::take(&mut self.quantities);
        for (name, sum) in &mut quantities {
            add_float(sum, host.quantities.get(name).copied().unwrap_or(0.0));
        }
        self.add(Self { entries: 0, cpu_ns: 0, occurrences: None, ..host });
        self.quantities = quantities;
    }
}

impl Part for Span {
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }

    fn add(&mut self, other: Self) {
        add(&mut self.entries, other.entries);
        add(&mut self.cpu_ns, other.cpu_ns);
        add(&mut self.own_gpu_ns, other.own_gpu_ns);
        self.total.add(&other.total);
        // A tie goes to the earlier process.
        let candidates = [self.slowest, other.slowest].into_iter().flatten();
        self.slowest = candidates.min_by_key(|it| (Reverse(it.gpu_ns), it.process));
        add_known(&mut self.stalled_ns, other.stalled_ns);
        add(&mut self.stalls, other.stalls);
        add(&mut self.long_stalls, other.long_stalls);
        add(&mut self.long_stalled_ns, other.long_stalled_ns);
        self.cover(other.first_ns, other.last_ns);
        add_optional(&mut self.holding, other.holding, add_holding);
        add_optional(&mut self.occurrences, other.occurrences, add_occurrences);
        // With a part of a quantity missing, the GPU time per unit would be wrong.
        self.quantities.retain(|name, sum| {
            other.quantities.get(name).map(|&more| add_float(sum, more)).is_some()
        });
        append(&mut self.operations, other.operations);
        append(&mut self.calls, other.calls);
        append(&mut self.captured, other.captured);
        append(&mut self.counters, other.counters);
        self.gpu_ns_by_process.extend(other.gpu_ns_by_process);
        if self.gpu_ns_by_process.len() > 2 * ProcessTime::MAX {
            bound_process_times(&mut self.gpu_ns_by_process);
        }
    }

    fn combine_lists(&mut self) {
        combine(&mut self.operations);
        combine(&mut self.calls);
        combine(&mut self.captured);
        combine(&mut self.counters);
        bound_process_times(&mut self.gpu_ns_by_process);
    }
}

/// Keeps the processes that may hold the others up, and the first of the rest to compare them with.
fn bound_process_times(times: &mut Vec<ProcessTime>) {
    const EACH: usize = ProcessTime::MAX / 8;
    if times.len() > ProcessTime::MAX {
        let per_occurrence =
            |it: &ProcessTime, ns: u64| (Reverse(ns / it.occurrences.max(1)), it.process);
        times.sort_by_key(|it| per_occurrence(it, it.gpu_ns.saturating_sub(it.communication_ns)));
        times[EACH..].sort_by_key(|it| per_occurrence(it, it.stalled_ns));
        times[2 * EACH..].sort_by_key(|it| it.process);
        times.truncate(ProcessTime::MAX);
    }
    times.sort_by_key(|it| it.process);
}

fn add_holding(sum: &mut Holding, more: Holding) {
    add(&mut sum.bytes, more.bytes);
    add(&mut sum.occurrences, more.occurrences);
    add(&mut sum.allocating_occurrences, more.allocating_occurrences);
    sum.first_ns = sum.first_ns.min(more.first_ns);
    sum.last_ns = sum.last_ns.max(more.last_ns);
}

fn add_occurrences(sum: &mut Occurrences, more: Occurrences) {
    add(&mut sum.count, more.count);
    add(&mut sum.gpu_ns, more.gpu_ns);
    add(&mut sum.extent_ns, more.extent_ns);
    sum.max_ns = sum.max_ns.max(more.max_ns);
    sum.cpu_max_ns = sum.cpu_max_ns.max(more.cpu_max_ns);
    sum.histogram.merge(&more.histogram);
    sum.cpu_histogram.merge(&more.cpu_histogram);

    // The final choice needs the medians, and is among the slowest by each of the two times.
    const EACH: usize = Occurrences::SLOWEST;
    sum.slowest.extend(more.slowest);
    if sum.slowest.len() > 2 * EACH {
        sum.slowest.sort_by_key(|it| (Reverse((it.gpu_ns, it.cpu_ns)), it.process, it.index));
        sum.slowest[EACH..].sort_by_key(|it| Reverse(it.cpu_ns));
        sum.slowest.truncate(2 * EACH);
    }
}

impl Part for Captured {
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }

    fn add(&mut self, other: Self) {
        self.total.add(&other.total);
        append(&mut self.operations, other.operations);
    }

    fn combine_lists(&mut self) {
        combine(&mut self.operations);
    }
}

impl Part for Operation {
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }

    fn add(&mut self, other: Self) {
        // One that has only counters has no shortest duration.
        let timed = [&*self, &other].into_iter().filter(|operation| operation.count > 0);
        self.min_ns = timed.map(|operation| operation.min_ns).min().unwrap_or(0);
        add(&mut self.count, other.count);
        add(&mut self.estimates, other.estimates);
        add(&mut self.gpu_ns, other.gpu_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.histogram.merge(&other.histogram);
        add_optional(&mut self.resources, other.resources, |most, other| {
            *most = Resources {
                vgprs: most.vgprs.max(other.vgprs),
                accum_vgprs: most.accum_vgprs.max(other.accum_vgprs),
                sgprs: most.sgprs.max(other.sgprs),
                lds_bytes: most.lds_bytes.max(other.lds_bytes),
                scratch_bytes: most.scratch_bytes.max(other.scratch_bytes),
            };
        });
        append(&mut self.counters, other.counters);
    }

    fn combine_lists(&mut self) {
        combine(&mut self.counters);
    }
}

impl Part for Counter {
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.name.cmp(&other.name)
    }

    fn add(&mut self, other: Self) {
        add_float(&mut self.sum, other.sum);
        add(&mut self.dispatches, other.dispatches);
    }
}

impl Part for Call {
    fn compare_keys(&self, other: &Self) -> Ordering {
        (&self.name, self.kind).cmp(&(&other.name, other.kind))
    }

    fn add(&mut self, other: Self) {
        add(&mut self.count, other.count);
        add(&mut self.host_ns, other.host_ns);
        self.bytes = sum_of_both(self.bytes, other.bytes);
        add(&mut self.pageable, other.pageable);
        add(&mut self.pageable_ns, other.pageable_ns);
        let depths = self.idle_after_by_depth.len().max(other.idle_after_by_depth.len());
        self.idle_after_by_depth.resize(depths, (0, 0));
        for (sum, (count, ns)) in self.idle_after_by_depth.iter_mut().zip(other.idle_after_by_depth)
        {
            add(&mut sum.0, count);
            add(&mut sum.1, ns);
        }
    }
}

impl Part for Device {
    fn compare_keys(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }

    fn add(&mut self, other: Self) {
        self.ordinal = self.ordinal.filter(|_| self.ordinal == other.ordinal);
        add(&mut self.processes, other.processes);
        add(&mut self.operations, other.operations);
        add(&mut self.gpu_ns, other.gpu_ns);
        add(&mut self.busy_ns, other.busy_ns);
        add(&mut self.idle_ns, other.idle_ns);
        add(&mut self.uncollected_ns, other.uncollected_ns);
        self.peak_bytes = sum_of_both(self.peak_bytes, other.peak_bytes);
        self.held_bytes = sum_of_both(self.held_bytes, other.held_bytes);
    }
}
