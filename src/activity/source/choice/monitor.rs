//! Checks, once the program has started HIP, that the chosen tracer can see its work.

use std::path::PathBuf;

use crate::activity::source::tracer::Sink;
use crate::base::status;
use crate::sys::hsa;
use crate::sys::tracer::{install, register};

pub(crate) struct Monitor {
    /// HIP's file, if this crate loaded it.
    pub(super) loaded_ahead: Option<PathBuf>,
    pub(super) is_sdk: bool,
}

impl Monitor {
    /// Returns whether there is an answer. Until then, call it before each flush.
    pub(crate) fn check(&self, sink: &dyn Sink) -> bool {
        const REMEDY: &str = "Open it before building the layer, or set ROCM_PATH to its install";
        let is_started = hsa::is_started();
        if let Some(hip) = &self.loaded_ahead {
            let ours = hip.display();
            if let Some(theirs) = install::second_hip(hip) {
                let theirs = theirs.display();
                sink.interrupted(&format!("the program uses {theirs}, not {ours}. {REMEDY}"));
                return true;
            }
            if is_started && let Some((library, own)) = install::displaced_hip(hip) {
                let (library, own) = (library.display(), own.display());
                status::warn(format!("{library} runs on {ours}, not on its own {own}. {REMEDY}"));
            }
        }
        // Another thread may be half way through starting HSA. Taking a reference waits for it.
        let is_unseen = || self.is_sdk && !register::has_hsa_reached_sdk();
        if is_started && is_unseen() && hsa::Reference::of_started().is_some() && is_unseen() {
            sink.interrupted(
                "the HSA runtime started without telling rocprofiler-sdk. \
                 Set TRACING_ROCTX_BACKEND=roctracer",
            );
        }
        is_started
    }
}
