//! Occurrences and entries that have ended, and wait for the joiner.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::span_total::SpanTotal;
use crate::base::sync::lock;
use crate::record::{SpanPath, Thread};

/// Of each kind. Only a joiner that has been starved for a second or so lets them come to this.
const MAX_WAITING: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct EndedQueue(Mutex<EndedSpans>);

#[derive(Default)]
pub(crate) struct EndedSpans {
    pub(crate) occurrences: Vec<Arc<SpanTotal>>,
    pub(crate) missed_occurrences: u64,
    pub(crate) entries: Vec<CarriedEntry>,
    pub(crate) missed_entries: u64,
}

/// An entry whose work another thread launched after it had ended.
pub(crate) struct CarriedEntry {
    pub(crate) path: Arc<SpanPath>,
    pub(crate) thread: Arc<Thread>,
    pub(crate) time: Range<u64>,
}

impl EndedQueue {
    pub(crate) fn add_occurrence(&self, total: Arc<SpanTotal>) {
        let mut ended = lock(&self.0);
        if ended.occurrences.len() < MAX_WAITING {
            ended.occurrences.push(total);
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
