//! An in-memory stand-in for the profiler.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::backend::Call;
use super::profiler::Profiler;
use crate::base::text::printable;

/// Keeps in memory what a profiler would have been told, so that instrumentation can be tested on
/// any Linux machine. It grows without limit. Clones share one record.
///
/// Its `Display` form is an indented outline of each thread.
///
/// ```
/// use tracing_roctx::roctx::Call;
/// use tracing_roctx::{Recorder, RoctxLayer};
/// use tracing_subscriber::prelude::*;
///
/// let recorder = Recorder::new();
/// let layer = RoctxLayer::new().with_recorder(recorder.clone()).with_thread_names(false);
/// tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
///     tracing::info_span!("forward").in_scope(|| tracing::info!("cache miss"));
/// });
/// # #[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable")))]
/// assert_eq!(
///     recorder.calls(),
///     [Call::Push("forward".into()), Call::Mark("cache miss".into()), Call::Pop]
/// );
/// ```
#[derive(Clone, Default)]
pub struct Recorder {
    pub(crate) profiler: Arc<Profiler>,
}

impl Recorder {
    /// An empty recorder, for [`RoctxLayer::with_recorder`](crate::RoctxLayer::with_recorder).
    pub fn new() -> Self {
        Self::default()
    }

    /// The calls of all threads, in order.
    pub fn calls(&self) -> Vec<Call> {
        self.profiler.backend.log.lock().calls.iter().map(|(_, call)| call.clone()).collect()
    }

    /// The calls of each thread, with threads in the order of their first call.
    pub fn calls_by_thread(&self) -> Vec<Vec<Call>> {
        let (mut positions, mut threads) = (HashMap::new(), Vec::new());
        for (thread, call) in self.profiler.backend.log.lock().calls.clone() {
            let position = *positions.entry(thread).or_insert(threads.len());
            threads.resize_with(positions.len(), Vec::new);
            threads[position].push(call);
        }
        threads
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.calls()).finish()
    }
}

impl fmt::Display for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for calls in self.calls_by_thread() {
            let mut depth = 0;
            for call in calls {
                let indent = "  ".repeat(depth);
                let line = match call {
                    Call::Push(label) => {
                        depth += 1;
                        label
                    }
                    Call::Pop => {
                        depth = depth.saturating_sub(1);
                        continue;
                    }
                    Call::NameThread(_) => continue,
                    Call::Mark(label) => format!("* {label}"),
                    Call::Start(id, label) => format!("(start {id}) {label}"),
                    Call::Stop(id) => format!("(stop {id})"),
                    Call::Pause => "(pause)".into(),
                    Call::Resume => "(resume)".into(),
                };
                writeln!(f, "{indent}{}", printable(&line))?;
            }
        }
        Ok(())
    }
}
