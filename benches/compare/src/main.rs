//! Our layers beside an empty one, nvtx's, tracing-tracy and tracing-chrome.

#[path = "../../goal.rs"]
mod goal;
#[path = "../../overhead/harness.rs"]
mod harness;

use std::path::Path;
use std::process::ExitCode;

use harness::{Goal, Setting, Subject, install};

fn chrome(with_fields: bool) {
    let builder = tracing_chrome::ChromeLayerBuilder::new().writer(std::io::sink());
    let (layer, guard) = builder.include_args(with_fields).build();
    std::mem::forget(guard);
    install(layer);
}

fn main() -> ExitCode {
    let peers: [(_, fn()); 4] = [
        ("nvtx", || install(nvtx::tracing::NvtxLayer::default())),
        ("tracing-tracy", || install(tracing_tracy::TracyLayer::default())),
        ("tracing-chrome", || chrome(false)),
        ("chrome, with fields", || chrome(true)),
    ];
    let mut subjects = harness::our_subjects();
    subjects.extend(peers.map(|(name, install)| Subject { name, setting: Setting::Bare, install }));
    let mut goals = harness::our_goals();
    goals.extend([("3 fields", 0.3, 0.4), ("event", 0.6, 0.8)].map(|(workload, target, limit)| {
        Goal { ours: "with fields", workload, beside: "tracing-tracy", target, limit }
    }));
    harness::main(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), &subjects, &goals)
}
