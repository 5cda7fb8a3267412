//! Occurrences and entries that have ended, and wait for the joiner.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::fields::FieldValues;
use super::work::ByName;
use crate::base::sync::lock;
use crate::record::{Occurrence, OccurrenceWork, SpanPath};

/// Of each kind. Only a joiner that has been starved for a second or so lets them come to this.
const MAX_WAITING: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct EndedQueue(Mutex<EndedSpans>);

#[derive(Default)]
pub(crate) struct EndedSpans {
    pub(crate) occurrences: Vec<EndedOccurrence>,
    pub(crate) missed_occurrences: u64,
    pub(crate) entries: Vec<CarriedEntry>,
    pub(crate) missed_entries: u64,
}

/// What the report needs of a span's total. The thread that closes the span has that in its cache.
pub(crate) struct EndedOccurrence {
    pub(super) path: Arc<SpanPath>,
    pub(crate) since_ns: u64,
    pub(super) index: u64,
    pub(super) fields: Option<Arc<FieldValues>>,
    pub(super) cpu_ns: u64,
    pub(super) gpu_ns: u64,
    pub(super) extent_ns: u64,
    pub(super) by_name: ByName,
}

impl EndedOccurrence {
    #[inline(always)]
    pub(crate) fn as_record(&self) -> Occurrence<'_> {
        let Self { ref path, index, cpu_ns, gpu_ns, extent_ns, ref by_name, .. } = *self;
        let fields = self.fields.as_deref();
        Occurrence {
            path,
            index,
            fields: fields.map_or(&[], |fields| &fields.shown),
            quantities: fields.map_or(&[], |fields| &fields.quantities),
            cpu_ns,
            work: Some(OccurrenceWork { gpu_ns, extent_ns, by_name }),
        }
    }
}

/// An entry whose work another thread launched after it had ended.
pub(crate) struct CarriedEntry {
    pub(crate) path: Arc<SpanPath>,
    pub(crate) time: Range<u64>,
}

impl EndedQueue {
    pub(super) fn add_occurrence(&self, occurrence: EndedOccurrence) {
        let mut ended = lock(&self.0);
        if ended.occurrences.len() < MAX_WAITING {
            ended.occurrences.push(occurrence);
        } else {
            ended.missed_occurrences += 1;
        }
    }

    pub(super) fn add_entry(&self, entry: CarriedEntry) {
        let mut ended = lock(&self.0);
        if ended.entries.len() < MAX_WAITING {
            ended.entries.push(entry);
        } else {
            ended.missed_entries += 1;
        }
    }

    pub(crate) fn take(&self) -> EndedSpans {
        std::mem::take(&mut lock(&self.0))
    }
}
