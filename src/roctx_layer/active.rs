//! What an active [`RoctxLayer`](super::RoctxLayer) does for each span and event.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata};

use super::fields::{self, Fields};
use super::site::{self, Site};
use super::{Options, silence};
use crate::capture::occurrences::Occurrences;
use crate::capture::plan::Plan;
use crate::capture::{Capture, followers};
use crate::roctx::label::Label;
use crate::roctx::lane;
use crate::roctx::profiler::Profiler;
use crate::roctx::stack::{Started, Text};
use crate::spans::{LayerKey, SpanMap};

/// Asks the registry, for a span that this thread does not remember.
pub(super) trait FindMetadata: FnOnce() -> Option<&'static Metadata<'static>> {}
impl<F: FnOnce() -> Option<&'static Metadata<'static>>> FindMetadata for F {}

pub(super) struct Active {
    profiler: Arc<Profiler>,
    options: Options,
    layer_key: LayerKey,
    /// Labels are names, no window is set and a library listens, so ranges can take the lane.
    pub(super) is_plain: bool,
    notes: SpanMap<Notes>,
    plan: Option<Arc<Plan>>,
    open_windows: AtomicU32,
}

#[derive(Default)]
struct Notes {
    fields: Fields,
    lifetime: Option<Started>,
}

impl Active {
    /// `capture` is `None` for a profiler that cannot pause.
    pub(super) fn new(
        profiler: Arc<Profiler>,
        options: Options,
        layer_key: LayerKey,
        capture: Option<Capture>,
    ) -> Self {
        if capture == Some(Capture::All) {
            profiler.wish(|wishes| wishes.paused_by_hand = Some(false));
        }
        let plan = capture.and_then(Plan::new);
        if plan.is_some() {
            silence::saw_plan();
            profiler.wish(|wishes| {
                wishes.starts_paused += 1;
                wishes.paused_by_hand = None;
            });
        }
        let has_window = plan.as_ref().is_some_and(|plan| plan.window.is_some());
        Self {
            is_plain: !options.fields
                && !options.lifetime_ranges
                && !has_window
                && profiler.api().is_some(),
            profiler,
            options,
            layer_key,
            notes: SpanMap::default(),
            plan,
            open_windows: AtomicU32::new(0),
        }
    }

    pub(super) fn follow_regions(&self) {
        followers::add(&self.profiler);
    }

    #[inline(never)]
    pub(super) fn new_span(&self, attributes: &Attributes<'_>, id: &Id) {
        let (key, site) = (self.layer_key.key(id), Site::of(attributes.metadata()));
        if self.is_plain {
            return site::remember_label(key, site.shown_label(self.options.target));
        }
        site.remember_for(key);
        let chosen_by = self.window().filter(|window| window.made(id, site.metadata));
        if self.options.lifetime_ranges && chosen_by.is_some_and(|window| window.open_early(id)) {
            self.open_window();
        }
        if !site.is_shown || !(self.profiler.is_recording() || chosen_by.is_some()) {
            return;
        }
        if self.options.fields && !attributes.is_empty() {
            Fields::with_scratch(|fields| {
                // No lock is held here, since a field's `Debug` may log.
                attributes.record(&mut fields.visitor(site, true));
                self.with_notes(id, |notes| std::mem::swap(&mut notes.fields, fields));
            });
        }
        if self.options.lifetime_ranges {
            let range = self.with_label(id, site, |label| {
                self.profiler.start_range(label.finish(), self.options.naming)
            });
            self.with_notes(id, |notes| notes.lifetime = range);
        }
    }

    pub(super) fn record(&self, id: &Id, values: &Record<'_>, find: impl FindMetadata) {
        if !self.options.fields {
            return;
        }
        let Some(site) = self.site(id, find).filter(|site| site.is_shown) else { return };
        // During a pause the old values go, so that no later range shows one that is out of date.
        let is_shown = self.profiler.is_recording()
            || self.window_of(site).is_some_and(|window| window.may_open_for(id));
        Fields::with_scratch(|newer| {
            values.record(&mut newer.visitor(site, is_shown));
            let mut shard = self.notes.shard(id);
            let mut scratch = shard.spare.pop().unwrap_or_default();
            shard.entry(id).fields.update(newer, &mut scratch.fields);
            scratch.fields.clear();
            shard.spare.push(scratch);
        });
    }

