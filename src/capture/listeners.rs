//! Tells every profiler and `ActivityLayer` when a region or exclusion begins or ends.

use std::sync::{Arc, Once, Weak};

use super::plan;
use super::window::Capture;
use crate::base::status;
use crate::base::sync::ForkSafeMutex;
use crate::roctx::profiler::Profiler;
use crate::roctx::session;
use crate::sys::tool;

/// Something that collects, and so must stop and start with regions and exclusions.
pub(crate) trait CaptureListener: Send + Sync {
    /// Acts on the present count of regions and exclusions before it returns.
    fn refresh(&self);
    fn starts_paused(&self) -> bool;
}

impl CaptureListener for Profiler {
    fn refresh(&self) {
        self.request(|_| ());
    }

    fn starts_paused(&self) -> bool {
        Profiler::starts_paused(self)
    }
}

static LISTENERS: ForkSafeMutex<Vec<Weak<dyn CaptureListener>>> = ForkSafeMutex::new(Vec::new());

pub(crate) fn add(listener: &Arc<impl CaptureListener + 'static>) {
    let weak = Arc::downgrade(listener) as Weak<dyn CaptureListener>;
    let mut listeners = LISTENERS.lock();
    listeners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&weak));
    listeners.push(weak);
    drop(listeners);
    listener.refresh();
}

fn all() -> Vec<Arc<dyn CaptureListener>> {
    LISTENERS.lock().iter().filter_map(Weak::upgrade).collect()
}

pub(super) fn refresh() {
    all().iter().for_each(|listener| listener.refresh());
}

/// Regions and exclusions work without a layer too, so the first one adds the process's profiler.
pub(super) fn add_process_profiler() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if let Ok(profiler) = session::pausable() {
            if plan::from_environment() == Some(Capture::Regions) {
                profiler.request(|requests| requests.starts_paused += 1);
            }
            add(profiler);
        }
        warn_if_ineffective();
    });
}

/// Warns, and returns true, if nothing can be paused, or the running profiler cannot.
pub(crate) fn warn_if_ineffective() -> bool {
    let Err(why) = session::pausable() else { return false };
    let is_ineffective = tool::signs().tool.is_some() || all().is_empty();
    if is_ineffective {
        status::warn(format!("capture cannot work: {why}"));
    }
    is_ineffective
}

pub(super) fn warn_unless_paused() {
    if !all().iter().any(|listener| listener.starts_paused()) {
        status::warn(
            "a capture region changes nothing, as everything is being collected. To record only \
             regions, use rocprofv3 --selected-regions, with_capture(Capture::Regions) or \
             TRACING_ROCTX_CAPTURE=regions",
        );
    }
}
