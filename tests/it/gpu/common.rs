//! What must hold whatever the source: either tracer under HIP, or raw HSA with no HIP at all.

use std::fmt::Debug;
use std::sync::Mutex;

use tracing::{Instrument, Level, dispatcher, info_span, warn_span};
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::{Context, Guard, Watch};
use tracing_roctx::capture::Window;

use crate::gpu::subscribers::subscriber;
use crate::gpu::{Device, PATIENCE, Traced, assert_micros};
use crate::hsa::rig::{self, Rig};
use crate::support::gpu::{self, Gpu, Sim, Source};

macro_rules! on_raw_hsa_too {
    ($($case:ident),+ $(,)?) => {
        on_every_source!($($case),+; {
            #[test]
            #[ignore = "needs TEST_HIP_DIR"]
            fn raw_hsa() {
                case(super::AnySource(None));
            }
        });
    };
}

on_raw_hsa_too!(
    totals_include_inner_spans,
    a_span_may_be_entered_again,
    tasks_keep_their_spans_across_await,
    a_scoped_subscriber_keeps_its_work_from_the_global_one,
    a_window_takes_the_chosen_steps,
    workers_and_switches_lose_nothing,
);

/// `None` is raw HSA.
#[derive(Clone, Copy)]
struct AnySource(Option<Source>);

impl From<Source> for AnySource {
    fn from(source: Source) -> Self {
        Self(Some(source))
    }
}

#[derive(Clone, Copy)]
enum AnyGpu {
    Hip(Gpu),
    Raw(&'static Mutex<(Rig, Vec<Watch>)>),
}

impl AnySource {
    fn sim(self, case: impl Debug + Copy) -> Sim {
        self.0.map_or_else(|| rig::sim(case), |source| Sim::case(source, case))
    }

    fn start(self) -> Traced<AnyGpu> {
        self.start_with(ActivityLayer::builder().with_hold_limit(PATIENCE).build())
    }

