//! Span paths, and the threads that launch from them.

use std::sync::Arc;

/// Spans deeper than this count as their ancestor at this depth.
pub(crate) const MAX_DEPTH: usize = 64;

/// The names of nested spans, outermost first.
#[derive(Debug)]
pub(crate) struct SpanPath {
    pub(crate) parent: Option<Arc<SpanPath>>,
    /// The names joined by `/`.
    pub(crate) text: Box<str>,
}

impl SpanPath {
    pub(crate) fn new(parent: Option<&Arc<Self>>, name: &str) -> Arc<Self> {
        let text = parent.map_or(name.into(), |parent| format!("{}/{name}", parent.text).into());
        Arc::new(Self { parent: parent.cloned(), text })
    }

    /// The innermost span's name, which may itself contain a `/`.
    pub(crate) fn name(&self) -> &str {
        let start = self.parent.as_ref().map_or(0, |parent| parent.text.len() + 1);
        self.text.get(start..).unwrap_or_default()
    }
}

/// A thread that entered spans or launched work.
#[derive(Debug)]
pub(crate) struct Thread {
    /// The operating system's id for it.
    pub(crate) id: u64,
    pub(crate) name: Box<str>,
}
