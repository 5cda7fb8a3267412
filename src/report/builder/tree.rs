//! A row for each span path, with a bounded number of rows.
//!
//! Paths with GPU work, paths with only positions or host calls, and paths inside captured graphs
//! each have a limit of their own, so that one kind cannot crowd out another.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::SpanPath;
use crate::report::model::OTHER;

/// Of each kind. Later paths share an `(other)` row under their nearest ancestor that has a row.
pub(super) const MAX_PATHS: usize = 4096;

/// The row of the whole process. Every other row's chain of parents ends with it.
pub(super) const ROOT: usize = 0;

/// The row of whatever belongs to no span.
pub(super) const UNATTRIBUTED: usize = 1;

/// In place of a row, where one is kept in 16 bits. There are at most 10 times `MAX_PATHS` rows.
pub(super) const NO_ROW: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum RowKind {
    /// GPU work was launched in it or inside it.
    #[default]
    Gpu,
    Host,
    /// Its GPU work came after the limit, so all that it has belongs to its parent's `(other)`.
    Folded,
    /// A span that was entered inside a capture, or the nameless row that holds a span's such rows.
    Captured,
}

/// Parents come before their children.
#[derive(Clone)]
pub(super) struct Tree {
    pub(super) rows: Vec<Row>,
    /// Each row's parent.
    pub(super) parents: Vec<usize>,
    gpu: Paths,
    host: Paths,
    captured: Paths,
}

#[derive(Clone, Default)]
pub(super) struct Row {
    pub(super) kind: RowKind,
    /// `None` for an `(other)` row, and for those that have no name.
    pub(super) path: Option<Arc<SpanPath>>,
    pub(super) is_overflow: bool,
    /// The number of names in its path.
    pub(super) depth: usize,
    /// For a captured row, the span that replayed it. Otherwise the row itself.
    pub(super) span_row: usize,
    children: FxHashMap<Box<str>, usize>,
    overflow_child: Option<usize>,
    captured_root: Option<usize>,
    pub(super) entries: u64,
    pub(super) cpu_ns: u64,
    /// Launches whose work has not come.
    pub(super) missing: i64,
    pub(super) is_partial: bool,
}

/// The row that a path is relative to, and the path's address.
type Key = (usize, usize);

const RECENT: usize = 64;

#[derive(Clone, Copy, Default)]
struct Recent {
    address: usize,
    base: u32,
    row: u32,
}

/// What is left of one kind's limit, and the rows that were looked up lately.
#[derive(Clone)]
struct Paths {
    spare: usize,
    /// In front of `rows`. No path has the address 0.
    recent: [Recent; RECENT],
    /// Each path is kept, so that no other gets its address.
    rows: FxHashMap<Key, (usize, Arc<SpanPath>)>,
}

impl Paths {
    fn new() -> Self {
        Self { spare: MAX_PATHS, recent: [Recent::default(); RECENT], rows: FxHashMap::default() }
    }

    #[inline(always)]
    fn get(&mut self, base: usize, path: &Arc<SpanPath>) -> Option<usize> {
        let address = Arc::as_ptr(path).addr();
        let recent = &mut self.recent[address / size_of::<Recent>() % RECENT];
        if recent.address != address || recent.base != base as u32 {
            let row = self.rows.get(&(base, address))?.0;
            *recent = Recent { address, base: base as u32, row: row as u32 };
        }
        Some(recent.row as usize)
    }

    fn remember(&mut self, base: usize, path: &Arc<SpanPath>, row: usize) -> usize {
        if self.rows.len() == 4 * MAX_PATHS {
            self.forget();
        }
        self.rows.insert((base, Arc::as_ptr(path).addr()), (row, Arc::clone(path)));
        row
    }

    fn forget(&mut self) {
        self.rows.clear();
        self.recent.fill(Recent::default());
    }

    /// Returns whether there was room for another row.
    fn take_one(&mut self) -> bool {
        self.spare.checked_sub(1).map(|spare| self.spare = spare).is_some()
    }
}

impl Tree {
    pub(super) fn new() -> Self {
        Self {
            rows: [ROOT, UNATTRIBUTED].map(|span_row| Row { span_row, ..Row::default() }).into(),
            parents: vec![ROOT; 2],
            gpu: Paths::new(),
            host: Paths::new(),
            captured: Paths::new(),
        }
    }

    /// The row of a path that has launched GPU work.
    #[inline]
    pub(super) fn gpu_row(&mut self, path: Option<&Arc<SpanPath>>) -> usize {
        let Some(path) = path else { return UNATTRIBUTED };
        self.gpu.get(ROOT, path).unwrap_or_else(|| self.add_gpu_row(path))
    }

    /// The row of a path that may launch nothing.
    #[inline]
    pub(super) fn any_row(&mut self, path: Option<&Arc<SpanPath>>) -> usize {
        let Some(path) = path else { return UNATTRIBUTED };
        self.host.get(ROOT, path).unwrap_or_else(|| self.add_any_row(path))
    }

    /// The row of a path inside a graph that the span of `span_row` replayed.
    #[inline]
    pub(super) fn captured_row(&mut self, span_row: usize, path: &Arc<SpanPath>) -> usize {
        self.captured.get(span_row, path).unwrap_or_else(|| self.add_captured_row(span_row, path))
    }

