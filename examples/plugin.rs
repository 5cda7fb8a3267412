//! A shared library with a copy of the crate of its own, which times its host's GPU work:
//! `cargo build --example plugin`.

use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

/// Returns the GPU time, in nanoseconds, of what `work` launches and waits for.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_ns_of(work: extern "C" fn()) -> u64 {
    let (layer, guard) = ActivityLayer::new();
    let _subscriber = tracing_subscriber::registry().with(layer).set_default();
    tracing::info_span!("plugin").in_scope(|| work());
    guard.report().total.gpu_ns
}
