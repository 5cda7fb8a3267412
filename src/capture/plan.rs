//! The capture setting in effect for a layer, and the warning if it collected nothing.

use std::sync::{Arc, Once, Weak};

use super::occurrences::Occurrences;
use super::window::Capture;
use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::base::{env, status};
use crate::roctx::teardown;

pub(super) static FIRST_REGION: Once = Once::new();

/// Layers of a global subscriber are never dropped, so their plans are checked at exit.
static PLANS: ForkSafeMutex<Vec<Weak<Plan>>> = ForkSafeMutex::new(Vec::new());

pub(super) fn from_environment() -> Option<Capture> {
    let text = env::text("TRACING_ROCTX_CAPTURE")?;
    Some(text.parse().unwrap_or_else(|why| refuse(&format!("TRACING_ROCTX_CAPTURE={text}"), why)))
}

fn refuse(what: &str, error: crate::base::Error) -> Capture {
    status::warn(format!("{what} is refused, so everything is collected: {error}"));
    Capture::All
}

/// `TRACING_ROCTX_CAPTURE` overrides the code. `Some(All)` resumes even a profiler that starts
/// paused, and `None` leaves it as it is.
pub(crate) fn resolve(from_code: Capture) -> Option<Capture> {
    from_environment().or(match from_code {
        Capture::All => None,
        Capture::Regions => Some(from_code),
        Capture::Window(ref window) => match window.check() {
            Ok(()) => Some(from_code),
            Err(error) => Some(refuse("with_capture", error)),
        },
    })
}

/// A layer that has a plan collects only in regions, and in the window if there is one.
pub(crate) struct Plan {
    pub(crate) window: Option<Occurrences>,
    fork_generation: u32,
}

impl Plan {
    pub(crate) fn new(capture: Capture) -> Option<Arc<Self>> {
        let window = match capture {
            Capture::All => return None,
            Capture::Regions => None,
            Capture::Window(window) => Some(Occurrences::new(window)),
        };
        let plan = Arc::new(Self { window, fork_generation: fork_generation() });
        let mut plans = PLANS.lock();
        plans.retain(|plan| plan.strong_count() > 0);
        plans.push(Arc::downgrade(&plan));
        teardown::at_exit(check_all);
        Some(plan)
    }

    fn warn_if_unused(&self) {
        if self.fork_generation != fork_generation() {
            return;
        }
        let problem = match &self.window {
            Some(window) => window.why_never_opened(),
            None => (!FIRST_REGION.is_completed()).then(|| {
                "only regions were to be collected, and the program opened none: call \
                 capture::region(), or set TRACING_ROCTX_CAPTURE to a span's name"
                    .into()
            }),
        };
        problem.into_iter().for_each(status::warn);
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.warn_if_unused();
    }
}

fn check_all() {
    let plans = PLANS.lock().clone();
    plans.iter().filter_map(Weak::upgrade).for_each(|plan| plan.warn_if_unused());
}
