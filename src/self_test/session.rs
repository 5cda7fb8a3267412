//! Starts the layer and HIP, runs the cases, and notes what they ran on.

use tracing_subscriber::layer::SubscriberExt;

use super::cases;
use super::outcome::Outcome;
use super::workload::Workload;
use crate::activity::ActivityLayer;
use crate::base::{Error, status};
use crate::hsa;
use crate::sys::hip::Runtime;

/// Runs the self-test on HIP's first device, with the tracer that `ActivityLayer` picks.
///
/// Give it a process of its own: it starts HIP and a layer, and never frees its 16 MiB of buffers.
///
/// # Errors
/// One that [is unavailable](Error::is_unavailable) says what the machine lacks: a GPU, HIP, its
/// compiler hiprtc, or a tracer. Any other means that a call to HIP failed.
pub fn run() -> Result<Outcome, Error> {
    // As in a program that links HIP, it is loaded before the layer is built and started after.
    let hip = Runtime::load();
    let (layer, guard) = ActivityLayer::new();
    let tracer = status::snapshot().gpu_detail.unwrap_or_default();
    if let Some(why) = tracer.strip_prefix("none: ") {
        return Err(Error::unavailable(why));
    }
    let hip = hip.map_err(|error| Error::unavailable(format!("HIP cannot be loaded: {error}")))?;
    let version = hip.start()?;

    let subscriber = tracing_subscriber::registry().with(layer);
    let checks = tracing::subscriber::with_default(subscriber, || {
        cases::run_all(&Workload::new(hip)?, &guard)
    })?;
    let gpu = first_gpu().unwrap_or_else(|error| error.to_string());
    let mut facts = vec![("GPU:", gpu), ("HIP:", version), ("GPU time:", tracer)];
    facts.extend(status::snapshot().problems().iter().map(|it| ("problem:", it.clone())));
    Ok(Outcome { facts, checks })
}

fn first_gpu() -> Result<String, Error> {
    for agent in hsa::Runtime::start()?.agents()? {
        if agent.hip_ordinal()? == Some(0) {
            let product = agent.product()?.map(|it| format!(", {it}")).unwrap_or_default();
            return Ok(format!("{}{product}", agent.name()?));
        }
    }
    Ok("unknown".into())
}
