//! The chain of spans that a launch belongs to, which keeps them open until its work is in.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, fence};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tracing::span::Id;
use tracing::{Dispatch, Subscriber};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::{LookupSpan, SpanData};

use super::ended::CarriedEntry;
use super::layer_state::LayerState;
use super::paths::PathTable;
use super::span_total::{Place, SpanTotal};
use super::work::Work;
use crate::base::os;
use crate::base::sync::{ForkSafeMutex, lock};
use crate::record::{MAX_DEPTH, RawOp, SpanPath};

/// Whom a launch belongs to.
#[derive(Clone, Default)]
pub(crate) enum Owner {
    Span(Arc<Scope>),
    NoSpan(Arc<LayerState>),
    /// No layer collects it.
    #[default]
    Nobody,
}

impl Owner {
    #[inline]
    pub(crate) fn layer(&self) -> Option<&Arc<LayerState>> {
        match self {
            Self::Span(scope) => Some(&scope.layer),
            Self::NoSpan(layer) => Some(layer),
            Self::Nobody => None,
        }
    }

    #[inline]
    pub(crate) fn scope(&self) -> Option<&Arc<Scope>> {
        if let Self::Span(scope) = self { Some(scope) } else { None }
    }

    #[inline]
    pub(crate) fn path(&self) -> Option<&Arc<SpanPath>> {
        self.scope().map(|scope| &scope.path)
    }
}

/// A scope that was taken for use on another thread.
#[derive(Clone)]
pub(crate) struct Carried {
    pub(crate) scope: Arc<Scope>,
    /// The id of the thread whose work it is.
    pub(crate) for_thread: u64,
    pub(crate) is_fused: bool,
}

/// One span at one place in a path. It holds the span open until it is dropped.
pub(crate) struct Scope {
    pub(crate) layer: Arc<LayerState>,
    pub(crate) parent: Option<Arc<Scope>>,
    pub(crate) path: Arc<SpanPath>,
    pub(crate) total: Arc<SpanTotal>,
    /// Where a window counts entries, the total of this one.
    entry_total: Option<Arc<SpanTotal>>,
    pub(crate) id: Id,
    /// Whether it is inside a chosen occurrence of the capture window; `None` if inside none.
    pub(crate) is_chosen: Option<bool>,
    has_launched: AtomicBool,
    /// When its thread entered the span, or `u64::MAX` for a parent that it did not enter.
    pub(crate) start_ns: u64,
    /// Another thread may launch in it, also after the entry has ended.
    is_carried: AtomicBool,
    /// Such an entry, until the first launch.
    ended: Mutex<Option<Box<CarriedEntry>>>,
    /// `start_ns` until the thread leaves the span, and then `u64::MAX`.
    pub(super) entered_ns: AtomicU64,
    /// It keeps the span open, as it does unless too many are being kept.
    is_held: bool,
    /// The subscriber. Only the outermost scope that is held has it.
    dispatch: Option<Dispatch>,
    /// [`Releases`] will let the span close.
    is_hold_taken: AtomicBool,
    /// It is the copy of another, for launches that are no longer waited for.
    is_released: bool,
    without_holds: OnceLock<Arc<Scope>>,
}

impl Scope {
    /// This scope and those around it, innermost first.
    pub(crate) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    /// The totals of this span and of those around it. The first is this span's own.
    #[inline]
    pub(crate) fn totals(&self) -> impl Iterator<Item = &Arc<SpanTotal>> {
        self.chain().flat_map(|scope| std::iter::once(&scope.total).chain(&scope.entry_total))
    }

    /// Adds an operation to this span alone.
    #[inline(always)]
    pub(crate) fn add_op(&self, raw: &RawOp, watermark_ns: u64) {
        self.total.add_op(raw, watermark_ns);
        if let Some(total) = &self.entry_total {
            total.add_op(raw, watermark_ns);
        }
    }

    /// Changes the number of launches whose work this span and those around it lack.
    pub(crate) fn add_unanswered(&self, change: i64, watermark_ns: u64) {
        let mut work = Work::default();
        work.sums.unanswered = change;
        self.totals().for_each(|total| total.add(&work, watermark_ns));
    }

    /// The same for all calls in one occurrence of the span.
    pub(crate) fn occurrence(&self) -> u64 {
        self.entry_total.as_ref().unwrap_or(&self.total).serial()
    }

    /// Returns the path if work has been launched in the entry.
    pub(super) fn end_entry(&self, time: Range<u64>) -> Option<Arc<SpanPath>> {
        self.entered_ns.store(u64::MAX, Relaxed);
        let cpu_ns = time.end.saturating_sub(time.start);
        self.total.cpu_ns.fetch_add(cpu_ns, Relaxed);
        if let Some(entry) = &self.entry_total {
            entry.cpu_ns.store(cpu_ns, Relaxed);
            if let Some(fields) = self.total.details().map(|it| it.fields.of_occurrence()) {
                entry.details_or_default().fields = fields;
            }
        }
        if self.is_carried.load(Relaxed) {
            let mut ended = lock(&self.ended);
            if !self.has_launched() {
                *ended = Some(Box::new(CarriedEntry { path: Arc::clone(&self.path), time }));
                return None;
            }
        }
        self.has_launched().then(|| Arc::clone(&self.path))
    }

