//! Finds the field values that work counts under, and keeps the work whose value is yet to be recorded.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::activity::attribution::SpanTotal;
use crate::activity::attribution::fields::has_field;
use crate::record::{Field, GroupWork};

/// Beyond this, work goes by the values that are known, and its group is marked.
const MAX_UNRECORDED: usize = 1 << 16;

pub(super) enum Value {
    Known(Arc<str>),
    /// A span has the field, and may yet record it.
    Awaited,
    None,
}

/// The value of the innermost of `spans` that has one, for a launch at `ns`.
pub(super) fn value_of<'a>(
    spans: impl IntoIterator<Item = &'a Arc<SpanTotal>>,
    field: &str,
    ns: u64,
    may_wait: bool,
) -> Value {
    let found = spans.into_iter().find_map(|span| {
        let details = span.details()?;
        let is_awaited =
            || may_wait && !span.is_closed.load(Relaxed) && has_field(span.metadata, field);
        let value = details.fields.group_at(field, ns).map(Value::Known);
        value.or_else(|| is_awaited().then_some(Value::Awaited))
    });
    found.unwrap_or(Value::None)
}

/// By the address of the innermost span, and the field.
#[derive(Default)]
pub(super) struct Unrecorded(FxHashMap<(usize, Arc<str>), Waiting>);

struct Waiting {
    /// Those that have the field, innermost first.
    spans: Vec<Arc<SpanTotal>>,
    launch_ns: u64,
    work: GroupWork,
}

impl Unrecorded {
    /// Returns what to add now instead, if there is no room.
    pub(super) fn add<'a>(
        &mut self,
        spans: impl Iterator<Item = &'a Arc<SpanTotal>>,
        field: &Arc<str>,
        launch_ns: u64,
        work: GroupWork,
    ) -> Option<(Field, GroupWork)> {
        let spans: Vec<_> = spans.filter(|it| has_field(it.metadata, field)).cloned().collect();
        let key = (Arc::as_ptr(spans.first()?).addr(), Arc::clone(field));
        if self.0.len() == MAX_UNRECORDED && !self.0.contains_key(&key) {
            let value = match value_of(&spans, field, launch_ns, false) {
                Value::Known(value) => value,
                _ => crate::report::model::OTHER.into(),
            };
            return Some(((key.1, value), GroupWork { missing: work.missing.max(1), ..work }));
        }
        let new = || Waiting { spans, launch_ns, work: GroupWork::default() };
        self.0.entry(key).or_insert_with(new).work.add(&work);
        None
    }

    /// Takes out the work whose value is known by now, or never will be.
    pub(super) fn take_settled(&mut self, mut take: impl FnMut(&Field, GroupWork)) {
        self.0.retain(|(_, field), Waiting { spans, launch_ns, work }| {
            match value_of(&*spans, field, *launch_ns, true) {
                Value::Known(value) => take(&(Arc::clone(field), value), *work),
                Value::Awaited => return true,
                Value::None => {}
            }
            false
        });
    }

    /// Where the work would count if nothing more were recorded.
    pub(super) fn as_it_stands(&self) -> Vec<(Field, GroupWork)> {
        let known = self.0.iter().filter_map(|((_, field), Waiting { spans, launch_ns, work })| {
            let Value::Known(value) = value_of(spans, field, *launch_ns, false) else {
                return None;
            };
            Some(((Arc::clone(field), value), *work))
        });
        known.collect()
    }
}
