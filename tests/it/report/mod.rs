//! Reports, from saved files and from programs on the simulated GPU.

mod budgets;
mod files;
mod kineto;
mod labels;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod otel;
mod pipes;
mod ranks;
mod saved;
mod server;
mod timeline;
mod totals;

use std::path::Path;

use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::Guard;
use tracing_subscriber::prelude::*;

fn start() -> Guard {
    let (layer, guard) = ActivityLayer::new();
    tracing_subscriber::registry().with(layer).init();
    guard
}

/// The names in a folder, hidden ones too, in order.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
