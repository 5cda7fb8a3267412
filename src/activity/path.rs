//! Span paths, and the threads that launch from them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

/// Paths beyond this many share the report's "other" row. Events always carry the true path.
pub(crate) const MAX_PATHS: usize = 4096;

/// Spans deeper than this count as their ancestor at this depth.
pub(crate) const MAX_DEPTH: usize = 64;

/// The names of nested spans, outermost first.
#[derive(Debug)]
pub(crate) struct Path {
    /// Dense, stable and below [`MAX_PATHS`]; `None` for a path beyond that limit.
    /// A parent's is lower than its children's.
    pub(crate) index: Option<u32>,
    pub(crate) parent: Option<Arc<Path>>,
    pub(crate) name: &'static str,
    /// The names joined by `/`.
    pub(crate) text: Box<str>,
    depth: usize,
}

impl Path {
    /// A path that is only ever shown, never totalled.
    pub(crate) fn unlisted(names: &[&'static str]) -> Self {
        let name = names.last().copied().unwrap_or_default();
        Self { index: None, parent: None, name, text: names.join("/").into(), depth: names.len() }
    }
}

/// Gives equal paths one value.
#[derive(Default)]
pub(crate) struct Paths(FxHashMap<(Option<u32>, &'static str), Arc<Path>>);

impl Paths {
    pub(crate) fn child(&mut self, parent: Option<&Arc<Path>>, name: &'static str) -> Arc<Path> {
        if let Some(deepest) = parent.filter(|parent| parent.depth == MAX_DEPTH) {
            return Arc::clone(deepest);
        }
        let key = (parent.and_then(|parent| parent.index), name);
        let parent_is_listed = parent.is_none() || key.0.is_some();
        if parent_is_listed && let Some(path) = self.0.get(&key) {
            return Arc::clone(path);
        }
        let index = (self.0.len() < MAX_PATHS).then_some(self.0.len() as u32);
        let path = Arc::new(Path {
            index,
            parent: parent.cloned(),
            name,
            text: parent.map_or(name.into(), |parent| format!("{}/{name}", parent.text).into()),
            depth: parent.map_or(1, |parent| parent.depth + 1),
        });
        if index.is_some() {
            self.0.insert(key, Arc::clone(&path));
        }
        path
    }
}

/// A thread that entered spans or launched work.
#[derive(Debug)]
pub(crate) struct Thread {
    /// The kernel's id.
    pub(crate) id: u64,
    pub(crate) name: Box<str>,
}
