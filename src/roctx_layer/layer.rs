//! [`RoctxLayer`]: its options, and the choice between the fast path and [`Active`].

use std::fmt;

use once_cell::sync::{Lazy, OnceCell};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use super::active::{Active, Options};
use super::{callsite, diagnose, label_cache};
use crate::base::{ENABLED, env};
use crate::capture::{Capture, listeners, plan};
use crate::roctx::fast_path::{self, Naming};
use crate::roctx::{Recorder, session, teardown};
use crate::spans::LayerKey;
use crate::spans::idle::{Idle, free_when_idle};

const FIELDS_VARIABLE: &str = "TRACING_ROCTX_FIELDS";

/// Sends spans, events and thread names to AMD's profiler.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// // Run with: rocprofv3 --marker-trace --kernel-trace -- ./app
/// let _guard = tracing_roctx::exit_guard();
/// tracing_subscriber::registry().with(tracing_roctx::RoctxLayer::new()).init();
/// ```
///
/// Each entry of a span is a range, so an async span shows the time that it really ran, on the
/// thread that ran it. An event is a mark. With no profiler the layer is idle: it takes nothing
/// from other layers, and when added last it enables no callsite.
///
/// # What does not map
/// - roctx is a strict stack. When a span leaves out of order, the ranges above it are ended and
///   begun again, so they show in two pieces.
/// - When a span's guard is dropped on another thread, as over an `.await`, its range ends only at
///   the next entry, exit or mark on the thread that entered.
/// - In labels, quotes become backticks, `;` becomes `,` and control characters become spaces, and
///   text beyond 1,024 bytes is cut. rocprofv3 would otherwise damage or lose the trace.
pub struct RoctxLayer {
    /// Made when the layer joins a subscriber, by when all options are known.
    active: OnceCell<Option<Active>>,
    layer_key: LayerKey,
    options: Options,
    capture: Capture,
    recorder: Option<Recorder>,
    idle: Option<Idle>,
}

impl RoctxLayer {
    /// Looks for a profiler and loads its roctx library. It cannot fail;
    /// [`status`](crate::status()) tells what it found.
    ///
    /// Call it on the main thread, before starting others: AMD's library changes environment
    /// variables as it starts.
    #[must_use]
    pub fn new() -> Self {
        let is_idle = session::profiler().is_none();
        if !env::is_off() {
            // Read now, so that a bad value is named at start-up and in the status.
            env::switch(FIELDS_VARIABLE);
            Lazy::force(&callsite::FILTER);
            plan::resolve(Capture::All);
            teardown::at_exit(diagnose::explain_at_exit);
        }
        session::log_status_if_asked();
        Self {
            active: OnceCell::new(),
            layer_key: LayerKey::new(),
            options: Options {
                fields: false,
                target: false,
                events: true,
                naming: Naming::On,
                lifetime_ranges: false,
            },
            capture: Capture::All,
            recorder: None,
            idle: is_idle.then(Idle::new),
        }
    }

    /// Shows fields, as `name{a=1 b=two}` and `message a=1 b=two`. `TRACING_ROCTX_FIELDS` overrides it.
    ///
    /// Off by default, because rocprof groups by label, and fields cost time and may be private.
    /// Values that a span is given while [capture](crate::capture) is paused are not shown.
    #[must_use]
    pub fn with_fields(self, shown: bool) -> Self {
        self.with(|layer| layer.options.fields = shown)
    }

    /// Leads each label with its target, as `target::name`. Off by default.
    #[must_use]
    pub fn with_target(self, shown: bool) -> Self {
        self.with(|layer| layer.options.target = shown)
    }

    /// Makes a mark of each event, labelled with its message, or its name if it has none. On by
    /// default.
    #[must_use]
    pub fn with_events(self, shown: bool) -> Self {
        self.with(|layer| layer.options.events = shown)
    }

    /// Names each thread, and puts the mark `thread: NAME` before its first range. On by default.
    #[must_use]
    pub fn with_thread_names(self, shown: bool) -> Self {
        self.with(|layer| layer.options.naming = if shown { Naming::On } else { Naming::Off })
    }

    /// Adds one range from each span's creation to its close, which shows an async span's waiting
    /// too. Off by default.
    ///
    /// From ROCm 7.0 it shows as two marks, as with [`roctx::start`](crate::roctx::start).
    /// [`ActivityLayer`](crate::ActivityLayer) delays a close until the span's GPU work is in.
    #[must_use]
    pub fn with_lifetime_ranges(self, shown: bool) -> Self {
        self.with(|layer| layer.options.lifetime_ranges = shown)
    }

