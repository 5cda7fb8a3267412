//! Turns messages and fields into label text.

use std::fmt::{self, Write};

use tracing::Event;
use tracing::field::{Field, Visit};

use super::callsite::{self, Callsite};
use crate::roctx::label::{Label, Scratch, lend};

/// Fields as ` a=1 b=two`, and where each one ends.
#[derive(Default)]
pub(super) struct Fields {
    text: Label,
    /// A field's index in its callsite, and its end in `text`.
    ends: Vec<(usize, usize)>,
}

impl Fields {
    /// Lends this thread's buffer, empty.
    #[inline(always)]
    pub(super) fn with_scratch<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Scratch<Fields> = const { Scratch::new(None) });
        lend(&SCRATCH, |fields| {
            fields.clear();
            body(fields)
        })
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    /// With `is_shown` off, it notes which fields were recorded and formats none.
    pub(super) fn visitor(&mut self, site: &'static Callsite, is_shown: bool) -> impl Visit {
        Values(SpanFields { fields: self, site, is_shown })
    }

    /// Puts `newer` in the place of the fields that it has, in the order of their declaration.
    pub(super) fn update(&mut self, newer: &Self, scratch: &mut Self) {
        let last = self.ends.iter().chain(&newer.ends).map(|&(index, _)| index).max();
        scratch.clear();
        for index in 0..=last.unwrap_or(0) {
            if let Some(text) = newer.get(index).or_else(|| self.get(index)) {
                scratch.text.push_clean(text);
                scratch.end(index);
            }
        }
        std::mem::swap(self, scratch);
    }

    fn get(&self, index: usize) -> Option<&str> {
        let position = self.ends.iter().position(|&(other, _)| other == index)?;
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before].1);
        self.text.as_str().get(start..self.ends[position].1)
    }

    fn end(&mut self, index: usize) {
        self.ends.push((index, self.text.as_str().len()));
    }

    /// Appends `{a=1 b=two}`, or nothing if there are none.
    pub(super) fn append_to(&self, label: &mut Label) {
        if let Some(text) = self.text.as_str().strip_prefix(' ') {
            label.push_clean("{");
            label.push_clean(text);
            label.push_clean("}");
        }
    }
}

/// Writes an event's label. Returns false if `TRACING_ROCTX_FILTER` rejects a `log` record.
#[inline]
pub(super) fn label_event(
    label: &mut Label,
    event: &Event<'_>,
    site: &Callsite,
    with_target: bool,
    mut with_fields: bool,
) -> bool {
    let metadata = site.metadata;
    if site.is_log || with_target {
        let mut passes = true;
        let mut add_target = |target: &str| {
            passes = !site.is_log || callsite::passes_filter(target, metadata.level());
            if with_target {
                label.push(target);
                label.push_clean("::");
            }
        };
        if site.is_log {
            event.record(&mut LogTarget(add_target));
        } else {
            add_target(metadata.target());
        }
        if !passes {
            return false;
        }
        with_fields &= !site.is_log;
    }
    let message_start = label.as_str().len();
    // Macros put the message first, so one pass nearly always does.
    let mut visitor = Values(EventFields {
        label,
        site,
        message_start,
        with_message: true,
        with_fields,
        skipped: false,
    });
    event.record(&mut visitor);
    let first = &mut visitor.0;
    if first.label.as_str().len() == message_start {
        first.label.push(metadata.name());
    }
    if first.skipped {
        first.with_message = false;
        event.record(&mut visitor);
    }
    true
}

/// Where a field's value goes.
trait Destination {
    fn write(&mut self, field: &Field, value: impl FnOnce(&mut Label));
}

struct SpanFields<'a> {
    fields: &'a mut Fields,
    site: &'static Callsite,
    is_shown: bool,
}

impl Destination for SpanFields<'_> {
    #[inline]
    fn write(&mut self, field: &Field, value: impl FnOnce(&mut Label)) {
        if self.is_shown {
            self.fields.text.push_clean(self.site.prefix_of(field));
            value(&mut self.fields.text);
        }
        self.fields.end(field.index());
    }
}

struct EventFields<'a> {
    label: &'a mut Label,
    site: &'a Callsite,
    /// The label's length before the message.
    message_start: usize,
    with_message: bool,
    with_fields: bool,
    /// A field came before there was a message, so all fields wait for a second pass.
    skipped: bool,
}

impl Destination for EventFields<'_> {
    #[inline]
    fn write(&mut self, field: &Field, value: impl FnOnce(&mut Label)) {
        if field.index() == self.site.message_index {
            if self.with_message {
                value(self.label);
            }
        } else if self.with_fields {
            self.skipped |= self.label.as_str().len() == self.message_start;
            if !(self.skipped && self.with_message) {
                self.label.push_clean(self.site.prefix_of(field));
                value(self.label);
            }
        }
    }
}

/// Formats each kind of value the cheapest way.
struct Values<D>(D);

impl<D: Destination> Visit for Values<D> {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.write(field, |label| label.push_clean(itoa::Buffer::new().format(value)));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.write(field, |label| label.push_clean(itoa::Buffer::new().format(value)));
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.write(field, |label| label.push_clean(zmij::Buffer::new().format(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.write(field, |label| label.push(value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // A `Debug` that fails leaves what it wrote.
        self.0.write(field, |label| write!(label, "{value:?}").unwrap_or(()));
    }
}

struct LogTarget<F>(F);

impl<F: FnMut(&str)> Visit for LogTarget<F> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "log.target" {
            (self.0)(value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}
