//! Which launches one layer collects: kinds, the on-off switch, regions and its window.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};

use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing::span::Id;

use crate::capture::Capture;
use crate::capture::occurrences::Occurrences;
use crate::capture::plan::Plan;
use crate::record::Kinds;
use crate::roctx::pause::{EXCLUSIONS, REGIONS};

/// The methods that follow a span return whether a window opened or closed.
pub(crate) struct Selection {
    pub(crate) kinds: Kinds,
    max_level: LevelFilter,
    /// Each entry of the window's span is an occurrence of its own.
    pub(super) counts_entries: bool,
    pub(crate) is_enabled: AtomicBool,
    pub(crate) is_finished: AtomicBool,
    pub(crate) plan: Option<Arc<Plan>>,
    /// Occurrences that have been made and not closed. A close waits for the span's GPU work, so this
    /// keeps the tracer on but does not say which launches count.
    open_windows: AtomicI64,
    entered_windows: AtomicI64,
}

impl Selection {
    pub(crate) fn new(kinds: Kinds, max_level: LevelFilter, capture: Option<Capture>) -> Self {
        Self {
            kinds,
            max_level,
            counts_entries: matches!(&capture, Some(Capture::Window(it)) if *it == it.clone().per_entry()),
            is_enabled: AtomicBool::new(true),
            is_finished: AtomicBool::new(false),
            plan: capture.and_then(Plan::new),
            open_windows: AtomicI64::new(0),
            entered_windows: AtomicI64::new(0),
        }
    }

    /// Whether spans of this callsite are a part of paths.
    #[inline]
    pub(crate) fn takes(&self, span: &Metadata<'_>) -> bool {
        *span.level() <= self.max_level || self.is_window(span)
    }

    pub(super) fn takes_every_level(&self) -> bool {
        self.max_level == LevelFilter::TRACE
    }

    /// Whether any launch could count now.
    #[inline]
    pub(crate) fn may_collect(&self) -> bool {
        self.is_enabled.load(SeqCst)
            && !self.is_finished.load(SeqCst)
            && EXCLUSIONS.load(SeqCst) == 0
            && (self.takes_all() || self.open_windows.load(SeqCst) > 0)
    }

    /// A launch under an occurrence that was not chosen never counts: half a request's total would
    /// look like a whole one.
    #[inline]
    pub(crate) fn collects(&self, is_chosen: Option<bool>) -> bool {
        self.may_collect()
            && (self.takes_all()
                || is_chosen.unwrap_or_else(|| self.entered_windows.load(SeqCst) > 0))
    }

    /// Nothing is collected, or only for one occurrence that no thread is in. That closes when its
    /// work is in, and until then every other launch pays for the tracer too.
    pub(crate) fn may_be_ending(&self) -> bool {
        let windows = [&self.open_windows, &self.entered_windows].map(|it| it.load(SeqCst));
        !self.may_collect() || !self.takes_all() && windows == [1, 0]
    }

    #[inline]
    fn takes_all(&self) -> bool {
        self.plan.is_none() || REGIONS.load(SeqCst) > 0
    }

    pub(crate) fn window(&self) -> Option<&Occurrences> {
        self.plan.as_ref()?.window.as_ref()
    }

    /// Whether spans of this callsite are the window's occurrences.
    pub(crate) fn is_window(&self, span: &Metadata<'_>) -> bool {
        self.window_of(span).is_some()
    }

    fn window_of(&self, span: &Metadata<'_>) -> Option<&Occurrences> {
        self.window().filter(|window| window.matches(span))
    }

    /// For the window's span, the occurrence's number if it is chosen.
    pub(crate) fn choice_of(&self, id: &Id, span: &Metadata<'_>) -> Option<Option<u64>> {
        self.window_of(span).map(|window| window.chosen_number(id))
    }

    /// Whether [`Self::made`] can be spared for this span.
    #[inline]
    pub(crate) fn ignores(&self, span: &Metadata<'_>) -> bool {
        self.window().is_none_or(|window| window.ignores(span))
    }

    /// The window opens now, as a chosen span's work may come from a child, with the span itself
    /// never entered.
    pub(crate) fn made(&self, id: &Id, span: &'static Metadata<'static>) -> bool {
        let window = self.window().filter(|window| window.made(id, span));
        window.is_some_and(|window| self.count_open(window.open_early(id).into()))
    }

    pub(crate) fn entered(&self, id: &Id, span: &Metadata<'_>) -> bool {
        let Some(window) = self.window_of(span) else { return false };
        let has_opened = self.count_open(window.entered(id).into());
        self.entered_windows.fetch_add(window.is_chosen(id).into(), SeqCst);
        has_opened
    }

    /// Also true if the window may now be ending.
    pub(crate) fn exited(&self, id: &Id, span: &Metadata<'_>) -> bool {
        let Some(window) = self.window_of(span) else { return false };
        let is_chosen = window.is_chosen(id);
        self.entered_windows.fetch_sub(is_chosen.into(), SeqCst);
        self.count_open(-i64::from(window.exited(id))) || is_chosen && self.may_be_ending()
    }

    pub(crate) fn closed(&self, id: &Id, span: &Metadata<'_>) -> bool {
        self.window_of(span).is_some_and(|window| self.count_open(-i64::from(window.closed(id))))
    }

    fn count_open(&self, change: i64) -> bool {
        self.open_windows.fetch_add(change, SeqCst);
        change != 0
    }
}
