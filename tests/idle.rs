//! An idle layer takes nothing from its neighbours, and enables nothing when it comes last.
//!
//! That rests on a private convention of tracing-subscriber, so CI runs this on the oldest and the
//! newest version allowed, and in the builds that do nothing.

#[path = "it/support/child.rs"]
mod support;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tracing::level_filters::LevelFilter;
use tracing::{Subscriber, debug, debug_span, info, info_span, trace, trace_span};
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::filter::{EnvFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, fmt, registry, reload};

use support::Child;

type Boxed<S> = Box<dyn Layer<S> + Send + Sync>;

trait Base: Subscriber + for<'a> LookupSpan<'a> + Send + Sync {}
impl<S: Subscriber + for<'a> LookupSpan<'a> + Send + Sync> Base for S {}

/// Lines, each led by the number of the sibling that wrote it.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

struct Writer(Log, usize);

impl std::io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0.0.lock().unwrap().push(format!("{} {}", self.1, String::from_utf8_lossy(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sibling {
    Bare,
    Level,
    Env,
    BySpan,
    Dynamic,
    GlobalLevel,
    GlobalEnv,
    Absent,
    List,
}
use Sibling::*;

const SIBLINGS: [Sibling; 9] =
    [Bare, Level, Env, BySpan, Dynamic, GlobalLevel, GlobalEnv, Absent, List];

impl Sibling {
    fn on<S: Base>(self, log: &Log, number: usize) -> Boxed<S> {
        let log = log.clone();
        let fmt = fmt::layer().without_time().with_writer(move || Writer(log.clone(), number));
        match self {
            Bare => fmt.boxed(),
            Level => fmt.with_filter(LevelFilter::INFO).boxed(),
            Env => fmt.with_filter(EnvFilter::new("idle=debug")).boxed(),
            BySpan => fmt.with_filter(EnvFilter::new("[request]=debug")).boxed(),
            Dynamic => {
                fmt.with_filter(dynamic_filter_fn(|it, _| *it.level() <= LevelFilter::INFO)).boxed()
            }
            GlobalLevel => LevelFilter::DEBUG.boxed(),
            GlobalEnv => EnvFilter::new("info").boxed(),
            Absent => None::<Boxed<S>>.boxed(),
            List => vec![fmt.with_filter(LevelFilter::INFO)].boxed(),
        }
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    lines: Vec<String>,
    /// A bit for each callsite whose arguments were evaluated.
    evaluated: u32,
    max_level: LevelFilter,
}

fn observe<S: Base>(stack: impl FnOnce(&Log) -> S) -> Outcome {
    let (log, evaluated) = (Log::default(), AtomicU32::new(0));
    let bit = |n: u32| evaluated.fetch_or(1 << n, Relaxed) & (1 << n);
    let max_level = tracing::subscriber::with_default(stack(&log), || {
        info!(n = bit(0), "start");
        let _request = info_span!("request", n = bit(1)).entered();
        debug_span!("parse", n = bit(2)).in_scope(|| debug!(n = bit(3), "parsed"));
        trace_span!("scan", n = bit(4)).in_scope(|| trace!(n = bit(5), "scanned"));
        info!(n = bit(6), "end");
        LevelFilter::current()
    });
    let lines = log.0.lock().unwrap().clone();
    Outcome { lines, evaluated: evaluated.into_inner(), max_level }
}

#[track_caller]
fn assert_loses_nothing(with: Outcome, without: &Outcome, case: impl std::fmt::Debug) {
    let lost: Vec<_> = without.lines.iter().filter(|line| !with.lines.contains(line)).collect();
    assert!(lost.is_empty(), "{case:?} lost {lost:?}");
}

macro_rules! matrix {
    ($ours:expr) => {
        let alone = observe(|_| registry().with($ours));
        assert_eq!(alone, Outcome { lines: Vec::new(), evaluated: 0, max_level: LevelFilter::OFF });
        for a in SIBLINGS {
            let without = observe(|log| registry().with(a.on(log, 0)));
            assert_eq!(observe(|log| registry().with(a.on(log, 0)).with($ours)), without, "{a:?}");
            let first = observe(|log| registry().with($ours).with(a.on(log, 0)));
            if a == Level {
                assert_eq!((first.evaluated, first.lines.len()), (0b100_0011, 2));
                assert_eq!(first, without);
            }
            assert_loses_nothing(first, &without, a);

            let wrapped = [
                observe(|log| registry().with(a.on(log, 0).and_then($ours))),
                observe(|log| registry().with(Layer::and_then($ours, a.on(log, 0)))),
                observe(|log| registry().with(vec![a.on(log, 0), $ours.boxed()])),
                observe(|log| registry().with(a.on(log, 0)).with(Some($ours))),
                observe(|log| registry().with(a.on(log, 0)).with(reload::Layer::new($ours).0)),
                observe(|log| {
                    registry().with(a.on(log, 0)).with($ours.with_filter(LevelFilter::WARN))
                }),
            ];
            for (way, with) in wrapped.into_iter().enumerate() {
                assert_loses_nothing(with, &without, (a, way));
            }

            for b in SIBLINGS {
                let without = observe(|log| registry().with(a.on(log, 0)).with(b.on(log, 1)));
                let last =
                    observe(|log| registry().with(a.on(log, 0)).with(b.on(log, 1)).with($ours));
                assert_eq!(last, without, "{a:?}, {b:?}");
                let middle =
                    observe(|log| registry().with(a.on(log, 0)).with($ours).with(b.on(log, 1)));
                assert_loses_nothing(middle, &without, (a, "ours", b));
                let first =
                    observe(|log| registry().with($ours).with(a.on(log, 0)).with(b.on(log, 1)));
                assert_loses_nothing(first, &without, ("ours", a, b));
            }
        }
    };
}

#[test]
fn an_idle_roctx_layer_is_free_and_harmless() {
    for switch in ["", "off"] {
        Child::case(switch).env("TRACING_ROCTX", switch).run(|| {
            matrix!(RoctxLayer::new());
        });
    }
}

#[test]
fn an_idle_activity_layer_is_free_and_harmless() {
    Child::new().env("TRACING_ROCTX", "off").run(|| {
        matrix!(ActivityLayer::new().0);
    });
}

#[test]
fn both_idle_layers_together_are_free() {
    Child::new().env("TRACING_ROCTX", "off").run(|| {
        let without = observe(|log| registry().with(Level.on(log, 0)));
        let with = observe(|log| {
            registry().with(ActivityLayer::new().0).with(Level.on(log, 0)).with(RoctxLayer::new())
        });
        assert_eq!(with, without);
    });
}