    pub(super) fn mark_carried(&self) {
        let uncarried = self.chain().take_while(|scope| !scope.is_carried.load(Relaxed));
        uncarried.for_each(|scope| scope.is_carried.store(true, Relaxed));
    }

    /// Notes that this span, and those around it, have or may have work that was not collected.
    pub(crate) fn mark_partial(&self) {
        self.layer.totals.mark_totals_partial(self.totals());
    }

    /// The innermost path around this scope whose row in the report lacks work, given that the
    /// scope has been taking launches since `since_ns`.
    pub(crate) fn partial_path(&self, since_ns: u64) -> Option<Arc<SpanPath>> {
        if !self.layer.pauses.none_since(since_ns) {
            self.mark_partial();
            if self.has_launched() {
                return Some(Arc::clone(&self.path));
            }
        }
        self.layer.totals.has_partial().then(|| self.total.partial_path())?
    }

    /// A copy of the chain that keeps no span open.
    pub(crate) fn without_holds(&self) -> Arc<Self> {
        let copy = || {
            Arc::new(Self {
                layer: Arc::clone(&self.layer),
                parent: self.parent.as_deref().map(Self::without_holds),
                path: Arc::clone(&self.path),
                total: Arc::clone(&self.total),
                entry_total: self.entry_total.clone(),
                id: self.id.clone(),
                is_carried: AtomicBool::new(false),
                ended: Mutex::default(),
                is_released: true,
                has_launched: AtomicBool::new(true),
                entered_ns: AtomicU64::new(u64::MAX),
                is_held: false,
                dispatch: None,
                is_hold_taken: AtomicBool::new(false),
                without_holds: OnceLock::new(),
                ..*self
            })
        };
        Arc::clone(self.without_holds.get_or_init(copy))
    }

    /// The span, if an event may name it as its parent.
    pub(crate) fn held_id(&self) -> Option<Id> {
        self.is_held.then(|| self.id.clone())
    }

    /// Passes on the entry's occurrence, and lets the span close.
    #[inline(never)]
    fn release(&self) {
        if let Some(entry) = self.entry_total.as_ref().and_then(|it| it.take_occurrence()) {
            self.layer.ended.add_occurrence(entry);
        }
        let is_holding = self.is_held && !self.is_hold_taken.load(Relaxed);
        if let Some(dispatch) = self.dispatch().filter(|_| is_holding) {
            self.layer.events.release_ids(dispatch, std::slice::from_ref(&self.id));
        }
    }

    fn dispatch(&self) -> Option<&Dispatch> {
        self.chain().find_map(|scope| scope.dispatch.as_ref())
    }

    pub(crate) fn has_launched(&self) -> bool {
        self.has_launched.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn mark_launched(&self) {
        if !self.has_launched() {
            self.mark_first_launch();
        }
    }

    #[inline(never)]
    fn mark_first_launch(&self) {
        for scope in self.chain().take_while(|scope| !scope.has_launched()) {
            scope.has_launched.store(true, Relaxed);
            scope.total.has_launched.store(true, Relaxed);
            scope.entry_total.iter().for_each(|total| total.has_launched.store(true, Relaxed));
            if scope.is_carried.load(Relaxed)
                && let Some(entry) = lock(&scope.ended).take()
            {
                scope.layer.ended.add_entry(*entry);
            }
        }
    }
}

/// The spans of dropped scopes, so that a layer's event thread is woken once for all of them.
#[derive(Default)]
pub(crate) struct Releases {
    layer: Option<(Arc<LayerState>, Dispatch)>,
    ids: Vec<Id>,
}

impl Releases {
    /// If this is the scope's last reference, takes over the release of its span. Returns whether it did.
    #[inline(always)]
    pub(crate) fn take_hold(&mut self, scope: &Arc<Scope>) -> bool {
        // Only a report can come by the last reference meanwhile, and it brings no work.
        if !scope.is_held || Arc::strong_count(scope) > 1 {
            return false;
        }
        if self.layer.is_none() {
            self.layer = scope.dispatch().map(|it| (Arc::clone(&scope.layer), it.clone()));
        }
        let is_ours = self.layer.as_ref().is_some_and(|it| Arc::ptr_eq(&it.0, &scope.layer));
        if is_ours {
            fence(Acquire);
            scope.is_hold_taken.store(true, Relaxed);
            self.ids.push(scope.id.clone());
        }
        is_ours
    }

    pub(crate) fn send(&mut self) {
        if let Some((layer, dispatch)) = self.layer.take() {
            layer.events.release_ids(&dispatch, &self.ids);
            self.ids.clear();
        }
    }
}

/// Closing a span runs the subscriber, so it is left to the event queue, which also puts it after
/// every event that names the span.
impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold the total's lock.
        if !self.is_released && !self.layer.events.is_forked() {
            self.total.remove_scope();
            if self.entry_total.is_some() || !*self.is_hold_taken.get_mut() {
                self.release();
            }
        }
    }
}

