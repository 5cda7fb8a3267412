//! The pipeline with the tracer played by hand, so that records can come late, shuffled or never.

mod completeness;
mod limits;
mod model;
mod occurrences;
mod plain;
mod repeats;
mod shares;
mod stacks;
mod stalls;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Dispatch, Event, Id, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::pipeline::flush::{self, Timeout};
use super::synthetic::{self, finish, launch, now_ns};
use super::{ActivityLayer, Builder, Guard};
use crate::base::sync::lock;

/// The pipeline and regions are process-wide, so these tests take turns.
fn turn() -> (MutexGuard<'static, ()>, Dispatch) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = lock(&TURN);
    // A new thread may take over the inbox of an earlier test's, with what is left in it.
    synthetic::join();
    // With one subscriber alive, tracing asks only the thread that meets a callsite first.
    (turn, Dispatch::new(tracing_subscriber::registry()))
}

#[derive(Clone, Debug, Default)]
struct Seen {
    parent: Option<u64>,
    path: String,
    numbers: BTreeMap<&'static str, u64>,
}

impl Visit for Seen {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.numbers.insert(field.name().trim_start_matches("gpu."), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.record_u64(field, value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "gpu.span_path" {
            self.path = value.into();
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn std::fmt::Debug) {}
}

#[derive(Default)]
struct Heard {
    ops: Vec<Seen>,
    totals: Vec<Seen>,
    closed: Vec<u64>,
}

/// Keeps events and closes. Events wait while `stall` is locked for writing.
#[derive(Clone, Default)]
struct Witness {
    heard: Arc<Mutex<Heard>>,
    stall: Arc<RwLock<()>>,
}

impl Witness {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        lock(&self.heard)
    }

    /// The path of each total event, with whether it is marked as incomplete.
    fn totals(&self) -> Vec<(String, bool)> {
        let heard = self.heard();
        heard.totals.iter().map(|it| (it.path.clone(), it.numbers["incomplete"] == 1)).collect()
    }

    fn paths(&self) -> Vec<String> {
        self.heard().ops.iter().map(|op| op.path.clone()).collect()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Witness {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        drop(self.stall.read());
        let parent = event.parent().map(|id| context.span(id).unwrap().id().into_u64());
        let mut seen = Seen { parent, ..Seen::default() };
        event.record(&mut seen);
        match event.metadata().target() {
            "tracing_roctx::gpu::op" => self.heard().ops.push(seen),
            "tracing_roctx::gpu::total" => self.heard().totals.push(seen),
            _ => {}
        }
    }

    fn on_close(&self, id: Id, _: Context<'_, S>) {
        self.heard().closed.push(id.into_u64());
    }
}

fn subscriber(builder: Builder) -> (Dispatch, Guard, Witness) {
    let ((layer, guard), witness) = (synthetic::build(builder), Witness::default());
    (
        Dispatch::new(tracing_subscriber::registry().with(layer).with(witness.clone())),
        guard,
        witness,
    )
}

/// A kernel that is launched here, and is over at once.
fn run_kernel() {
    let id = launch();
    finish([(id, 0, now_ns(), now_ns() + 10)]);
}

/// A kernel that is launched here, and takes exactly `ns`.
fn run_for(ns: u64) {
    let (id, start_ns) = (launch(), now_ns());
    finish([(id, 0, start_ns, start_ns + ns)]);
}

/// Delivers what has finished, without waiting for what has not.
fn deliver(guard: &Guard) {
    synthetic::join();
    flush::events(guard.0.0.as_ref().unwrap(), Timeout::Quiet(Duration::from_secs(60)));
}
