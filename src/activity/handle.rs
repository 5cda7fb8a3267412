//! What users hold: the guard and its handles.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::hooks;
use super::pipeline::flush::{self, Timeout};
use super::pipeline::{Collector, Pipeline, snapshot};
use super::process;
use super::source::Urgency;
use crate::base::{ENABLED, Error};
use crate::report::{Report, Stats};

/// Keeps an [`ActivityLayer`](super::ActivityLayer) collecting, and has the methods of a [`Handle`].
///
/// Dropping it [flushes](Handle::flush), ends collection and writes the reports that were asked for.
///
/// | The process ends by | What is delivered |
/// |---|---|
/// | Returning from `main`, or a panic that unwinds it | All finished work, as the guard drops |
/// | `process::exit`, or a guard that is never dropped | What the tracer has been told of. With roctracer that is work that the program waited for |
/// | A signal, `abort` or `_exit` | Nothing more. A report file is at most a few seconds old |
#[must_use = "collection ends when the guard is dropped"]
#[derive(Debug)]
pub struct Guard(pub(super) Handle);

impl Guard {
    /// A handle for another thread, such as a server's admin route.
    #[must_use]
    pub fn handle(&self) -> Handle {
        self.0.clone()
    }
}

impl Deref for Guard {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some((pipeline, collector)) = self.parts() {
            hooks::run_before_flush(Timeout::USUAL.left(), true);
            flush::finish(pipeline, collector, Timeout::USUAL, Some(Urgency::Final));
        }
    }
}

/// Reads and steers an [`ActivityLayer`](super::ActivityLayer) from any thread. After the
/// [`Guard`] has gone it gives the final figures. In a forked child it gives empty ones.
#[derive(Clone)]
pub struct Handle(pub(super) Result<Arc<Collector>, Error>);

impl Handle {
    /// Waits until the work launched so far has finished and its events have reached the subscriber.
    ///
    /// It gives up after 2 s in which nothing arrives, and never makes the GPU wait. In the result,
    /// [`unanswered`](Stats::unanswered) tells how many launches still have no record.
    pub fn flush(&self) -> Stats {
        self.flush_with(Timeout::USUAL)
    }

    /// As [`flush`](Self::flush), but waits `timeout` at most in all.
    pub fn flush_timeout(&self, timeout: Duration) -> Stats {
        self.flush_with(Timeout::after(timeout))
    }

    /// The counters as they stand, without waiting.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.parts().map_or_else(Stats::default, |(pipeline, collector)| {
            pipeline.catch_up();
            collector.stats()
        })
    }

    /// Where the GPU time went, after waiting up to 200 ms for work in flight. What is still
    /// pending then is marked as missing. If no GPU work could be collected, the report
    /// [says why](Report::not_measured).
    #[must_use]
    pub fn report(&self) -> Report {
        let Some((pipeline, collector)) = self.parts() else {
            let forked = || "this is a forked child of the process that built the layer".into();
            let not_measured = Some(self.0.as_ref().err().map_or_else(forked, Error::to_string));
            let processes = Vec::from_iter(ENABLED.then(process::current));
            return Report { processes, not_measured, ..Report::default() };
        };
        let timeout = Timeout::after(Duration::from_millis(200));
        hooks::run_before_flush(timeout.left(), false);
        flush::work(pipeline, collector, timeout, Some(Urgency::Flush));
        // A span becomes an occurrence as it closes, which is after its events.
        flush::events(collector, timeout);
        collector.add_ended();
        snapshot::report(pipeline, collector)
    }

    /// Leaves all that was launched so far, finished or not, out of the report and the counters.
    /// Events are not affected.
    pub fn reset(&self) {
        if let Some((pipeline, collector)) = self.parts() {
            hooks::run_before_flush(Timeout::USUAL.left(), false);
            pipeline.catch_up();
            collector.publish_metrics(Timeout::USUAL.left());
            collector.reset();
        }
    }

    /// Switches collection off or on. Work that is in flight is still delivered; once it is in,
    /// and if no other layer collects, the tracer is stopped. Under roctracer HIP then runs at its
    /// untraced speed. rocprofiler-sdk keeps a small cost, and from version 1.3 cannot be stopped
    /// safely, so its records are discarded instead.
    pub fn set_enabled(&self, is_enabled: bool) {
        if let Some((pipeline, collector)) = self.parts() {
            collector.layer.selection.is_enabled.store(is_enabled, Ordering::SeqCst);
            Pipeline::update_tracer();
            pipeline.catch_up();
        }
    }

    fn flush_with(&self, timeout: Timeout) -> Stats {
        self.parts().map_or_else(Stats::default, |(pipeline, collector)| {
            hooks::run_before_flush(timeout.left(), false);
            flush::work(pipeline, collector, timeout, Some(Urgency::Flush));
            flush::events(collector, timeout);
            collector.publish_metrics(timeout.left());
            collector.stats()
        })
    }

    fn parts(&self) -> Option<(&'static Pipeline, &Collector)> {
        Pipeline::running().zip(self.0.as_deref().ok())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("is_idle", &self.0.is_err()).finish_non_exhaustive()
    }
}
