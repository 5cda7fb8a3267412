//! Turns each thread's steps into the paths that it was in, and the entries that launched nothing.

use std::sync::Arc;

use tracing::Metadata;

use super::collector::Collector;
use super::totals::RunningTotals;
use crate::activity::attribution::{History, LayerState, Step};
use crate::base::sync::lock;
use crate::record::{Consumer, MAX_DEPTH, Occurrence, Place, Position, Record, SpanPath, Thread};
use crate::spans::LayerKey;

/// Above this many paths, the table starts again.
const MAX_PATHS: usize = 8192;
/// The builder gets so many steps' positions together, while they are still in the cache.
const STEPS_TOGETHER: usize = 512;

/// A path's place in [`Paths`], or one of the two below.
type PathId = u32;
const NO_SPAN: PathId = PathId::MAX;
/// The outermost span has too many parents to know its path.
const UNKNOWN: PathId = PathId::MAX - 1;

#[derive(Default)]
pub(super) struct Positions {
    threads: Vec<FollowedThread>,
    paths: Paths,
    /// Each is a time and the path from then on, which the builder has yet to be told.
    changes: Vec<(u64, PathId)>,
}

struct FollowedThread {
    history: Arc<History>,
    /// Swapped with the history's list.
    steps: Vec<Step>,
    stack: Stack,
}

#[derive(Default)]
struct Paths {
    list: Vec<Node>,
    outermost: Children,
}

struct Node {
    path: Arc<SpanPath>,
    exits: u64,
    children: Children,
}

/// Each by its span. The frequent ones come first.
type Children = Vec<(&'static Metadata<'static>, PathId)>;

/// The spans that a thread is in.
#[derive(Default)]
struct Stack {
    layer: Option<LayerKey>,
    levels: Vec<Level>,
    /// The parents of the span that is entered next, innermost first.
    parents: Vec<(u64, &'static Metadata<'static>)>,
    /// When the spans last changed.
    changed_ns: u64,
}

#[derive(Clone, Copy)]
struct Level {
    key: u64,
    span: &'static Metadata<'static>,
    start_ns: u64,
    /// 0 until it is known.
    end_ns: u64,
    /// The path at this level, its number of names, and whether the span is one of them.
    path: PathId,
    depth: u8,
    is_named: bool,
    /// False for a parent of the outermost span.
    is_entered: bool,
}

/// Follows some steps of one thread in one layer.
struct Replay<'a> {
    stack: &'a mut Stack,
    paths: &'a mut Paths,
    changes: &'a mut Vec<(u64, PathId)>,
    layer: &'a LayerState,
    totals: &'a mut RunningTotals,
}

impl Positions {
    /// Call it after taking the launches, so that it has the steps that came before them.
    pub(super) fn add_to(&mut self, collectors: &[Arc<Collector>]) {
        let Self { threads, paths, changes } = self;
        threads.extend(History::take_new().into_iter().map(|history| FollowedThread {
            history,
            steps: Vec::new(),
            stack: Stack::default(),
        }));
        threads.retain_mut(|FollowedThread { history, steps, stack }| {
            let is_alive = Arc::strong_count(history) > 1;
            history.take(steps);
            let (thread, mut rest) = (&*history.thread, &steps[..]);
            while let Some(&first) = rest.first() {
                if let Step::Restart { layer, ns, lost_ns } = first {
                    stack.restart(layer, lost_ns..ns, thread, collectors);
                }
                let count = find(collectors, stack.layer).map_or(1, |collector| {
                    let (layer, totals) = (&*collector.layer, &mut *lock(&collector.totals));
                    Replay { stack, paths, changes, layer, totals }.follow(rest, thread)
                });
                rest = &rest[count..];
            }
            is_alive
        });
        if paths.list.len() > MAX_PATHS {
            *paths = Paths::default();
            threads.iter_mut().for_each(|thread| thread.stack.find_paths_again(paths));
        }
    }
}

fn find(collectors: &[Arc<Collector>], key: Option<LayerKey>) -> Option<&Arc<Collector>> {
    collectors.iter().find(|it| Some(it.layer.key) == key)
}

