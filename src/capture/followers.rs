//! Tells every profiler and `ActivityLayer` when regions come and go.

use std::sync::{Arc, Once, Weak};

use super::plan::FROM_ENVIRONMENT;
use super::window::Capture;
use crate::base::status;
use crate::base::sync::ForkSafeMutex;
use crate::roctx::profiler::Profiler;
use crate::roctx::session;
use crate::sys::tool;

/// Something that collects.
pub(crate) trait Follower: Send + Sync {
    /// Acts on the present count of regions and exclusions before it returns.
    fn refresh(&self);
    fn starts_paused(&self) -> bool;
}

impl Follower for Profiler {
    fn refresh(&self) {
        self.wish(|_| ());
    }

    fn starts_paused(&self) -> bool {
        Profiler::starts_paused(self)
    }
}

static FOLLOWERS: ForkSafeMutex<Vec<Weak<dyn Follower>>> = ForkSafeMutex::new(Vec::new());

pub(crate) fn add(follower: &Arc<impl Follower + 'static>) {
    let weak = Arc::downgrade(follower) as Weak<dyn Follower>;
    let mut followers = FOLLOWERS.lock();
    followers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&weak));
    followers.push(weak);
    drop(followers);
    follower.refresh();
}

fn all() -> Vec<Arc<dyn Follower>> {
    FOLLOWERS.lock().iter().filter_map(Weak::upgrade).collect()
}

pub(super) fn refresh() {
    all().iter().for_each(|follower| follower.refresh());
}

/// Regions work without a layer too, so the first one brings the process's profiler in.
pub(super) fn add_process_profiler() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        if let Ok(profiler) = session::pausable() {
            if *FROM_ENVIRONMENT == Some(Capture::Regions) {
                profiler.wish(|wishes| wishes.starts_paused += 1);
            }
            add(profiler);
        }
    });
}

/// Warns, and returns true, if capture was asked for in vain.
pub(crate) fn warn_if_powerless() -> bool {
    let Err(why) = session::pausable() else { return false };
    let is_powerless = tool::signs().tool.is_some() || all().is_empty();
    if is_powerless {
        status::warn(format!("capture cannot work: {why}"));
    }
    is_powerless
}

pub(super) fn warn_unless_paused() {
    if !all().iter().any(|follower| follower.starts_paused()) {
        status::warn(
            "a capture region changes nothing, as everything is being collected. To record only \
             regions, use rocprofv3 --selected-regions, with_capture(Capture::Regions) or \
             TRACING_ROCTX_CAPTURE=regions",
        );
    }
}
