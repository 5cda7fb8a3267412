//! `ActivityLayer` on simulated GPUs, under HIP and each of the tracers.

mod captured;
mod choice;
mod common;
mod completeness;
mod correlation;
mod examples;
mod faults;
mod host;
mod host_calls;
mod lifetime;
mod memory;
mod operations;
mod random;
mod roctracer;
mod sdk;
mod subscribers;
mod switches;
mod workers;

use std::collections::BTreeMap;

use crate::support::gpu::{self, Events, Gpu};
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::{Guard, Stats};
use tracing_subscriber::prelude::*;

/// A global subscriber with the layer, and then HIP.
struct Traced<G = Gpu> {
    gpu: G,
    events: Events,
    guard: Guard,
}

impl Traced {
    fn start() -> Self {
        Self::with(ActivityLayer::builder().with_hold_limit(PATIENCE).build())
    }

    fn with(built: (ActivityLayer, Guard)) -> Self {
        Self::on(built, Gpu::open)
    }
}

trait Device {
    fn wait(&self);
}

impl Device for Gpu {
    fn wait(&self) {
        self.wait_for_device();
    }
}

impl<G: Device> Traced<G> {
    fn on((layer, guard): (ActivityLayer, Guard), open: impl FnOnce() -> G) -> Self {
        let events = Events::default();
        tracing_subscriber::registry().with(layer).with(events.clone()).init();
        Self { gpu: open(), events, guard }
    }

    /// Waits for the current device, and for records, all of which must come.
    #[track_caller]
    fn finish(&self) -> Stats {
        self.gpu.wait();
        let stats = self.guard.flush_timeout(PATIENCE);
        assert_eq!((stats.unanswered, stats.lost, stats.bad_times), (0, 0, 0), "{stats:?}");
        stats
    }

    /// Asserts the µs of every operation by its parent, and that the GPUs did nothing else.
    #[track_caller]
    fn assert_all(&self, expected: &[(&str, &[u64])]) {
        assert_micros(&self.events, expected);
        gpu::assert_equal_to_truth(&self.events.ops());
    }
}

/// Long enough for a heavily loaded machine.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

#[track_caller]
fn assert_micros(events: &Events, expected: &[(&str, &[u64])]) {
    let expected = expected.iter().map(|(parent, micros)| (parent.to_string(), micros.to_vec()));
    assert_eq!(events.micros(), expected.collect::<BTreeMap<_, _>>());
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + PATIENCE;
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
}

/// The files in the process whose names start with `stem`.
fn mapped(stem: &str) -> std::collections::BTreeSet<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    files.filter(|file| file.contains(&format!("/{stem}"))).map(String::from).collect()
}
