//! Gives equal span paths one shared value, so that a launch need not build its own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::SpanPath;

/// At this many paths the table starts again.
const MAX_PATHS: usize = 8192;

/// Paths by their parent's address and their last name. Each keeps its parent, and so its key, alive.
#[derive(Default)]
pub(crate) struct PathTable(FxHashMap<(usize, &'static str), Arc<SpanPath>>);

impl PathTable {
    pub(super) fn child(
        &mut self,
        parent: Option<&Arc<SpanPath>>,
        name: &'static str,
    ) -> Arc<SpanPath> {
        if self.0.len() == MAX_PATHS {
            self.0.clear();
        }
        let key = (parent.map_or(0, |parent| Arc::as_ptr(parent).addr()), name);
        Arc::clone(self.0.entry(key).or_insert_with(|| SpanPath::new(parent, name)))
    }
}