    #[cold]
    fn add_gpu_row(&mut self, path: &Arc<SpanPath>) -> usize {
        let parent = path.parent.as_ref().map_or(ROOT, |parent| self.gpu_row(Some(parent)));
        let row = match self.child(parent, path) {
            _ if self.rows[parent].is_overflow => parent,
            Some(row) if self.rows[row].kind == RowKind::Gpu => row,
            known if self.gpu.take_one() => {
                // Its positions may have gone to an `(other)` so far.
                if known.is_none() && self.host.spare == 0 {
                    self.host.forget();
                }
                self.host.spare += usize::from(known.is_some());
                known.unwrap_or_else(|| self.add_child(parent, path, RowKind::Gpu))
            }
            known => self.fold(parent, path, known),
        };
        self.rows[row].kind = RowKind::Gpu;
        self.gpu.remember(ROOT, path, row)
    }

    /// Keeps a path whose GPU work came after the limit from passing for one that has none.
    fn fold(&mut self, parent: usize, path: &Arc<SpanPath>, known: Option<usize>) -> usize {
        match known {
            Some(row) => self.rows[row].kind = RowKind::Folded,
            None if self.host.take_one() => _ = self.add_child(parent, path, RowKind::Folded),
            None => {}
        }
        self.overflow_child(parent, RowKind::Gpu)
    }

    #[cold]
    fn add_any_row(&mut self, path: &Arc<SpanPath>) -> usize {
        let parent = path.parent.as_ref().map_or(ROOT, |parent| self.any_row(Some(parent)));
        let row = match self.child(parent, path) {
            _ if self.rows[parent].is_overflow => parent,
            Some(row) => row,
            None if self.host.take_one() => self.add_child(parent, path, RowKind::Host),
            None => self.overflow_child(parent, RowKind::Host),
        };
        self.host.remember(ROOT, path, row)
    }

    #[cold]
    fn add_captured_row(&mut self, span_row: usize, path: &Arc<SpanPath>) -> usize {
        let parent = match (&path.parent, self.rows[span_row].captured_root) {
            (Some(parent), _) => self.captured_row(span_row, parent),
            (None, Some(root)) => root,
            (None, None) => {
                let root = self.push(span_row, Row { kind: RowKind::Captured, ..Row::default() });
                *self.rows[span_row].captured_root.insert(root)
            }
        };
        let row = match self.child(parent, path) {
            _ if self.rows[parent].is_overflow => parent,
            Some(row) => row,
            None if self.captured.take_one() => self.add_child(parent, path, RowKind::Captured),
            None => self.overflow_child(parent, RowKind::Captured),
        };
        self.captured.remember(span_row, path, row)
    }

    fn child(&self, parent: usize, path: &SpanPath) -> Option<usize> {
        let (above, name) = (&self.rows[parent], path.name());
        if name == OTHER { above.overflow_child } else { above.children.get(name).copied() }
    }

    fn add_child(&mut self, parent: usize, path: &Arc<SpanPath>, kind: RowKind) -> usize {
        // A span that is really called `(other)` must not give a second row of that name.
        if path.name() == OTHER {
            return self.overflow_child(parent, kind);
        }
        let row = self.push(parent, Row { kind, path: Some(Arc::clone(path)), ..Row::default() });
        self.rows[parent].children.insert(path.name().into(), row);
        row
    }

    fn overflow_child(&mut self, parent: usize, kind: RowKind) -> usize {
        self.rows[parent].overflow_child.unwrap_or_else(|| {
            let row = self.push(parent, Row { kind, is_overflow: true, ..Row::default() });
            *self.rows[parent].overflow_child.insert(row)
        })
    }

    fn push(&mut self, parent: usize, row: Row) -> usize {
        let index = self.rows.len();
        let is_captured = row.kind == RowKind::Captured;
        let span_row = if is_captured { self.rows[parent].span_row } else { index };
        self.rows.push(Row { span_row, depth: self.rows[parent].depth + 1, ..row });
        self.parents.push(parent);
        index
    }

    /// Whether `path` shares an `(other)` row with its parent.
    #[inline(always)]
    pub(super) fn shares_parents_row(&mut self, path: &SpanPath, row: usize) -> bool {
        self.rows[row].is_overflow && self.gpu_row(path.parent.as_ref()) == row
    }

    /// Marks the path's row as incomplete. It adds no row: the work may be from before the start.
    pub(super) fn mark_partial(&mut self, path: &SpanPath) {
        if let Some(row) = self.find_gpu_row(path) {
            self.rows[row].is_partial = true;
        }
    }

    fn find_gpu_row(&self, path: &SpanPath) -> Option<usize> {
        let parent = path.parent.as_ref().map_or(Some(ROOT), |parent| self.find_gpu_row(parent))?;
        let above = &self.rows[parent];
        let candidates =
            [self.child(parent, path), above.overflow_child, above.is_overflow.then_some(parent)];
        candidates.into_iter().flatten().find(|&row| self.rows[row].kind == RowKind::Gpu)
    }

    /// For each row, the one that the report shows it in: itself, unless it is, or is inside, a
    /// folded one.
    pub(super) fn shown_rows(&self) -> Vec<usize> {
        let mut shown = vec![ROOT];
        for (row, &parent) in self.parents.iter().enumerate().skip(1) {
            shown.push(match self.rows[row].kind {
                _ if shown[parent] != parent => shown[parent],
                RowKind::Folded => self.rows[parent].overflow_child.unwrap_or(row),
                _ => row,
            });
        }
        shown
    }

    /// The names of a row's path. That of a captured row begins inside its capture.
    pub(super) fn names(&self, row: usize) -> Vec<String> {
        let ancestry = std::iter::successors(Some(row), |&row| Some(self.parents[row]));
        let names = ancestry.map(|row| &self.rows[row]).map_while(|row| {
            row.path.as_ref().map(|path| path.name()).or(row.is_overflow.then_some(OTHER))
        });
        let mut names: Vec<_> = names.map(String::from).collect();
        names.reverse();
        names
    }
}