    /// Sends everything to `recorder` in place of a profiler.
    #[must_use]
    pub fn with_recorder(self, recorder: Recorder) -> Self {
        self.with(|layer| {
            layer.recorder = Some(recorder);
            layer.idle = env::is_off().then(Idle::new);
        })
    }

    /// Collects only in regions or in a window, pausing the profiler for the whole process from
    /// when the layer joins a subscriber. `TRACING_ROCTX_CAPTURE` overrides it.
    #[must_use]
    pub fn with_capture(self, capture: impl Into<Capture>) -> Self {
        self.with(|layer| layer.capture = capture.into())
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        // Through `reload`, a layer that has run already can be given new options.
        if self.active.take().is_some() {
            self.layer_key = LayerKey::new();
        }
        change(&mut self);
        self
    }

    #[inline]
    fn idle(&self) -> Option<&Idle> {
        self.idle.as_ref()
    }

    #[inline(always)]
    fn active(&self) -> Option<&Active> {
        if !ENABLED {
            return None;
        }
        self.active.get_or_init(|| self.activate()).as_ref()
    }

    #[cold]
    fn activate(&self) -> Option<Active> {
        if env::is_off() {
            return None;
        }
        let can_pause = self.recorder.is_some() || session::pausable().is_ok();
        let capture = plan::resolve(self.capture.clone());
        if !can_pause && capture.as_ref().is_some_and(|capture| *capture != Capture::All) {
            diagnose::note(diagnose::DEFERRED_WARNING);
        }
        let profiler = match &self.recorder {
            Some(recorder) => &recorder.profiler,
            None => session::profiler()?,
        };
        let fields = env::switch(FIELDS_VARIABLE).unwrap_or(self.options.fields);
        let options = Options { fields, ..self.options };
        let active =
            Active::new(profiler.clone(), options, self.layer_key, capture.filter(|_| can_pause));
        if can_pause {
            listeners::add(profiler);
        }
        Some(active)
    }
}

/// The slow paths. They are out of line and take few words, so that the fast path needs no stack.
impl RoctxLayer {
    #[cold]
    #[inline(never)]
    fn new_span(&self, attributes: &Attributes<'_>, id: Id) {
        self.active().inspect(|active| active.new_span(attributes, &id));
    }

    #[cold]
    #[inline(never)]
    fn enter<S: Subscriber + for<'a> LookupSpan<'a>>(&self, key: u64, context: Context<'_, S>) {
        if let Some((active, id)) = self.active().zip(self.layer_key.id(key)) {
            active.enter(&id, || context.metadata(&id));
        }
    }

    #[cold]
    #[inline(never)]
    fn exit<S: Subscriber + for<'a> LookupSpan<'a>>(&self, key: u64, context: Context<'_, S>) {
        if let Some((active, id)) = self.active().zip(self.layer_key.id(key)) {
            active.exit(&id, || context.metadata(&id));
        }
    }

    #[cold]
    #[inline(never)]
    fn close<S: Subscriber + for<'a> LookupSpan<'a>>(&self, id: Id, context: Context<'_, S>) {
        self.active().inspect(|active| active.close(&id, || context.metadata(&id)));
    }
}

impl Default for RoctxLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RoctxLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoctxLayer")
            .field("is_idle", &self.idle.is_some())
            .field("options", &self.options)
            .field("capture", &self.capture)
            .finish_non_exhaustive()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RoctxLayer {
    fn on_layer(&mut self, _: &mut S) {
        self.active();
    }

    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        diagnose::give_deferred_warning();
        if let Some(idle) = &self.idle {
            idle.registered::<Self, S>(dispatch);
        }
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, _: Context<'_, S>) {
        let callsite = self.layer_key.callsite_key(attributes.metadata());
        if ENABLED && !label_cache::copy_to_span(callsite, self.layer_key.key(id)) {
            self.new_span(attributes, id.clone());
        }
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.active().inspect(|active| active.record(id, values, || context.metadata(id)));
    }

    #[inline]
    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        let (layer, key) = (self.layer_key, self.layer_key.key(id));
        if ENABLED && !label_cache::of_span(key).is_some_and(|it| fast_path::push(layer, key, it)) {
            self.enter(key, context);
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        let key = self.layer_key.key(id);
        if ENABLED && !fast_path::pop(key) {
            self.exit(key, context);
        }
    }

    #[inline]
    fn on_close(&self, id: Id, context: Context<'_, S>) {
        if ENABLED && fast_path::just_popped() != self.layer_key.key(&id) {
            self.close(id, context);
        }
    }

    #[inline]
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(active) = self.active() {
            active.event(event);
        }
    }

    free_when_idle!();
}