/// The scopes of span entries, so that a report can mark those that are open across a pause.
static ENTERED: ForkSafeMutex<Vec<Weak<Scope>>> = ForkSafeMutex::new(Vec::new());

pub(super) fn list_as_entered(scope: &Arc<Scope>, start_ns: u64) {
    scope.entered_ns.store(start_ns, Relaxed);
    let mut entered = ENTERED.lock();
    if entered.len() == entered.capacity() {
        entered.retain(|scope| scope.strong_count() > 0);
        let len = entered.len();
        entered.reserve(len.max(64));
    }
    entered.push(Arc::downgrade(scope));
}

/// The paths whose rows lack work, going by the layer's spans that threads are in now.
pub(crate) fn partial_paths(layer: &LayerState) -> Vec<Arc<SpanPath>> {
    let scopes: Vec<_> = ENTERED.lock().iter().filter_map(Weak::upgrade).collect();
    let scopes = scopes.iter().filter(|it| it.layer.key == layer.key && it.has_launched());
    scopes.filter_map(|scope| scope.partial_path(scope.entered_ns.load(Relaxed))).collect()
}

/// Makes scopes on a launching thread. It asks only the registry, never a layer.
pub(super) struct ScopeBuilder<'a> {
    pub(crate) layer: &'a Arc<LayerState>,
    pub(crate) dispatch: &'a Dispatch,
    pub(crate) registry: &'a Registry,
    pub(crate) paths: &'a mut PathTable,
}

impl ScopeBuilder<'_> {
    /// The scope of the parents of the span `id`.
    pub(crate) fn parents_of(&mut self, id: &Id) -> Option<Arc<Scope>> {
        let parents = self.registry.span(id)?.parent()?.scope().from_root();
        let layer = self.layer;
        let shown = parents.filter(|span| layer.hears(span.metadata()));
        shown.fold(None, |outer, span| self.inside(outer.as_ref(), &span.id(), None).or(outer))
    }

    /// `None` if the span adds nothing to the path: it is there already, has closed, or is too deep or verbose.
    /// `start_ns` is when the thread entered it, if it has.
    pub(crate) fn inside(
        &mut self,
        parent: Option<&Arc<Scope>>,
        id: &Id,
        start_ns: Option<u64>,
    ) -> Option<Arc<Scope>> {
        let outer = parent.into_iter().flat_map(|parent| parent.chain());
        if outer.enumerate().any(|(up, scope)| scope.id == *id || up + 1 == MAX_DEPTH) {
            return None;
        }
        let layer = self.layer;
        let metadata = self.registry.span_data(id)?.metadata();
        if !layer.selection.takes(metadata) {
            return None;
        }
        let is_held = layer.events.reserve_hold();
        if is_held {
            self.registry.clone_span(id);
        }
        let is_outermost_held = is_held && parent.is_none_or(|it| it.dispatch().is_none());
        let total = layer.totals.of(id, metadata, |other| self.registry.span_data(other).is_some());
        let choice = layer.selection.choice_of(id, metadata);
        let has_chosen_entries = choice.is_some() && layer.selection.counts_entries;
        let serial = self.paths.next_serial();
        let counted = self.paths.child(parent.map(|parent| &parent.path), metadata.name());
        let path = Arc::clone(&counted.path);
        let mut place = |has_chosen_entries| {
            counted.count += 1;
            Place {
                path: Arc::clone(&path),
                outer: parent.map(|parent| Arc::downgrade(&parent.total)),
                has_chosen_entries,
                since_ns: start_ns.unwrap_or_else(os::now_ns),
                index: choice.flatten().unwrap_or(counted.count - 1),
                serial,
            }
        };
        total.place.get_or_init(|| place(has_chosen_entries));
        let entry_total = (has_chosen_entries && start_ns.is_some()).then(|| {
            let entry = SpanTotal::new(metadata, false);
            entry.place.get_or_init(|| place(false));
            entry
        });
        total.add_scope();
        if !is_held {
            total.is_unheld.store(true, Relaxed);
        }
        Some(Arc::new(Scope {
            layer: Arc::clone(layer),
            is_chosen: choice
                .map(|number| number.is_some())
                .max(parent.and_then(|parent| parent.is_chosen)),
            parent: parent.cloned(),
            path,
            total,
            entry_total,
            id: id.clone(),
            start_ns: start_ns.unwrap_or(u64::MAX),
            is_carried: AtomicBool::new(false),
            ended: Mutex::default(),
            is_released: false,
            has_launched: AtomicBool::new(false),
            entered_ns: AtomicU64::new(u64::MAX),
            is_held,
            dispatch: is_outermost_held.then(|| self.dispatch.clone()),
            is_hold_taken: AtomicBool::new(false),
            without_holds: OnceLock::new(),
        }))
    }
}
