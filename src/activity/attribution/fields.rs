//! The values of the span fields that the user has named. No other field is ever stored.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use tracing::Metadata;
use tracing::field::{self, Visit};

use crate::base::text;
use crate::record::Field;
use crate::report::model::OTHER;

/// Longer values are cut.
const MAX_VALUE_BYTES: usize = 256;
/// The values of one field that a span keeps for its work in flight. Older work counts as `(other)`.
const MAX_CHANGES: usize = 4096;

/// The fields that a layer's options name.
#[derive(Clone, Debug, Default)]
pub(crate) struct WantedFields {
    /// They name an occurrence.
    pub(crate) shown: Vec<Arc<str>>,
    pub(crate) groups: Vec<Arc<str>>,
    pub(crate) quantities: Vec<Arc<str>>,
    /// It divides a batch's time among its requests.
    pub(crate) weight: Option<Arc<str>>,
}

/// One span's values.
#[derive(Clone, Default)]
pub(crate) struct FieldValues {
    pub(crate) shown: Vec<Field>,
    pub(crate) quantities: Vec<(Arc<str>, f64)>,
    pub(crate) weight: Option<f64>,
    /// For each field, its values and since when. The first one holds from the span's start.
    groups: Vec<(Arc<str>, VecDeque<Change>)>,
}

type Change = (u64, Arc<str>);

impl WantedFields {
    pub(crate) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.shown.iter().chain(&self.groups).chain(&self.quantities).chain(&self.weight)
    }

    pub(crate) fn is_any_in(&self, span: &Metadata<'_>) -> bool {
        self.names().any(|name| has_field(span, name))
    }

    /// It runs the values' `Debug`, so hold no lock.
    pub(crate) fn read(&self, record: impl FnOnce(&mut dyn Visit)) -> FieldValues {
        let mut reader = Reader { wanted: self, values: FieldValues::default() };
        record(&mut reader);
        reader.values
    }
}

pub(crate) fn has_field(span: &Metadata<'_>, name: &str) -> bool {
    span.fields().iter().any(|field| is_named(&field, name))
}

fn is_named(field: &field::Field, name: &str) -> bool {
    field.name().trim_start_matches("r#").eq_ignore_ascii_case(name)
}

impl FieldValues {
    /// Takes the values that were recorded at `ns`.
    pub(crate) fn update(&mut self, newer: Self, ns: u64) {
        newer.shown.into_iter().for_each(|(name, value)| *slot(&mut self.shown, name) = value);
        for (name, number) in newer.quantities {
            *slot(&mut self.quantities, name) = number;
        }
        self.weight = newer.weight.or(self.weight);
        for (name, (_, value)) in
            newer.groups.into_iter().filter_map(|mut it| Some((it.0, it.1.pop_back()?)))
        {
            let changes = slot(&mut self.groups, name);
            match changes.back() {
                Some((_, last)) if *last == value => {}
                last => changes.push_back((last.map_or(0, |_| ns), value)),
            }
            if changes.len() > MAX_CHANGES {
                changes.pop_front();
            }
        }
    }

    /// The value of a group's field for a launch at `ns`, if the span has one.
    pub(crate) fn group_at(&self, field: &str, ns: u64) -> Option<Arc<str>> {
        let (_, changes) = self.groups.iter().find(|(name, _)| **name == *field)?;
        let place = changes.partition_point(|(since_ns, _)| *since_ns <= ns).checked_sub(1);
        Some(place.map_or_else(|| OTHER.into(), |place| Arc::clone(&changes[place].1)))
    }

    /// Narrows `time` to the part around `ns` in which no group's value changed.
    pub(crate) fn narrow(&self, time: &mut Range<u64>, ns: u64) {
        for (_, changes) in &self.groups {
            let next = changes.partition_point(|(since_ns, _)| *since_ns <= ns);
            let around = changes.range(next.saturating_sub(1)..).take(2);
            around.for_each(|(change_ns, _)| narrow(time, ns, *change_ns));
        }
    }

    /// The values that describe an occurrence.
    pub(super) fn of_occurrence(&self) -> Self {
        Self { shown: self.shown.clone(), quantities: self.quantities.clone(), ..Self::default() }
    }
}

/// Cuts `time` at `change_ns`, and keeps the side that has `ns`.
pub(crate) fn narrow(time: &mut Range<u64>, ns: u64, change_ns: u64) {
    if change_ns <= ns {
        time.start = time.start.max(change_ns);
    } else {
        time.end = time.end.min(change_ns);
    }
}

fn slot<T: Default>(list: &mut Vec<(Arc<str>, T)>, name: Arc<str>) -> &mut T {
    let place = list.iter().position(|(other, _)| *other == name).unwrap_or_else(|| {
        list.push((name, T::default()));
        list.len() - 1
    });
    &mut list[place].1
}

struct Reader<'a> {
    wanted: &'a WantedFields,
    values: FieldValues,
}

impl Visit for Reader<'_> {
    fn record_str(&mut self, field: &field::Field, value: &str) {
        let Self { wanted, values } = self;
        let find = |names: &[Arc<str>]| names.iter().find(|it| is_named(field, it)).cloned();
        let text = || Arc::from(text::cut(value, MAX_VALUE_BYTES));
        // Numbers come as text too, as a field that is recorded with `%` does.
        let number = || value.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
        values.shown.extend(find(&wanted.shown).map(|name| (name, text())));
        values.groups.extend(find(&wanted.groups).map(|name| (name, [(0, text())].into())));
        values.quantities.extend(find(&wanted.quantities).and_then(|name| Some((name, number()?))));
        values.weight = find(wanted.weight.as_slice()).and_then(|_| number()).or(values.weight);
    }

    fn record_debug(&mut self, field: &field::Field, value: &dyn fmt::Debug) {
        if self.wanted.names().any(|name| is_named(field, name)) {
            let mut text = Bounded(String::new());
            // An error is the value's own, and what it wrote until then still names it.
            let _ = write!(text, "{value:?}");
            self.record_str(field, &text.0);
        }
    }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        if self.0.len() < MAX_VALUE_BYTES {
            self.0.push_str(text::cut(more, MAX_VALUE_BYTES));
        }
        Ok(())
    }
}