    #[inline(never)]
    pub(super) fn enter(&self, id: &Id, find: impl FindMetadata) {
        let (key, naming) = (self.layer_key.key(id), self.options.naming);
        let site = self.site(id, find);
        if site.and_then(|site| self.window_of(site)).is_some_and(|it| it.entered(id)) {
            self.open_window();
        }
        match site.filter(|site| site.is_shown && self.profiler.is_recording()) {
            None => self.profiler.enter(key, Text::Hidden, naming),
            Some(site) if !self.options.fields => {
                let label = site.label(self.options.target);
                if !(self.is_plain && lane::push(key, label, naming)) {
                    self.profiler.enter(key, Text::Static(label), naming);
                }
            }
            Some(site) => self.with_label(id, site, |label| {
                self.profiler.enter(key, Text::Borrowed(label.finish()), naming);
            }),
        }
    }

    #[inline(never)]
    pub(super) fn exit(&self, id: &Id, find: impl FindMetadata) {
        self.profiler.exit(self.layer_key.key(id));
        self.end_occurrences(id, find, Occurrences::exited);
    }

    #[inline(never)]
    pub(super) fn close(&self, id: &Id, has_just_exited: bool, find: impl FindMetadata) {
        if !has_just_exited {
            self.profiler.exit_all(self.layer_key.key(id));
        }
        if self.options.fields || self.options.lifetime_ranges {
            let mut lifetime = None;
            self.notes.shard(id).recycle(id, |notes| {
                notes.fields.clear();
                lifetime = notes.lifetime.take();
            });
            lifetime.into_iter().for_each(|range| self.profiler.stop_range(range));
        }
        self.end_occurrences(id, find, Occurrences::closed);
    }

    #[inline]
    pub(super) fn event(&self, event: &Event<'_>) {
        let Options { events, target, fields, naming, .. } = self.options;
        if !events || !self.profiler.is_recording() {
            return;
        }
        let site = Site::of(event.metadata());
        if site.is_shown {
            Label::with_scratch(|label| {
                if fields::label_event(label, event, site, target, fields) {
                    self.profiler.add_mark(label.finish(), naming);
                }
            });
        }
    }

    fn site(&self, id: &Id, find: impl FindMetadata) -> Option<&'static Site> {
        Site::remembered(self.layer_key.key(id)).or_else(|| find().map(Site::of))
    }

    fn with_notes(&self, id: &Id, change: impl FnOnce(&mut Notes)) {
        change(self.notes.shard(id).entry(id));
    }

    fn with_label<R>(&self, id: &Id, site: &'static Site, body: impl FnOnce(&mut Label) -> R) -> R {
        Label::with_scratch(|label| {
            label.push_clean(site.label(self.options.target).as_str());
            if let Some(notes) = self.notes.shard(id).get(id) {
                notes.fields.append_to(label);
            }
            body(label)
        })
    }

    fn window(&self) -> Option<&Occurrences> {
        self.plan.as_ref()?.window.as_ref()
    }

    fn window_of(&self, site: &Site) -> Option<&Occurrences> {
        self.window().filter(|window| window.matches(site.metadata))
    }

    fn open_window(&self) {
        self.open_windows.fetch_add(1, Ordering::Relaxed);
        self.profiler.wish(|wishes| wishes.open_windows += 1);
    }

    #[inline]
    fn end_occurrences(&self, id: &Id, find: impl FindMetadata, end: fn(&Occurrences, &Id) -> u32) {
        let window = self.window().and_then(|_| self.window_of(self.site(id, find)?));
        if let Some(ended @ 1..) = window.map(|window| end(window, id)) {
            self.open_windows.fetch_sub(ended, Ordering::Relaxed);
            self.profiler
                .wish(|wishes| wishes.open_windows = wishes.open_windows.saturating_sub(ended));
        }
    }
}

/// A layer that `reload` takes away, or whose scope ends, takes its wishes with it.
impl Drop for Active {
    fn drop(&mut self) {
        if self.plan.is_some() {
            let open_windows = *self.open_windows.get_mut();
            self.profiler.wish(|wishes| {
                wishes.starts_paused = wishes.starts_paused.saturating_sub(1);
                wishes.open_windows = wishes.open_windows.saturating_sub(open_windows);
            });
        }
    }
}
