//! What an active [`RoctxLayer`](super::RoctxLayer) does for each span and event.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata};

use super::callsite::Callsite;
use super::fields::{self, Fields};
use super::{diagnose, label_cache};
use crate::capture::Capture;
use crate::capture::occurrences::Occurrences;
use crate::capture::plan::Plan;
use crate::roctx::fast_path::{self, Naming};
use crate::roctx::label::Label;
use crate::roctx::profiler::Profiler;
use crate::roctx::stack::{Started, Text};
use crate::spans::{LayerKey, SpanMap};

/// Gets a span's metadata from the registry, which is slower than this thread's cache.
pub(super) trait FindMetadata: FnOnce() -> Option<&'static Metadata<'static>> {}
impl<F: FnOnce() -> Option<&'static Metadata<'static>>> FindMetadata for F {}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) fields: bool,
    pub(super) target: bool,
    pub(super) events: bool,
    pub(super) naming: Naming,
    pub(super) lifetime_ranges: bool,
}

pub(super) struct Active {
    profiler: Arc<Profiler>,
    options: Options,
    layer_key: LayerKey,
    /// Labels are names, no window is set and a library listens, so ranges can take the fast path.
    uses_fast_path: bool,
    spans: SpanMap<SpanData>,
    plan: Option<Arc<Plan>>,
    open_windows: AtomicU32,
}

#[derive(Default)]
struct SpanData {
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
            profiler.request(|requests| requests.paused_by_hand = Some(false));
        }
        let plan = capture.and_then(Plan::new);
        if plan.is_some() {
            diagnose::note(diagnose::PLAN);
            profiler.request(|requests| {
                requests.starts_paused += 1;
                requests.paused_by_hand = None;
            });
        }
        let has_window = plan.as_ref().is_some_and(|plan| plan.window.is_some());
        Self {
            uses_fast_path: !options.fields
                && !options.lifetime_ranges
                && !has_window
                && profiler.is_library(),
            profiler,
            options,
            layer_key,
            spans: SpanMap::default(),
            plan,
            open_windows: AtomicU32::new(0),
        }
    }

    #[inline]
    pub(super) fn new_span(&self, attributes: &Attributes<'_>, id: &Id) {
        let (key, site) = (self.layer_key.key(id), Callsite::of(attributes.metadata()));
        if self.uses_fast_path {
            let label = site.is_shown.then(|| site.label(self.options.target));
            return label_cache::add(self.layer_key.callsite_key(site.metadata), key, label);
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
                std::mem::swap(&mut self.spans.shard(id).entry(id).fields, fields);
            });
        }
        if self.options.lifetime_ranges {
            let range = Label::with_scratch(|label| {
                self.write_label(id, site, label);
                self.profiler
                    .with_stack(|stack| stack.start(label.finish(), self.options.naming))?
            });
            self.spans.shard(id).entry(id).lifetime = range;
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
            let mut shard = self.spans.shard(id);
            let mut scratch = shard.spare.pop().unwrap_or_default();
            shard.entry(id).fields.update(newer, &mut scratch.fields);
            scratch.fields.clear();
            shard.spare.push(scratch);
        });
    }

    #[inline]
    pub(super) fn enter(&self, id: &Id, find: impl FindMetadata) {
        let key = self.layer_key.key(id);
        fast_path::set_just_popped(0);
        let site = self.site(id, find);
        if site.and_then(|site| self.window_of(site)).is_some_and(|it| it.entered(id)) {
            self.open_window();
        }
        match site.filter(|site| site.is_shown && self.profiler.is_recording()) {
            None => self.push(key, Text::Hidden),
            Some(site) if !self.options.fields => {
                let label = site.label(self.options.target);
                if self.uses_fast_path {
                    fast_path::admit(self.layer_key, self.options.naming);
                }
                if !fast_path::push(self.layer_key, key, label) {
                    self.push(key, Text::Static(label));
                }
            }
            Some(site) => self.push(key, Text::Written(&|it| self.write_label(id, site, it))),
        }
    }

    #[inline(always)]
    fn push(&self, key: u64, text: Text<'_>) {
        self.profiler.with_stack(
            #[inline(always)]
            |stack| stack.enter(key, text, self.options.naming),
        );
    }

    #[inline]
    pub(super) fn exit(&self, id: &Id, find: impl FindMetadata) {
        let key = self.layer_key.key(id);
        // Inverted, so that the layer's own check fails and `close` is called.
        fast_path::set_just_popped(!key);
        self.profiler.exit(key);
        self.end_occurrences(id, find, Occurrences::exited);
    }

    #[inline]
    pub(super) fn close(&self, id: &Id, find: impl FindMetadata) {
        if fast_path::just_popped() != !self.layer_key.key(id) {
            // Entries whose guards were forgotten end here.
            self.profiler.with_stack(|stack| while stack.remove(self.layer_key.key(id)) {});
        }
        if self.options.fields || self.options.lifetime_ranges {
            let mut lifetime = None;
            self.spans.shard(id).recycle(id, |data| {
                data.fields.clear();
                lifetime = data.lifetime.take();
            });
            lifetime.into_iter().for_each(|range| self.profiler.stop(range));
        }
        self.end_occurrences(id, find, Occurrences::closed);
    }

    #[inline]
    pub(super) fn event(&self, event: &Event<'_>) {
        let Options { events, target, fields, naming, .. } = self.options;
        if !events || !self.profiler.is_recording() {
            return;
        }
        let site = Callsite::of(event.metadata());
        if site.is_shown {
            Label::with_scratch(|label| {
                if fields::label_event(label, event, site, target, fields) {
                    self.profiler.mark(label.finish(), naming);
                }
            });
        }
    }

    fn site(&self, id: &Id, find: impl FindMetadata) -> Option<&'static Callsite> {
        Callsite::remembered(self.layer_key.key(id)).or_else(|| find().map(Callsite::of))
    }

    #[inline]
    fn write_label(&self, id: &Id, site: &'static Callsite, label: &mut Label) {
        label.push_clean(site.label(self.options.target).as_str());
        if let Some(data) = self.spans.shard(id).get(id) {
            data.fields.append_to(label);
        }
    }

    fn window(&self) -> Option<&Occurrences> {
        self.plan.as_ref()?.window.as_ref()
    }

    fn window_of(&self, site: &Callsite) -> Option<&Occurrences> {
        self.window().filter(|window| window.matches(site.metadata))
    }

    fn open_window(&self) {
        self.open_windows.fetch_add(1, Ordering::Relaxed);
        self.profiler.request(|requests| requests.open_windows += 1);
    }

    #[inline]
    fn end_occurrences(&self, id: &Id, find: impl FindMetadata, end: fn(&Occurrences, &Id) -> u32) {
        let window = self.window().and_then(|_| self.window_of(self.site(id, find)?));
        if let Some(ended @ 1..) = window.map(|window| end(window, id)) {
            self.open_windows.fetch_sub(ended, Ordering::Relaxed);
            self.profiler.request(|requests| {
                requests.open_windows = requests.open_windows.saturating_sub(ended)
            });
        }
    }
}

/// A layer that `reload` takes away, or whose scope ends, withdraws its pause requests.
impl Drop for Active {
    fn drop(&mut self) {
        if self.plan.is_some() {
            let open_windows = *self.open_windows.get_mut();
            self.profiler.request(|requests| {
                requests.starts_paused = requests.starts_paused.saturating_sub(1);
                requests.open_windows = requests.open_windows.saturating_sub(open_windows);
            });
        }
    }
}
