//! Gives equal span paths one shared value, so that a launch need not build its own.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::SpanPath;

/// At this many paths the table starts again.
const MAX_PATHS: usize = 8192;

#[derive(Default)]
pub(crate) struct PathTable {
    /// By their parent's address and their last name. Each keeps its parent, and so its key, alive.
    paths: FxHashMap<(usize, &'static str), Counted>,
    serial: u64,
}

pub(super) struct Counted {
    pub(super) path: Arc<SpanPath>,
    /// The occurrences so far.
    pub(super) count: u64,
}

impl PathTable {
    pub(super) fn child(
        &mut self,
        parent: Option<&Arc<SpanPath>>,
        name: &'static str,
    ) -> &mut Counted {
        if self.paths.len() == MAX_PATHS {
            self.paths.clear();
        }
        let key = (parent.map_or(0, |parent| Arc::as_ptr(parent).addr()), name);
        let new = || Counted { path: SpanPath::new(parent, name), count: 0 };
        self.paths.entry(key).or_insert_with(new)
    }

    /// A number that no other call returns.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
