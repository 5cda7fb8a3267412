//! Turns each thread's steps into the paths that it was in, and the entries that launched nothing.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracing::Metadata;

use super::collector::Collector;
use crate::activity::attribution::{History, LayerState, Step};
use crate::base::sync::lock;
use crate::record::{Consumer, MAX_DEPTH, Occurrence, Place, Position, Record, SpanPath, Thread};
use crate::report::ReportBuilder;
use crate::spans::LayerKey;

/// Above this many paths, the table starts again.
const MAX_PATHS: usize = 8192;

#[derive(Default)]
pub(super) struct Positions {
    threads: Vec<(Arc<History>, Stack)>,
    paths: Paths,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Paths {
    list: Vec<Node>,
    /// Places in `list`, by the parent's place and the address of the span's metadata.
    places: FxHashMap<(Option<u32>, usize), u32>,
}

struct Node {
    path: Arc<SpanPath>,
    exits: u64,
}

/// The spans that a thread is in.
#[derive(Default)]
struct Stack {
    layer: Option<LayerKey>,
    levels: Vec<Level>,
    /// The parents of the span that is entered next, innermost first.
    parents: Vec<(u64, &'static Metadata<'static>)>,
    /// The outermost span has too many parents to know its path.
    is_unknown: bool,
    /// When the spans last changed, and whether the builder has yet to be told.
    changed_ns: u64,
    is_untold: bool,
}

#[derive(Clone, Copy)]
struct Level {
    key: u64,
    span: &'static Metadata<'static>,
    /// `None` for a parent that is not entered.
    start_ns: Option<u64>,
    /// 0 until it is known.
    end_ns: u64,
    /// The path at this level, and whether the span is a part of it.
    path: Option<u32>,
    is_named: bool,
}

struct Output<'a> {
    thread: &'a Thread,
    builder: &'a mut ReportBuilder,
    reset_ns: u64,
}

impl Positions {
    /// Call it after taking the launches, so that it has the steps that came before them.
    pub(super) fn add_to(&mut self, collectors: &[Arc<Collector>]) {
        let Self { threads, paths, steps } = self;
        threads.extend(History::take_new().into_iter().map(|it| (it, Stack::default())));
        threads.retain_mut(|(history, stack)| {
            let is_alive = Arc::strong_count(history) > 1;
            history.take(steps);
            let is_same_run = |_: &Step, next: &Step| !matches!(next, Step::Restart { .. });
            for run in steps.chunk_by(is_same_run) {
                stack.replay(run, &history.thread, paths, collectors);
            }
            steps.clear();
            is_alive
        });
        if paths.list.len() > MAX_PATHS {
            *paths = Paths::default();
            threads.iter_mut().for_each(|(_, stack)| stack.find_paths_again(paths));
        }
    }
}

impl Paths {
    #[inline(always)]
    fn child(&mut self, parent: Option<u32>, span: &'static Metadata<'static>) -> u32 {
        let known = self.places.get(&(parent, std::ptr::from_ref(span).addr())).copied();
        known.unwrap_or_else(|| self.add_child(parent, span))
    }

    #[cold]
    fn add_child(&mut self, parent: Option<u32>, span: &'static Metadata<'static>) -> u32 {
        let (place, outer) =
            (self.list.len() as u32, parent.map(|it| &self.list[it as usize].path));
        self.list.push(Node { path: SpanPath::new(outer, span.name()), exits: 0 });
        self.places.insert((parent, std::ptr::from_ref(span).addr()), place);
        place
    }
}

