//! The span path of each range.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::nesting::{NONE, Nesting};
use crate::record::{MAX_DEPTH, SpanPath};
use crate::rocprof::interner::Interner;
use crate::rocprof::labels::span_name;
use crate::rocprof::trace::Trace;

/// A program that numbers its labels has a path for each range, so only this many are kept whole.
const MAX_CACHED: usize = 8192;

pub(super) struct Paths<'a> {
    names: Interner<&'a str>,
    /// Each path's parent, last name and depth.
    paths: Interner<(u32, u32, usize)>,
    of_ranges: Vec<u32>,
    cache: FxHashMap<u32, Arc<SpanPath>>,
}

impl<'a> Paths<'a> {
    pub(super) fn new(trace: &'a Trace, nesting: &Nesting) -> Self {
        let (mut names, mut paths) = (Interner::default(), Interner::default());
        let name = |label: &'a str| if label.is_empty() { "(no label)" } else { span_name(label) };
        let of_labels = Vec::from_iter(trace.labels.values().iter().map(|it| names.add(name(it))));
        let mut of_ranges: Vec<u32> = Vec::with_capacity(nesting.ranges.len());
        for (range, &parent) in nesting.ranges.iter().zip(&nesting.parents) {
            let parent = of_ranges.get(parent as usize).copied().unwrap_or(NONE);
            let depth = paths.values().get(parent as usize).map_or(0, |&(_, _, depth)| depth);
            of_ranges.push(match depth {
                MAX_DEPTH => parent,
                _ => paths.add((parent, of_labels[range.name as usize], depth + 1)),
            });
        }
        Self { names, paths, of_ranges, cache: FxHashMap::default() }
    }

    /// How many distinct paths there are.
    pub(super) fn count(&self) -> usize {
        self.paths.values().len()
    }

    /// The same number, below [`Self::count`], for all ranges of one path. `NONE` for no range.
    pub(super) fn number(&self, range: u32) -> u32 {
        self.of_ranges.get(range as usize).copied().unwrap_or(NONE)
    }

    /// Whether the range is nested so deep that it counts as its parent.
    pub(super) fn is_too_deep(&self, range: u32, nesting: &Nesting) -> bool {
        self.number(range) == self.number(nesting.parents[range as usize])
    }

    pub(super) fn of_range(&mut self, range: u32) -> Option<Arc<SpanPath>> {
        self.numbered(self.number(range))
    }

    fn numbered(&mut self, number: u32) -> Option<Arc<SpanPath>> {
        let &(parent, name, _) = self.paths.values().get(number as usize)?;
        if let Some(path) = self.cache.get(&number) {
            return Some(Arc::clone(path));
        }
        let path = SpanPath::new(self.numbered(parent).as_ref(), self.names[name]);
        if self.cache.len() == MAX_CACHED {
            self.cache.clear();
        }
        self.cache.insert(number, Arc::clone(&path));
        Some(path)
    }
}
