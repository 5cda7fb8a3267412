//! Gives the recorder what each report has beyond the earlier ones.

use std::collections::HashSet;

use ::metrics::{Key, Level, Metadata, Recorder};

use super::series::{Kind, Labels, METRICS, Metric, Series, Values};
use crate::report::Report;

const METADATA: Metadata<'static> = Metadata::new("tracing_roctx::gpu", Level::INFO, None);

#[derive(Default)]
pub(crate) struct Publisher {
    labels: Labels,
    /// The start of the reports that `sent` is from. A reset gives them a new one.
    started_unix_ns: Option<u64>,
    sent: Values,
    /// The gauges that have had a value.
    gauges: HashSet<Series>,
}

impl Publisher {
    /// Calls this thread's recorder, which is the program's code.
    pub(crate) fn publish(&mut self, report: &Report) {
        let started_unix_ns = report.processes.first().map(|process| process.started_unix_ns);
        if std::mem::replace(&mut self.started_unix_ns, started_unix_ns) != started_unix_ns {
            self.sent = Values::default();
        }
        let values = Values::of(report, &mut self.labels);
        ::metrics::with_recorder(|recorder| {
            // Each time, as the recorder may be newer than the last report.
            METRICS.iter().for_each(|metric| describe(recorder, metric));
            self.send(recorder, values);
        });
    }

    fn send(&mut self, recorder: &dyn Recorder, values: Values) {
        let key = |(name, labels): &Series| Key::from_parts(*name, labels.clone());
        for (series, count) in values.counters {
            let counter = recorder.register_counter(&key(&series), &METADATA);
            counter.increment(advance(self.sent.counters.entry(series).or_default(), count));
        }
        for (series, counts) in values.histograms {
            let histogram = recorder.register_histogram(&key(&series), &METADATA);
            let sent = self.sent.histograms.entry(series).or_default();
            for (ns, count) in counts {
                let new = advance(sent.entry(ns).or_default(), count);
                if new > 0 {
                    histogram.record_many(ns as f64 / 1e9, new.try_into().unwrap_or(usize::MAX));
                }
            }
        }
        let known: HashSet<_> = values.gauges.iter().map(|(series, _)| series.clone()).collect();
        // A gauge cannot be taken back, and its last value must not pass for the present one.
        let unknown = self.gauges.difference(&known).map(|series| (series, f64::NAN));
        for (series, value) in values.gauges.iter().map(|it| (&it.0, it.1 as f64)).chain(unknown) {
            recorder.register_gauge(&key(series), &METADATA).set(value);
        }
        self.gauges.extend(known);
    }
}

/// Raises `sent` to `count`, and returns by how much.
fn advance(sent: &mut u64, count: u64) -> u64 {
    let more = count.saturating_sub(*sent);
    *sent += more;
    more
}

fn describe(recorder: &dyn Recorder, &Metric { name, kind, unit, help }: &Metric) {
    let (name, unit, help) = (name.into(), Some(unit), help.into());
    match kind {
        Kind::Counter => recorder.describe_counter(name, unit, help),
        Kind::Gauge => recorder.describe_gauge(name, unit, help),
        Kind::Histogram => recorder.describe_histogram(name, unit, help),
    }
}