    fn start_with(self, built: (ActivityLayer, Guard)) -> Traced<AnyGpu> {
        Traced::on(built, || match self.0 {
            Some(_) => AnyGpu::Hip(Gpu::open()),
            None => AnyGpu::Raw(Box::leak(Box::new(Mutex::new((Rig::new(), Vec::new()))))),
        })
    }
}

impl AnyGpu {
    fn work(&self, micros: u32) {
        match self {
            Self::Hip(gpu) => gpu.work(micros),
            Self::Raw(raw) => {
                let (rig, watches) = &mut *raw.lock().unwrap();
                watches.push(rig.work(micros));
            }
        }
    }
}

impl Device for AnyGpu {
    fn wait(&self) {
        match self {
            Self::Hip(gpu) => gpu.wait(),
            Self::Raw(raw) => raw.lock().unwrap().1.iter().for_each(rig::wait),
        }
    }
}

fn totals_include_inner_spans(source: AnySource) {
    source.sim("only").run(|| {
        let traced = source.start();
        let Traced { gpu, events, .. } = &traced;
        gpu.work(1);
        warn_span!("outer").in_scope(|| {
            gpu.work(10);
            info_span!("inner").in_scope(|| [20, 30].map(|micros| gpu.work(micros)));
            info_span!("idle").in_scope(|| ());
        });
        assert_eq!(traced.finish().unattributed, 1);
        traced.assert_all(&[("", &[1]), ("outer", &[10]), ("inner", &[20, 30])]);

        let [outer, inner] = ["outer", "inner"].map(|span| events.total(span));
        let numbers = |total: &gpu::Event| ["kernels", "time_ns"].map(|field| total.number(field));
        assert_eq!((numbers(&outer), outer.level), ([3, 60_000], Level::WARN));
        assert_eq!((numbers(&inner), inner.text("span_path")), ([2, 50_000], "outer/inner"));
        assert_eq!(events.totals().len(), 2);
        assert_eq!(traced.guard.report().span("outer").unwrap().total.gpu_ns, 60_000);
    });
}

fn a_span_may_be_entered_again(source: AnySource) {
    source.sim("only").run(|| {
        let traced = source.start();
        let gpu = &traced.gpu;
        let (a, b) = (info_span!("a"), info_span!("b"));
        a.in_scope(|| gpu.work(1));
        a.in_scope(|| b.in_scope(|| a.in_scope(|| gpu.work(2))));
        let (in_a, in_b) = (a.enter(), b.enter());
        drop(in_a);
        gpu.work(4);
        drop(in_b);
        drop((a, b));
        traced.finish();
        traced.assert_all(&[("a", &[1]), ("b", &[2, 4])]);
        assert_eq!(traced.events.total("a").number("time_ns"), 3000);
        assert_eq!(traced.events.total("b").number("time_ns"), 6000);
    });
}

fn tasks_keep_their_spans_across_await(source: AnySource) {
    source.sim("only").run(|| {
        let traced = source.start();
        let gpu = traced.gpu;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build();
        runtime.unwrap().block_on(async {
            let task = |tag: u32| async move {
                for _ in 0..10 {
                    gpu.work(tag);
                    tokio::task::yield_now().await;
                }
            };
            let tasks = (1..=50).map(|tag| task(tag).instrument(info_span!("request", tag)));
            tasks.collect::<tokio::task::JoinSet<()>>().join_all().await;
        });
        traced.finish();
        for tag in 1..=50 {
            let total = traced.events.total(&format!("request{tag}"));
            assert_eq!((total.number("kernels"), total.number("time_ns")), (10, tag * 10_000));
        }
        gpu::assert_equal_to_truth(&traced.events.ops());
    });
}

fn a_scoped_subscriber_keeps_its_work_from_the_global_one(source: AnySource) {
    source.sim("only").run(|| {
        let global = source.start();
        let (scoped, events, guard) = subscriber();
        // Both registries give out the same ids.
        let _bystanders = [info_span!("first"), info_span!("second")];
        dispatcher::with_default(&scoped, || {
            info_span!("outer").in_scope(|| info_span!("inner").in_scope(|| global.gpu.work(9)));
        });
        assert_eq!(global.finish().launches, 0);
        guard.flush_timeout(PATIENCE);
        assert_micros(&events, &[("inner", &[9])]);
        assert_eq!(events.closed(), ["inner", "outer"]);
        assert_eq!(events.total("outer").number("time_ns"), 9000);
        assert!(global.events.ops().is_empty() && global.events.totals().is_empty());
        assert!(global.events.closed().is_empty());
    });
}

fn a_window_takes_the_chosen_steps(source: AnySource) {
    for from_variable in [false, true] {
        let variable = if from_variable { "step:skip=3,take=2" } else { "" };
        let run = source.sim(from_variable).env("TRACING_ROCTX_CAPTURE", variable).run(|| {
            let window = Window::new("step").skip(if from_variable { 0 } else { 3 }).take(2);
            let traced = source.start_with(ActivityLayer::builder().with_capture(window).build());
            (1..=8).for_each(|tag| info_span!("step", tag).in_scope(|| traced.gpu.work(tag)));
            traced.finish();
            assert_micros(&traced.events, &[("step4", &[4]), ("step5", &[5])]);
        });
        let Some(run) = run else { continue };
        assert_eq!(run.warnings(), [""; 0]);
    }
}

fn workers_and_switches_lose_nothing(source: AnySource) {
    source.sim("only").run(|| {
        let traced = source.start();
        let gpu = traced.gpu;
        for (tag, is_enabled) in [(1, true), (2, false), (3, true)] {
            traced.guard.set_enabled(is_enabled);
            let context = info_span!("step", tag).in_scope(Context::current);
            std::thread::spawn(move || context.in_scope(|| gpu.work(tag))).join().unwrap();
        }
        assert_eq!(traced.finish().launches, 2);
        assert_micros(&traced.events, &[("step1", &[1]), ("step3", &[3])]);
    });
}