impl Stack {
    /// Only the first of `steps` may be a restart.
    fn replay(
        &mut self,
        steps: &[Step],
        thread: &Thread,
        paths: &mut Paths,
        collectors: &[Arc<Collector>],
    ) {
        let find = |key| collectors.iter().find(|it| Some(it.layer.key) == key);
        if let Some(&Step::Restart { layer, ns, lost_ns }) = steps.first() {
            let before = self.layer.replace(layer).filter(|before| *before != layer);
            let from_ns = lost_ns.max(self.changed_ns);
            for collector in
                find(before).into_iter().chain(find(self.layer).filter(|_| lost_ns < ns))
            {
                let position = Position { thread, from_ns, place: Place::Unknown };
                lock(&collector.totals).builder.add(&Record::Position(position));
            }
            self.levels.clear();
            self.parents.clear();
            (self.is_unknown, self.changed_ns, self.is_untold) = (false, ns.max(from_ns), true);
        }
        let Some(collector) = find(self.layer) else { return };
        let totals = &mut *lock(&collector.totals);
        let out = &mut Output { thread, builder: &mut totals.builder, reset_ns: totals.reset_ns };
        for &step in steps {
            match step {
                Step::Restart { .. } => {}
                Step::Parent { key, span } => self.parents.push((key, span)),
                Step::Enter { key, span, start_ns, end_ns, .. } => {
                    self.leave_ended(start_ns, paths, out);
                    self.change_at(start_ns, paths, out);
                    if !self.parents.is_empty() {
                        self.push_parents(&collector.layer, paths);
                    }
                    let is_shown = collector.layer.selection.takes(span);
                    self.push(key, span, Some((start_ns, end_ns)), is_shown, paths);
                }
                Step::Exit { key, ns, has_launched } => {
                    self.leave_ended(u64::MAX, paths, out);
                    if self.levels.last().is_some_and(|top| top.key == key) {
                        self.leave(ns, has_launched, paths, out);
                    }
                }
            }
        }
        self.leave_ended(u64::MAX, paths, out);
        self.tell(paths, out);
    }

    /// Leaves the entries that are known to end by `ns`.
    #[inline(always)]
    fn leave_ended(&mut self, ns: u64, paths: &mut Paths, out: &mut Output<'_>) {
        while let Some(top) = self.levels.last().filter(|top| (1..=ns).contains(&top.end_ns)) {
            self.leave(top.end_ns, false, paths, out);
        }
    }

    #[inline(always)]
    fn leave(&mut self, ns: u64, has_launched: bool, paths: &mut Paths, out: &mut Output<'_>) {
        self.change_at(ns, paths, out);
        if let Some(Level { path: Some(place), start_ns: Some(start_ns), is_named: true, .. }) =
            self.levels.pop()
            && !self.is_unknown
        {
            let Node { path, exits } = &mut paths.list[place as usize];
            let index = std::mem::replace(exits, *exits + 1);
            if !has_launched && start_ns >= out.reset_ns {
                let cpu_ns = ns.saturating_sub(start_ns);
                let it =
                    Occurrence { path, index, fields: &[], quantities: &[], cpu_ns, work: None };
                out.builder.add(&Record::Occurrence(it));
            }
        }
        if self.levels.last().is_none_or(|top| top.start_ns.is_none()) {
            self.levels.clear();
            self.is_unknown = false;
        }
    }

    /// Call it before the spans change. Changes at one time make one position.
    #[inline(always)]
    fn change_at(&mut self, ns: u64, paths: &Paths, out: &mut Output<'_>) {
        if ns > self.changed_ns {
            self.tell(paths, out);
            self.changed_ns = ns;
        }
        self.is_untold = true;
    }

    #[inline(always)]
    fn tell(&mut self, paths: &Paths, Output { thread, builder, .. }: &mut Output<'_>) {
        if std::mem::take(&mut self.is_untold) {
            let place = match self.levels.last().and_then(|top| top.path) {
                _ if self.is_unknown => Place::Unknown,
                Some(place) => Place::Span(&paths.list[place as usize].path),
                None => Place::NoSpan,
            };
            builder.add(&Record::Position(Position { thread, from_ns: self.changed_ns, place }));
        }
    }

    fn push_parents(&mut self, layer: &LayerState, paths: &mut Paths) {
        self.is_unknown = self.parents.len() >= MAX_DEPTH;
        while let Some((key, span)) = self.parents.pop() {
            self.push(key, span, None, layer.hears(span), paths);
        }
    }

    /// Follows the rules by which a launch gets its path.
    #[inline(always)]
    fn push(
        &mut self,
        key: u64,
        span: &'static Metadata<'static>,
        time: Option<(u64, u64)>,
        is_shown: bool,
        paths: &mut Paths,
    ) {
        let outer = self.levels.last().and_then(|top| top.path);
        let mut named = self.levels.iter().filter(|level| level.is_named).enumerate();
        let is_named = is_shown && !named.any(|(at, it)| it.key == key || at + 1 == MAX_DEPTH);
        let path = if is_named { Some(paths.child(outer, span)) } else { outer };
        let (start_ns, end_ns) = (time.map(|it| it.0), time.map_or(0, |it| it.1));
        self.levels.push(Level { key, span, start_ns, end_ns, path, is_named });
    }

    fn find_paths_again(&mut self, paths: &mut Paths) {
        let mut path = None;
        for level in &mut self.levels {
            path = if level.is_named { Some(paths.child(path, level.span)) } else { path };
            level.path = path;
        }
    }
}