impl Paths {
    #[inline(always)]
    fn children(&mut self, parent: PathId) -> &mut Children {
        self.list.get_mut(parent as usize).map_or(&mut self.outermost, |node| &mut node.children)
    }

    #[inline(always)]
    fn child(&mut self, parent: PathId, span: &'static Metadata<'static>) -> PathId {
        if parent == UNKNOWN {
            return UNKNOWN;
        }
        let children = self.children(parent);
        let Some(at) = children.iter().position(|it| std::ptr::eq(it.0, span)) else {
            return self.add_child(parent, span);
        };
        let id = children[at].1;
        if at > 0 {
            children.swap(at, at / 2);
        }
        id
    }

    #[cold]
    fn add_child(&mut self, parent: PathId, span: &'static Metadata<'static>) -> PathId {
        let (id, outer) = (self.list.len() as PathId, self.list.get(parent as usize));
        let path = SpanPath::new(outer.map(|it| &it.path), span.name());
        self.list.push(Node { path, exits: 0, children: Vec::new() });
        self.children(parent).push((span, id));
        id
    }

    #[inline(always)]
    fn place(&self, id: PathId) -> Place<'_> {
        match self.list.get(id as usize) {
            Some(node) => Place::Span(&node.path),
            None if id == NO_SPAN => Place::NoSpan,
            None => Place::Unknown,
        }
    }
}

impl Stack {
    /// The steps of the time `lost` are missing.
    fn restart(
        &mut self,
        layer: LayerKey,
        lost: std::ops::Range<u64>,
        thread: &Thread,
        collectors: &[Arc<Collector>],
    ) {
        let before = self.layer.replace(layer).filter(|before| *before != layer);
        let from_ns = lost.start.max(self.changed_ns);
        for layer in [before, self.layer.filter(|_| !lost.is_empty())] {
            if let Some(collector) = find(collectors, layer) {
                let position = Position { thread, from_ns, place: Place::Unknown };
                lock(&collector.totals).builder.add(&Record::Position(position));
            }
        }
        self.levels.clear();
        self.parents.clear();
        self.changed_ns = lost.end.max(from_ns);
    }

    fn find_paths_again(&mut self, paths: &mut Paths) {
        let mut path = NO_SPAN;
        for level in self.levels.iter_mut().filter(|level| level.path != UNKNOWN) {
            path = if level.is_named { paths.child(path, level.span) } else { path };
            level.path = path;
        }
    }
}

