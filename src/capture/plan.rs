//! A layer's capture setting once the environment has had its say, and the warnings about it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once, Weak};

use once_cell::sync::Lazy;

use super::occurrences::Occurrences;
use super::window::Capture;
use crate::base::sync::{ForkSafeMutex, fork_generation};
use crate::base::{env, status};
use crate::sys;

pub(super) static HAD_REGION: AtomicBool = AtomicBool::new(false);

/// Layers of a global subscriber are never dropped, so their plans are reviewed at exit.
static PLANS: ForkSafeMutex<Vec<Weak<Plan>>> = ForkSafeMutex::new(Vec::new());

pub(super) static FROM_ENVIRONMENT: Lazy<Option<Capture>> = Lazy::new(|| {
    let text = env::text("TRACING_ROCTX_CAPTURE")?;
    Some(
        text.parse()
            .unwrap_or_else(|error| refuse(&format!("TRACING_ROCTX_CAPTURE={text}"), error)),
    )
});

fn refuse(what: &str, error: crate::base::Error) -> Capture {
    status::warn(format!("{what} is refused, so everything is collected: {error}"));
    Capture::All
}

/// The setting in force. `Some(All)` asks for everything even of a profiler that starts paused.
pub(crate) fn resolve(from_code: Capture) -> Option<Capture> {
    FROM_ENVIRONMENT.clone().or(match from_code {
        Capture::All => None,
        Capture::Regions => Some(from_code),
        Capture::Window(ref window) => match window.check() {
            Ok(()) => Some(from_code),
            Err(error) => Some(refuse("with_capture", error)),
        },
    })
}

/// Collecting only in regions, and in a window if there is one.
pub(crate) struct Plan {
    pub(crate) window: Option<Occurrences>,
    made_in: u32,
}

impl Plan {
    pub(crate) fn new(capture: Capture) -> Option<Arc<Self>> {
        let window = match capture {
            Capture::All => return None,
            Capture::Regions => None,
            Capture::Window(window) => Some(Occurrences::new(window)),
        };
        let plan = Arc::new(Self { window, made_in: fork_generation() });
        let mut plans = PLANS.lock();
        plans.retain(|plan| plan.strong_count() > 0);
        plans.push(Arc::downgrade(&plan));
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(review_all));
        Some(plan)
    }

    fn review(&self) {
        if self.made_in != fork_generation() {
            return;
        }
        let problem = match &self.window {
            Some(window) => window.why_never_opened(),
            None => (!HAD_REGION.load(Ordering::Relaxed)).then(|| {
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
        self.review();
    }
}

extern "C" fn review_all() {
    let plans = PLANS.lock().clone();
    plans.iter().filter_map(Weak::upgrade).for_each(|plan| plan.review());
}
