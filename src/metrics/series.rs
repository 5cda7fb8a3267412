//! The metrics' names, units and labels, and their values in one report.

use std::collections::{HashMap, HashSet};

use ::metrics::{Label, Unit};

use crate::base::text;
use crate::record::OperationKind;
use crate::report::model::{OTHER, add};
use crate::report::{Device, Report, Span};

/// Span paths, and apart from them pairs of a field and a value. Later ones share an `(other)`.
/// OpenTelemetry's SDKs keep 2,000 sets of labels for a metric.
pub(super) const MAX_LABEL_SETS: usize = 1000;

/// A longer label is cut. Grafana Mimir refuses those of over 2,048 bytes.
const MAX_LABEL_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

pub(super) struct Metric {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) unit: Unit,
    pub(super) help: &'static str,
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident, $unit:ident, $name:literal, $help:literal;)+) => {
        $(const $constant: &str = $name;)+

        pub(super) const METRICS: &[Metric] =
            &[$(Metric { name: $name, kind: Kind::$kind, unit: Unit::$unit, help: $help }),+];
    };
}

// The facade's counters are whole numbers, so they count nanoseconds and not seconds.
metrics! {
    SPAN_TIME: Counter, Nanoseconds, "gpu.span.time", "GPU time launched in a span, and in none inside it";
    SPAN_KERNELS: Counter, Count, "gpu.span.kernels", "Kernels launched in a span, and in none inside it";
    SPAN_COPIED: Counter, Bytes, "gpu.span.copied", "Bytes copied in a span, and in none inside it";
    OCCURRENCE: Histogram, Seconds, "gpu.span.occurrence", "The GPU time of one occurrence of a span, with the spans inside it";
    GROUP_TIME: Counter, Nanoseconds, "gpu.group.time", "GPU time under a value of a span field";
    GROUP_KERNELS: Counter, Count, "gpu.group.kernels", "Kernels that a value of a span field has a share in";
    GROUP_COPIED: Counter, Bytes, "gpu.group.copied", "Bytes copied under a value of a span field";
    DEVICE_BUSY: Counter, Nanoseconds, "gpu.device.busy", "The time that a GPU ran work of this process";
    MEMORY_USAGE: Gauge, Bytes, "gpu.device.memory.usage", "The memory that this process holds on a GPU";
    MEMORY_PEAK: Gauge, Bytes, "gpu.device.memory.peak", "The most memory that this process has held on a GPU";
    ACTIVE: Gauge, Count, "gpu.collector.active", "1 if GPU work can be collected, and 0 if it cannot";
    UNANSWERED: Gauge, Count, "gpu.collector.unanswered", "Launches with no record so far";
    LOSSES: Counter, Count, "gpu.collector.losses", "Records, span entries and events that were dropped or came too late";
}

/// A metric's name and labels.
pub(super) type Series = (&'static str, Vec<Label>);

/// What one report says, since its start.
#[derive(Default)]
pub(super) struct Values {
    pub(super) counters: HashMap<Series, u64>,
    pub(super) gauges: Vec<(Series, u64)>,
    /// The count of each duration, in nanoseconds.
    pub(super) histograms: HashMap<Series, HashMap<u64, u64>>,
}

/// The labels that are in use. One stays for good, as it does in the recorder.
#[derive(Default)]
pub(super) struct Labels {
    paths: HashSet<Vec<Label>>,
    groups: HashSet<Vec<Label>>,
}

fn label(key: &'static str, value: &str) -> Label {
    Label::new(key, text::cut(value, MAX_LABEL_BYTES).to_owned())
}

/// Returns whether the labels are, or are now, among `known`.
fn admit(known: &mut HashSet<Vec<Label>>, labels: &[Label]) -> bool {
    known.contains(labels) || known.len() < MAX_LABEL_SETS && known.insert(labels.into())
}

impl Values {
    pub(super) fn of(report: &Report, labels: &mut Labels) -> Self {
        let mut values = Self::default();
        values.add_spans(report, labels);
        for group in &report.groups {
            let mut set = [label("field", &group.field), label("value", &group.value)];
            if !admit(&mut labels.groups, &set) {
                set[1] = label("value", OTHER);
            }
            values.count(GROUP_TIME, &set, group.total.gpu_ns);
            values.count(GROUP_KERNELS, &set, group.total.kernels);
            values.count(GROUP_COPIED, &set, group.total.bytes);
        }
        report.devices.iter().for_each(|device| values.add_device(device));

        values.gauges.push(((ACTIVE, Vec::new()), report.not_measured.is_none().into()));
        values.gauges.push(((UNANSWERED, Vec::new()), report.stats.unanswered));
        for (kind, count) in [
            ("lost", report.stats.lost),
            ("bad_times", report.stats.bad_times),
            ("dropped_events", report.stats.dropped_events),
            ("missed_entries", report.missed_entries),
            ("late_operations", report.late_operations),
        ] {
            values.count(LOSSES, &[label("kind", kind)], count);
        }
        values
    }

    /// Each span has only its own work, so that a sum over the label counts nothing twice.
    fn add_spans(&mut self, report: &Report, labels: &mut Labels) {
        let mut inner_bytes = HashMap::<&[String], u64>::new();
        for span in &report.spans {
            let parent = span.path.split_last().map_or(&[][..], |(_, parent)| parent);
            add(inner_bytes.entry(parent).or_default(), span.total.bytes);
        }
        inner_bytes.remove(&[][..]);
        for span in report.rows() {
            let mut set = [label("span", &span.full_name())];
            if admit(&mut labels.paths, &set) {
                self.add_occurrences(span, &set);
            } else {
                set = [label("span", OTHER)];
            }
            let kernels = span.operations.iter().filter(|it| it.kind == OperationKind::Kernel);
            let inner_bytes = inner_bytes.get(&span.path[..]).copied().unwrap_or(0);
            self.count(SPAN_TIME, &set, span.own_gpu_ns);
            self.count(SPAN_KERNELS, &set, kernels.map(|it| it.count).sum());
            self.count(SPAN_COPIED, &set, span.total.bytes.saturating_sub(inner_bytes));
        }
    }

    fn add_occurrences(&mut self, span: &Span, labels: &[Label]) {
        let Some(occurrences) = &span.occurrences else { return };
        let counts = self.histograms.entry((OCCURRENCE, labels.into())).or_default();
        for &(ns, count) in occurrences.histogram.buckets() {
            add(counts.entry(ns).or_default(), count);
        }
    }

    fn add_device(&mut self, device: &Device) {
        let node = || device.node.map_or("unknown".into(), |node| format!("node {node}"));
        let set = [label("device", &device.ordinal.map_or_else(node, |it| it.to_string()))];
        self.count(DEVICE_BUSY, &set, device.busy_ns);
        for (name, bytes) in [(MEMORY_USAGE, device.held_bytes), (MEMORY_PEAK, device.peak_bytes)] {
            self.gauges.extend(bytes.map(|bytes| ((name, set.to_vec()), bytes)));
        }
    }

    fn count(&mut self, name: &'static str, labels: &[Label], count: u64) {
        add(self.counters.entry((name, labels.into())).or_default(), count);
    }
}