impl Replay<'_> {
    /// Follows at least one of `steps`, and returns how many. Only the first may be a restart.
    fn follow(mut self, steps: &[Step], thread: &Thread) -> usize {
        let (mut count, together) = (0, &steps[..steps.len().min(STEPS_TOGETHER)]);
        while let Some(step) = together.get(count) {
            match *step {
                Step::Restart { ns, .. } if count == 0 => self.change_at(ns, NO_SPAN),
                Step::Restart { .. } => break,
                Step::Parent { key, span } => self.stack.parents.push((key, span)),
                Step::Enter { key, span, start_ns, end_ns, .. } => {
                    self.leave_ended(start_ns);
                    self.enter(key, span, start_ns, end_ns);
                }
                Step::Exit { key, ns, has_launched } => {
                    self.leave_ended(u64::MAX);
                    if let Some(top) = self.stack.levels.pop_if(|top| top.key == key) {
                        self.end(top, ns, has_launched);
                    }
                    count += self.follow_innermost(&together[count + 1..]);
                }
            }
            count += 1;
        }
        // Any other step may be inside an entry whose end is known already.
        if steps.get(count).is_none_or(|next| matches!(next, Step::Restart { .. })) {
            self.leave_ended(u64::MAX);
        }
        let places = self.changes.iter().map(|&(ns, path)| (ns, self.paths.place(path)));
        self.totals.builder.add_positions(thread, places);
        self.changes.clear();
        count
    }

    /// Follows the first of `steps` for as long as they are the usual entries: those that launched
    /// work and have none inside them. Returns how many steps that was.
    #[inline(never)]
    fn follow_innermost(&mut self, steps: &[Step]) -> usize {
        let Stack { levels, parents, changed_ns, .. } = self.stack;
        let is_usual = |top: &&Level| {
            top.end_ns == 0 && usize::from(top.depth) < MAX_DEPTH && top.path != UNKNOWN
        };
        let Some(&Level { path: outer, .. }) = levels.last().filter(is_usual) else { return 0 };
        let mut rest = steps;
        while let &[Step::Enter { key, span, start_ns, end_ns: 0, .. }, exit, ..] = rest
            && let Step::Exit { key: left, ns, has_launched: true } = exit
            && left == key
            && (*changed_ns < start_ns && start_ns < ns)
            && parents.is_empty()
            && self.layer.selection.takes(span)
            && levels.iter().all(|level| level.key != key)
        {
            let path = self.paths.child(outer, span);
            self.paths.list[path as usize].exits += 1;
            self.changes.push((start_ns, path));
            self.changes.push((ns, outer));
            (*changed_ns, rest) = (ns, &rest[2..]);
        }
        steps.len() - rest.len()
    }

    #[inline(always)]
    fn enter(&mut self, key: u64, span: &'static Metadata<'static>, start_ns: u64, end_ns: u64) {
        if !self.stack.parents.is_empty() {
            self.push_parents();
        }
        let level = self.level_of(key, span, self.layer.selection.takes(span));
        self.change_at(start_ns, level.path);
        self.stack.levels.push(Level { start_ns, end_ns, is_entered: true, ..level });
    }

    #[cold]
    fn push_parents(&mut self) {
        let is_unknown = self.stack.parents.len() >= MAX_DEPTH;
        while let Some((key, span)) = self.stack.parents.pop() {
            let level = self.level_of(key, span, self.layer.hears(span));
            self.stack.levels.push(if is_unknown {
                Level { path: UNKNOWN, ..level }
            } else {
                level
            });
        }
    }

    /// Follows the rules by which a launch gets its path.
    #[inline(always)]
    fn level_of(&mut self, key: u64, span: &'static Metadata<'static>, is_shown: bool) -> Level {
        let levels = &self.stack.levels;
        let (outer, depth) = levels.last().map_or((NO_SPAN, 0), |top| (top.path, top.depth));
        let is_named = is_shown
            && usize::from(depth) < MAX_DEPTH
            && !levels.iter().any(|it| it.key == key && it.is_named);
        let path = if is_named { self.paths.child(outer, span) } else { outer };
        let depth = depth + u8::from(is_named);
        Level { key, span, start_ns: 0, end_ns: 0, path, depth, is_named, is_entered: false }
    }

    /// Leaves the entries that are known to end by `ns`.
    #[inline(always)]
    fn leave_ended(&mut self, ns: u64) {
        while let Some(top) = self.stack.levels.pop_if(|top| top.end_ns.wrapping_sub(1) < ns) {
            self.end(top, top.end_ns, false);
        }
    }

    /// Ends an entry that is no longer on the stack.
    #[inline(always)]
    fn end(&mut self, level: Level, ns: u64, has_launched: bool) {
        let levels = &mut self.stack.levels;
        if let Level { path, start_ns, is_named: true, is_entered: true, .. } = level
            && let Some(Node { path, exits, .. }) = self.paths.list.get_mut(path as usize)
        {
            let index = std::mem::replace(exits, *exits + 1);
            if !has_launched && start_ns >= self.totals.reset_ns {
                add_quiet_occurrence(self.totals, path, index, ns.saturating_sub(start_ns));
            }
        }
        let outer = levels.last().filter(|top| top.is_entered).map(|top| top.path);
        if outer.is_none() {
            levels.clear();
        }
        self.change_at(ns, outer.unwrap_or(NO_SPAN));
    }

    /// Changes at one time make one position.
    #[inline(always)]
    fn change_at(&mut self, ns: u64, path: PathId) {
        if ns > self.stack.changed_ns {
            self.stack.changed_ns = ns;
        } else {
            self.changes.pop();
        }
        self.changes.push((self.stack.changed_ns, path));
    }
}

#[inline(never)]
fn add_quiet_occurrence(totals: &mut RunningTotals, path: &Arc<SpanPath>, index: u64, cpu_ns: u64) {
    let occurrence = Occurrence { path, index, fields: &[], quantities: &[], cpu_ns, work: None };
    totals.builder.add(&Record::Occurrence(occurrence));
}
