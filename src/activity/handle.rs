//! What users hold: the guard and its handles.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Stats;
use super::collector::Collector;
use super::flush::{self, Patience};
use super::hub::{self, Hub};
use super::report::{Ledger, Report};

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
        if let Some((hub, collector)) = self.parts() {
            flush::finish(hub, collector);
        }
    }
}

/// Reads and steers an [`ActivityLayer`](super::ActivityLayer) from any thread. After the
/// [`Guard`] has gone it gives the final figures. In a forked child it gives empty ones.
#[derive(Clone)]
pub struct Handle(pub(super) Option<Arc<Collector>>);

impl Handle {
    /// Waits until the work launched so far has finished and its events have reached the subscriber.
    ///
    /// It gives up after 2 s in which nothing arrives, and never makes the GPU wait. In the result,
    /// [`unanswered`](Stats::unanswered) tells how many launches still have no record.
    pub fn flush(&self) -> Stats {
        self.flush_with(Patience::USUAL)
    }

    /// As [`flush`](Self::flush), but waits `timeout` at most in all.
    pub fn flush_timeout(&self, timeout: Duration) -> Stats {
        self.flush_with(Patience::at_most(timeout))
    }

    /// The counters as they stand, without waiting.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.parts().map_or_else(Stats::default, |(hub, collector)| {
            hub.round(false, None);
            collector.stats()
        })
    }

    /// Where the GPU time went, after waiting up to 200 ms for work in flight. What is still
    /// pending then is shown as such.
    #[must_use]
    pub fn report(&self) -> Report {
        let Some((hub, collector)) = self.parts() else {
            return Ledger::new(&[]).report(Stats::default());
        };
        flush::records(hub, collector, Patience::brief());
        collector.report()
    }

    /// Leaves all that was launched so far, finished or not, out of the report and the counters.
    /// Events are not affected.
    pub fn reset(&self) {
        if let Some((hub, collector)) = self.parts() {
            hub.round(false, None);
            collector.reset();
        }
    }

    /// Switches collection off or on. Work that is in flight is still delivered; once it is in,
    /// and if no other layer collects, the tracer is stopped. Under roctracer HIP then runs at its
    /// untraced speed. rocprofiler-sdk keeps a small cost, and from version 1.3 cannot be stopped
    /// safely, so its records are discarded instead.
    pub fn set_enabled(&self, is_enabled: bool) {
        if let Some((hub, collector)) = self.parts() {
            collector.selection.is_enabled.store(is_enabled, Ordering::SeqCst);
            hub::retune();
            hub.round(false, None);
        }
    }

    fn flush_with(&self, patience: Patience) -> Stats {
        self.parts().map_or_else(Stats::default, |(hub, collector)| {
            flush::records(hub, collector, patience);
            flush::events(collector, patience);
            collector.stats()
        })
    }

    fn parts(&self) -> Option<(&'static Hub, &Collector)> {
        hub::running().zip(self.0.as_deref())
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("is_idle", &self.0.is_none()).finish_non_exhaustive()
    }
}
