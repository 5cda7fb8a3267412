//! The spans in which a piece of work was asked for.

use std::sync::Arc;

use tracing_roctx::activity::Context;
use tracing_roctx::roctx;

/// A thread's spans at one moment, for both layers. The default is no span at all.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// For `ActivityLayer`. It keeps the spans open.
    pub(crate) context: Context,
    /// For `RoctxLayer`: the labels of the open ranges, outermost first.
    ranges: Option<Arc<[String]>>,
}

impl Origin {
    pub(crate) fn current() -> Self {
        let ranges = roctx::open_ranges();
        Self { context: Context::current(), ranges: (!ranges.is_empty()).then(|| ranges.into()) }
    }

    pub(crate) fn ranges(&self) -> &[String] {
        self.ranges.as_deref().unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ranges.is_none() && self.context.span_id().is_none()
    }
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.context.span_id() == other.context.span_id() && self.ranges == other.ranges
    }
}
