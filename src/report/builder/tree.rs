//! A row of sums for each span path, with a bounded number of rows.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::overlap::ROOT;
use crate::record::{Name, SpanPath};
use crate::report::model::{OTHER, Operation, Span, Totals};

/// Later paths share an `(other)` row under their nearest ancestor that has a row of its own.
pub(super) const MAX_PATHS: usize = 4096;

/// The row of the work that belongs to no span.
pub(super) const UNATTRIBUTED: usize = 1;

/// Parents come before their children.
#[derive(Clone)]
pub(super) struct Tree {
    pub(super) rows: Vec<Row>,
    /// Each row's parent.
    pub(super) parents: Vec<usize>,
    spare_paths: usize,
    /// Rows by the address of a path, which is kept so that no other path gets that address.
    by_address: FxHashMap<usize, (usize, Arc<SpanPath>)>,
}

#[derive(Clone, Default)]
pub(super) struct Row {
    name: Box<str>,
    is_overflow: bool,
    children: FxHashMap<Box<str>, usize>,
    overflow_child: Option<usize>,
    pub(super) entries: u64,
    pub(super) cpu_ns: u64,
    /// Launches whose work is not in `own`.
    pub(super) missing: i64,
    /// Without the rows inside it, and without busy and idle time.
    pub(super) own: Totals,
    /// Its own operations, indexed by kind.
    pub(super) named: [FxHashMap<Name, Operation>; 3],
    /// Those whose names came after the limit on names.
    pub(super) unnamed: [Option<Box<Operation>>; 3],
}

impl Tree {
    pub(super) fn new() -> Self {
        Self {
            rows: vec![Row::default(); 2],
            parents: vec![ROOT; 2],
            spare_paths: MAX_PATHS,
            by_address: FxHashMap::default(),
        }
    }

    #[inline]
    pub(super) fn row_of(&mut self, path: &Arc<SpanPath>) -> usize {
        match self.by_address.get(&Arc::as_ptr(path).addr()) {
            Some(&(row, _)) => row,
            None => self.find_or_add(path),
        }
    }

    /// Whether `path` shares an `(other)` row with its parent.
    pub(super) fn shares_parents_row(&mut self, path: &SpanPath, row: usize) -> bool {
        self.rows[row].is_overflow && path.parent.as_ref().is_some_and(|it| self.row_of(it) == row)
    }

    /// Marks the path's row as incomplete. It adds no row: the work may be from before the start.
    pub(super) fn mark_partial(&mut self, path: &SpanPath) {
        if let Some(row) = self.find(path) {
            self.rows[row].own.incomplete = true;
        }
    }

    fn find(&self, path: &SpanPath) -> Option<usize> {
        let parent = path.parent.as_ref().map_or(Some(ROOT), |parent| self.find(parent))?;
        self.child(parent, path.name())
    }

    fn child(&self, parent: usize, name: &str) -> Option<usize> {
        let above = &self.rows[parent];
        let child = above.children.get(name).copied().or(above.overflow_child);
        child.or(above.is_overflow.then_some(parent))
    }

    #[cold]
    fn find_or_add(&mut self, path: &Arc<SpanPath>) -> usize {
        let parent = path.parent.as_ref().map_or(ROOT, |parent| self.row_of(parent));
        let (name, new) = (path.name(), self.rows.len());
        let row = self.child(parent, name).unwrap_or(new);
        if row == new {
            let is_overflow = self.spare_paths == 0;
            if is_overflow {
                self.rows[parent].overflow_child = Some(row);
            } else {
                self.spare_paths -= 1;
                self.rows[parent].children.insert(name.into(), row);
            }
            let name = if is_overflow { OTHER } else { name }.into();
            self.rows.push(Row { name, is_overflow, ..Row::default() });
            self.parents.push(parent);
        }
        if self.by_address.len() == 2 * MAX_PATHS {
            self.by_address.clear();
        }
        self.by_address.insert(Arc::as_ptr(path).addr(), (row, Arc::clone(path)));
        row
    }

    /// Each row's totals, with those of the rows inside it.
    pub(super) fn totals(&self) -> Vec<Totals> {
        let own =
            |row: &Row| Totals { incomplete: row.own.incomplete || row.missing > 0, ..row.own };
        let mut totals: Vec<_> = self.rows.iter().map(own).collect();
        for row in (ROOT + 1..totals.len()).rev() {
            let child = totals[row];
            totals[self.parents[row]].add(&child);
        }
        totals
    }

    /// Moves a row's operations into the report's form.
    pub(super) fn take_span(&mut self, index: usize, total: Totals) -> Span {
        let ancestry = std::iter::successors(Some(index), |&row| Some(self.parents[row]));
        let names = ancestry.take_while(|&row| row > UNATTRIBUTED).map(|row| &*self.rows[row].name);
        let mut path: Vec<_> = names.map(String::from).collect();
        path.reverse();
        let row = &mut self.rows[index];
        let named = row.named.iter_mut().flat_map(|named| named.drain()).map(|(_, it)| it);
        let unnamed = row.unnamed.iter_mut().filter_map(|unnamed| Some(*unnamed.take()?));
        Span {
            path,
            entries: row.entries,
            cpu_ns: row.cpu_ns,
            own_gpu_ns: row.own.gpu_ns,
            total,
            operations: named.chain(unnamed).collect(),
            ..Span::default()
        }
    }
}
