//! Checks, once the program has started HIP, that the chosen tracer can see its work.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::activity::source::tracer::{Sink, Tracer, Urgency};
use crate::base::{Error, status};
use crate::sys::hsa;
use crate::sys::tracer::{install, register};

/// A tracer that makes the checks at each flush, until they have an answer.
pub(super) struct Monitored {
    tracer: Box<dyn Tracer>,
    /// HIP's file, if this crate loaded it.
    loaded_ahead: Option<PathBuf>,
    sink: &'static dyn Sink,
    is_checked: AtomicBool,
}

impl Monitored {
    pub(super) fn new(
        tracer: Box<dyn Tracer>,
        loaded_ahead: Option<PathBuf>,
        sink: &'static dyn Sink,
    ) -> Self {
        Self { tracer, loaded_ahead, sink, is_checked: AtomicBool::new(false) }
    }

    /// Returns whether there is an answer.
    fn check(&self) -> bool {
        const REMEDY: &str = "Open it before building the layer, or set ROCM_PATH to its install";
        let is_started = hsa::is_started();
        if let Some(hip) = &self.loaded_ahead {
            let ours = hip.display();
            if let Some(theirs) = install::second_hip(hip) {
                let theirs = theirs.display();
                self.sink.interrupted(&format!("the program uses {theirs}, not {ours}. {REMEDY}"));
                return true;
            }
            if is_started && let Some((library, own)) = install::displaced_hip(hip) {
                let (library, own) = (library.display(), own.display());
                status::warn(format!("{library} runs on {ours}, not on its own {own}. {REMEDY}"));
            }
        }
        // Another thread may be half way through starting HSA. Taking a reference waits for it.
        let is_unseen = || self.tracer.sees_hsa() && !register::has_hsa_reached_sdk();
        if is_started && is_unseen() && hsa::Reference::take().is_ok() && is_unseen() {
            self.sink.interrupted(
                "the HSA runtime started without telling rocprofiler-sdk. \
                 Set TRACING_ROCTX_BACKEND=roctracer",
            );
        }
        is_started
    }
}

#[warn(clippy::missing_trait_methods, reason = "each must be forwarded")]
impl Tracer for Monitored {
    fn set_tracing(&self, is_on: bool) -> Result<(), Error> {
        self.tracer.set_tracing(is_on)
    }

    fn flush(&self) -> Result<(), Error> {
        if !self.is_checked.load(Relaxed) {
            self.is_checked.store(self.check(), Relaxed);
        }
        self.tracer.flush()
    }

    fn query_streams(&self, urgency: Urgency) {
        self.tracer.query_streams(urgency);
    }

    fn detach_in_child(&self) {
        self.tracer.detach_in_child();
    }

    fn sees_hsa(&self) -> bool {
        self.tracer.sees_hsa()
    }
}
