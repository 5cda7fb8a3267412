//! Explains at exit why a profiler that listened has no ranges.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tracing::level_filters::LevelFilter;

use crate::base::{status, sync::fork_generation};
use crate::capture::listeners;
use crate::roctx::session;
use crate::sys::tool;

/// Bit set of what has happened in any `RoctxLayer`.
static SEEN: AtomicU8 = AtomicU8::new(0);
pub(super) const SPAN: u8 = 1;
pub(super) const SHOWN_SPAN: u8 = 2;
/// A capture plan, which explains by itself why it collected nothing.
pub(super) const PLAN: u8 = 4;
/// Capture was asked of a layer that cannot pause. That is no fault if an `ActivityLayer` comes to
/// use the setting, so the warning waits until the subscriber is complete.
pub(super) const DEFERRED_WARNING: u8 = 8;

pub(super) fn note(what: u8) {
    SEEN.fetch_or(what, Relaxed);
}

pub(super) fn give_deferred_warning() {
    if SEEN.fetch_and(!DEFERRED_WARNING, Relaxed) & DEFERRED_WARNING != 0 {
        listeners::warn_if_ineffective();
    }
}

pub(super) fn explain_at_exit() {
    if fork_generation() != 0 {
        return;
    }
    give_deferred_warning();
    let saw = |what| SEEN.load(Relaxed) & what != 0;
    let signs = tool::signs();
    let Some(profiler) = session::profiler() else { return };
    let wants_spans = signs.traces_markers || signs.kernel_rename;
    if wants_spans && !saw(SPAN) {
        status::warn(format!(
            "the profiler listened, but no span reached RoctxLayer (the most verbose level enabled \
             is {}). A global filter such as RUST_LOG=info hides debug and trace spans, candle's \
             among them: put it on the logging layer alone, as fmt::layer().with_filter(filter). \
             Check too that the subscriber is installed",
            LevelFilter::current()
        ));
    } else if wants_spans && !saw(SHOWN_SPAN) {
        status::warn("TRACING_ROCTX_FILTER let no span through: widen or unset it");
    } else if signs.selected_regions && !profiler.has_ever_recorded() && !saw(PLAN) {
        status::warn(
            "--selected-regions starts paused, and nothing resumed: call capture::region(), set \
             TRACING_ROCTX_CAPTURE to a span's name, or leave the option out",
        );
    }
}
