//! Profile only the part that matters.
//!
//! A [`Window`] picks occurrences of a span, with no change to the profiled code. A [`region`]
//! picks a stretch of code, and [`exclude`] leaves one out.
//!
//! ```
//! use tracing_roctx::capture::{self, Capture};
//! use tracing_roctx::RoctxLayer;
//! use tracing_subscriber::prelude::*;
//! # fn train(_: u32) {}
//!
//! tracing_subscriber::registry().with(RoctxLayer::new().with_capture(Capture::Regions)).init();
//! for step in 0..1000 {
//!     let _region = (100..105).contains(&step).then(capture::region);
//!     train(step);
//! }
//! ```
//!
//! **Pausing is process-wide.** While any region or window is open, the profiler collects from
//! every thread. A span that was entered during a pause has no range, and costs no formatting and
//! no roctx call.
//!
//! When the last region or window ends, no new range begins, and each thread ends its open ranges
//! at its next span entry, exit or mark. The thread that ended the window waits up to 25 ms for
//! that, then pauses. A thread that is blocked for longer ends its ranges when it next runs. If
//! the next window has begun by then, a [`Recorder`](crate::Recorder) or a profiler before ROCm 7
//! leaves them out, and they are [counted](crate::Status::dropped_ranges).

// This folder uses `base`, `sys`, `spans` and `roctx`.
pub(crate) mod listeners;
pub(crate) mod occurrences;
pub(crate) mod plan;
mod window;

use std::sync::atomic::{AtomicUsize, Ordering};

pub use window::{Capture, Window};

use crate::base::env;
use crate::roctx::pause::{EXCLUSIONS, REGIONS};

/// Collects until the guard is dropped, on any thread and also by a panic. Regions may nest and
/// overlap; after the last one, collection goes back to what it was.
///
/// To record only regions the run must start paused: `rocprofv3 --selected-regions`,
/// `with_capture(Capture::Regions)` or `TRACING_ROCTX_CAPTURE=regions`. Otherwise, and when there
/// is no profiler, the first region warns on stderr.
pub fn region() -> Region {
    let count = Counted::new(&REGIONS);
    if count.0.is_some() {
        plan::FIRST_REGION.call_once(|| {
            if !listeners::warn_if_ineffective() {
                listeners::warn_unless_paused();
            }
        });
    }
    Region { _count: count }
}

/// Runs `body` in a [`region`].
pub fn in_region<R>(body: impl FnOnce() -> R) -> R {
    let _region = region();
    body()
}

/// Runs `future` in a [`region`], from its first poll until it is ready or dropped.
pub async fn in_region_async<F: IntoFuture>(future: F) -> F::Output {
    let _region = region();
    future.await
}

/// Collects nothing until the guard is dropped, whatever regions and windows are open. Ranges that
/// are open around it stay whole.
pub fn exclude() -> Exclusion {
    Exclusion { _count: Counted::new(&EXCLUSIONS) }
}

/// The guard of [`region`].
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct Region {
    _count: Counted,
}

/// The guard of [`exclude`].
#[derive(Debug)]
#[must_use = "collection goes on when this is dropped"]
pub struct Exclusion {
    _count: Counted,
}

/// Adds one to a count of live guards, unless the crate is switched off.
#[derive(Debug)]
struct Counted(Option<&'static AtomicUsize>);

impl Counted {
    #[inline]
    fn new(live: &'static AtomicUsize) -> Self {
        if env::is_off() {
            return Self(None);
        }
        live.fetch_add(1, Ordering::SeqCst);
        listeners::add_process_profiler();
        listeners::refresh();
        Self(Some(live))
    }
}

impl Drop for Counted {
    #[inline]
    fn drop(&mut self) {
        if let Some(live) = self.0 {
            live.fetch_sub(1, Ordering::SeqCst);
            listeners::refresh();
        }
    }
}
