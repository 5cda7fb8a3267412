//! Explains at exit why a profiler that listened has no ranges.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;

use crate::base::status;
use crate::base::sync::fork_generation;
use crate::capture::followers;
use crate::roctx::session;
use crate::sys::{self, tool};

static SAW_SPAN: AtomicBool = AtomicBool::new(false);
static SHOWED_SPAN: AtomicBool = AtomicBool::new(false);
static HAS_PLAN: AtomicBool = AtomicBool::new(false);
static CAPTURE_IN_DOUBT: AtomicBool = AtomicBool::new(false);

/// Call when a layer is built.
pub(super) fn watch() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| sys::at_exit(explain));
}

pub(super) fn saw_span(is_shown: bool) {
    SAW_SPAN.store(true, Relaxed);
    SHOWED_SPAN.fetch_or(is_shown, Relaxed);
}

/// A plan gives its own account of why it never opened.
pub(super) fn saw_plan() {
    HAS_PLAN.store(true, Relaxed);
}

/// Capture was asked of a layer that cannot pause. An `ActivityLayer` may yet be built to follow it.
pub(super) fn doubt_capture() {
    CAPTURE_IN_DOUBT.store(true, Relaxed);
}

/// Call once the subscriber is complete.
pub(super) fn settle_capture() {
    if CAPTURE_IN_DOUBT.swap(false, Relaxed) {
        followers::warn_if_powerless();
    }
}

extern "C" fn explain() {
    if fork_generation() != 0 {
        return;
    }
    settle_capture();
    let signs = tool::signs();
    let Ok(profiler) = session::profiler() else { return };
    let wants_spans = signs.traces_markers || signs.kernel_rename;
    if wants_spans && !SAW_SPAN.load(Relaxed) {
        status::warn(format!(
            "the profiler listened, but no span reached RoctxLayer (the most verbose level enabled \
             is {}). A global filter such as RUST_LOG=info hides debug and trace spans, candle's \
             among them: put it on the logging layer alone, as fmt::layer().with_filter(filter). \
             Check too that the subscriber is installed",
            LevelFilter::current()
        ));
    } else if wants_spans && !SHOWED_SPAN.load(Relaxed) {
        status::warn("TRACING_ROCTX_FILTER let no span through: widen or unset it");
    } else if signs.selected_regions && !profiler.has_ever_recorded() && !HAS_PLAN.load(Relaxed) {
        status::warn(
            "--selected-regions starts paused, and nothing resumed: call capture::region(), set \
             TRACING_ROCTX_CAPTURE to a span's name, or leave the option out",
        );
    }
}
