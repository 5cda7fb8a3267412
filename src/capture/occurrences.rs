//! Counts a window's occurrences for one layer, and tells it when the window opens and closes.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashMap;
use tracing::Metadata;
use tracing::span::Id;

use super::window::Window;
use crate::base::sync::{ForkSafeMutex, thread_number};

/// Bounds the names that are kept for suggesting the nearest one to a misspelled name.
const MAX_NAMES: usize = 4096;

pub(crate) struct Occurrences {
    window: Window,
    has_matched: AtomicBool,
    counts: ForkSafeMutex<Counts>,
}

#[derive(Default)]
struct Counts {
    made: u64,
    entered: u64,
    has_opened: bool,
    /// Chosen spans, with their numbers and whether each has been entered.
    chosen: FxHashMap<u64, (u64, bool)>,
    /// With `per=entry`, the entries that have not exited.
    entries: Vec<Entry>,
    /// Targets and names of the spans seen before the first match.
    others: BTreeSet<(&'static str, &'static str)>,
}

struct Entry {
    span: u64,
    thread: u64,
    number: u64,
    is_chosen: bool,
}

impl Occurrences {
    pub(super) fn new(window: Window) -> Self {
        Self { window, has_matched: AtomicBool::new(false), counts: ForkSafeMutex::default() }
    }

    /// Only `made` may be given a span that does not match.
    #[inline]
    pub(crate) fn matches(&self, span: &Metadata<'_>) -> bool {
        self.window.matches(span)
    }

    /// Whether `made` would do nothing with the span.
    #[inline]
    pub(crate) fn ignores(&self, span: &Metadata<'_>) -> bool {
        self.has_matched.load(Ordering::Relaxed) && !self.matches(span)
    }

    /// Returns whether the span is, or may come to be, a chosen occurrence.
    pub(crate) fn made(&self, id: &Id, span: &'static Metadata<'static>) -> bool {
        if !self.matches(span) {
            if !self.has_matched.load(Ordering::Relaxed) {
                let others = &mut self.counts.lock().others;
                others.extend((others.len() < MAX_NAMES).then_some((span.target(), span.name())));
            }
            return false;
        }
        self.has_matched.store(true, Ordering::Relaxed);
        let mut counts = self.counts.lock();
        let number = counts.made;
        let is_chosen = !self.window.per_entry && self.window.chooses(number);
        counts.made += 1;
        if is_chosen {
            counts.chosen.insert(id.into_u64(), (number, false));
        }
        is_chosen || self.window.per_entry
    }

    /// Whether entering the span may open the window.
    pub(crate) fn may_open_for(&self, id: &Id) -> bool {
        self.window.per_entry || self.is_chosen(id)
    }

    /// Begins a chosen span's occurrence ahead of its first entry. Returns whether it did.
    pub(crate) fn open_early(&self, id: &Id) -> bool {
        self.counts.lock().begin(id)
    }

    /// Returns whether an occurrence began. `exited` or `closed` will report its end.
    pub(crate) fn entered(&self, id: &Id) -> bool {
        let mut counts = self.counts.lock();
        let number = counts.entered;
        counts.entered += 1;
        if !self.window.per_entry {
            return counts.begin(id);
        }
        let is_chosen = self.window.chooses(number);
        counts.has_opened |= is_chosen;
        counts.entries.push(Entry {
            span: id.into_u64(),
            thread: thread_number(),
            number,
            is_chosen,
        });
        is_chosen
    }

    /// Returns how many occurrences ended.
    pub(crate) fn exited(&self, id: &Id) -> u32 {
        if !self.window.per_entry {
            return 0;
        }
        let mut counts = self.counts.lock();
        counts.latest_entry(id).is_some_and(|at| counts.entries.remove(at).is_chosen).into()
    }

    /// Whether the span, or with `per=entry` its present entry, is a chosen occurrence.
    pub(crate) fn is_chosen(&self, id: &Id) -> bool {
        self.chosen_number(id).is_some()
    }

    /// The number of that occurrence, from 0, if it is chosen.
    pub(crate) fn chosen_number(&self, id: &Id) -> Option<u64> {
        let counts = self.counts.lock();
        let entry = || counts.latest_entry(id).map(|at| &counts.entries[at]);
        let of_span = counts.chosen.get(&id.into_u64()).map(|&(number, _)| number);
        of_span.or_else(|| entry().filter(|entry| entry.is_chosen).map(|entry| entry.number))
    }

    /// Returns how many occurrences ended.
    pub(crate) fn closed(&self, id: &Id) -> u32 {
        let mut counts = self.counts.lock();
        let mut ended = u32::from(counts.chosen.remove(&id.into_u64()).is_some_and(|it| it.1));
        counts.entries.retain(|entry| {
            let is_forgotten = entry.span == id.into_u64();
            ended += u32::from(is_forgotten && entry.is_chosen);
            !is_forgotten
        });
        ended
    }

    /// Why nothing was collected, if so.
    pub(super) fn why_never_opened(&self) -> Option<String> {
        let counts = self.counts.lock();
        let Counts { made, entered, .. } = *counts;
        let Window { span, skip, per_entry, .. } = &self.window;
        let why = if counts.has_opened {
            return None;
        } else if made == 0 && entered == 0 {
            match counts.nearest_to(span) {
                Some(name) => format!("no span `{span}` ran; the nearest name seen is `{name}`"),
                None => format!("no span `{span}` ran, nor any other; check RUST_LOG and filters"),
            }
        } else if !per_entry && made <= *skip && entered > *skip {
            format!(
                "`{span}` was made {made} times and entered {entered} times, with skip={skip}; \
                 add per=entry to count entries"
            )
        } else {
            format!("`{span}` was made {made} times and entered {entered} times, with skip={skip}")
        };
        Some(format!("the capture window never opened: {why}"))
    }
}

impl Counts {
    /// The span's latest entry on this thread, or else on any, as its guard may have moved.
    fn latest_entry(&self, id: &Id) -> Option<usize> {
        let (span, thread) = (id.into_u64(), thread_number());
        let here = self.entries.iter().rposition(|it| it.span == span && it.thread == thread);
        here.or_else(|| self.entries.iter().rposition(|it| it.span == span))
    }

    fn begin(&mut self, id: &Id) -> bool {
        let was_entered =
            self.chosen.get_mut(&id.into_u64()).map(|it| std::mem::replace(&mut it.1, true));
        self.has_opened |= was_entered.is_some();
        was_entered == Some(false)
    }

    fn nearest_to(&self, wanted: &str) -> Option<String> {
        let (lead, name) = wanted.rsplit_once("::").unwrap_or(("", wanted));
        let likeness = |other: &str| {
            strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
        };
        let (target, name) =
            self.others.iter().max_by(|a, b| likeness(a.1).total_cmp(&likeness(b.1)))?;
        Some(if lead.is_empty() { (*name).into() } else { format!("{target}::{name}") })
    }
}
