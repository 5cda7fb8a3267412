//! Each thread's labels for the fast path, by callsite and by span. Keys are those of `LayerKey`.

use std::cell::Cell;

use crate::roctx::label::{NO_LABEL, StaticLabel};

const SLOTS: usize = 256;

struct Cache {
    keys: [Cell<u64>; SLOTS],
    labels: [Cell<StaticLabel>; SLOTS],
}

struct Caches {
    by_callsite: Cache,
    /// Holds only spans that were made on this thread. The registry reuses an id only on the thread
    /// that made it, so an entry is replaced before it can go stale.
    by_span: Cache,
}

thread_local! {
    static CACHES: Caches = const { Caches { by_callsite: Cache::new(), by_span: Cache::new() } };
}

impl Cache {
    const fn new() -> Self {
        Self {
            keys: [const { Cell::new(0) }; SLOTS],
            labels: [const { Cell::new(NO_LABEL) }; SLOTS],
        }
    }
}

/// A callsite is an address, whose low bits are all alike.
#[inline(always)]
fn callsite_slot(callsite: u64) -> usize {
    (callsite >> 3) as usize % SLOTS
}

/// Gives a new span its callsite's label. Returns false if that is not cached.
#[inline(always)]
pub(super) fn copy_to_span(callsite: u64, span: u64) -> bool {
    let slot = callsite_slot(callsite);
    let is_cached = CACHES.with(|it| it.by_callsite.keys[slot].get()) == callsite;
    if is_cached {
        let label = CACHES.with(|it| it.by_callsite.labels[slot].get());
        CACHES.with(|it| it.by_span.keys[span as usize % SLOTS].set(span));
        CACHES.with(|it| it.by_span.labels[span as usize % SLOTS].set(label));
    }
    is_cached
}

/// `label` is `None` for a span that is not shown.
pub(super) fn add(callsite: u64, span: u64, label: Option<StaticLabel>) {
    CACHES.with(|Caches { by_callsite, by_span }| match label {
        Some(label) => {
            by_callsite.keys[callsite_slot(callsite)].set(callsite);
            by_callsite.labels[callsite_slot(callsite)].set(label);
        }
        None => by_span.keys[span as usize % SLOTS].set(0),
    });
    copy_to_span(callsite, span);
}

#[inline(always)]
pub(super) fn of_span(span: u64) -> Option<StaticLabel> {
    let slot = span as usize % SLOTS;
    let is_cached = CACHES.with(|it| it.by_span.keys[slot].get()) == span;
    is_cached.then(|| CACHES.with(|it| it.by_span.labels[slot].get()))
}
