//! A layer that keeps the crate's GPU events, and notes which spans closed.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

#[derive(Clone, Debug)]
pub struct Event {
    /// The parent span's name, followed by its `tag` field if it has one.
    pub parent: Option<String>,
    pub level: Level,
    fields: Fields,
}

#[derive(Clone, Debug, Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}

impl Event {
    /// `name` is without `gpu.`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.0.get(&*format!("gpu.{name}")).map(String::as_str)
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_else(|| panic!("no gpu.{name} in {self:?}"))
    }

    #[track_caller]
    pub fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap()
    }

    pub fn is_under(&self, parent: &str) -> bool {
        self.parent.as_deref() == Some(parent)
    }
}

#[derive(Default)]
struct Seen {
    ops: Vec<Event>,
    totals: Vec<Event>,
    host_calls: Vec<Event>,
    closed: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Seen>>);

impl Events {
    pub fn ops(&self) -> Vec<Event> {
        self.0.lock().unwrap().ops.clone()
    }

    pub fn totals(&self) -> Vec<Event> {
        self.0.lock().unwrap().totals.clone()
    }

    pub fn host_calls(&self) -> Vec<Event> {
        self.0.lock().unwrap().host_calls.clone()
    }

    /// The one total of the span with that name and tag.
    #[track_caller]
    pub fn total(&self, span: &str) -> Event {
        let mut totals = self.totals();
        totals.retain(|total| total.is_under(span));
        assert_eq!(totals.len(), 1, "totals of {span}: {:?}", self.totals());
        totals.remove(0)
    }

    /// The durations in µs of the operations under each parent, in rising order. No parent is "".
    pub fn micros(&self) -> BTreeMap<String, Vec<u64>> {
        let mut all = BTreeMap::<String, Vec<u64>>::new();
        for op in &self.0.lock().unwrap().ops {
            let ns = op.number("duration_ns");
            assert_eq!(ns % 1000, 0, "{op:?}");
            all.entry(op.parent.clone().unwrap_or_default()).or_default().push(ns / 1000);
        }
        all.values_mut().for_each(|durations| durations.sort_unstable());
        all
    }

    pub fn closed(&self) -> Vec<String> {
        self.0.lock().unwrap().closed.clone()
    }
}

#[derive(Clone)]
struct Label(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Events {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let tag = fields.0.remove("tag").unwrap_or_default();
        let label = Label(format!("{}{tag}", attributes.metadata().name()));
        context.span(id).unwrap().extensions_mut().replace(label);
    }

    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let label = context.event_span(event).and_then(|s| s.extensions().get::<Label>().cloned());
        let mut fields = Fields::default();
        event.record(&mut fields);
        let kept = Event { parent: label.map(|l| l.0), level: *event.metadata().level(), fields };
        match event.metadata().target() {
            "tracing_roctx::gpu::op" => self.0.lock().unwrap().ops.push(kept),
            "tracing_roctx::gpu::total" => self.0.lock().unwrap().totals.push(kept),
            "tracing_roctx::host_call" => self.0.lock().unwrap().host_calls.push(kept),
            _ => {}
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let label = context.span(&id).unwrap().extensions().get::<Label>().cloned();
        self.0.lock().unwrap().closed.extend(label.map(|label| label.0));
    }
}
