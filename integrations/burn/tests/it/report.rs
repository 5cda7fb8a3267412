//! With `ActivityLayer`, on the simulated GPU.

use std::collections::BTreeMap;
use std::sync::{Barrier, Mutex, mpsc};
use std::time::{Duration, Instant};

use cubecl_environment::stream::{Stream, StreamId};
use tracing::{Instrument, info_span};
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::{Guard, Report};
use tracing_subscriber::prelude::*;

use crate::backend::TestGpu;
use crate::support::gpu::{Events, Sim, Source, assert_equal_to_truth};

on_every_source!(
    held_back_operations_count_where_they_were_asked_for,
    threads_that_share_gpus_keep_their_own_work,
    async_tasks_keep_their_own_work,
    an_upload_in_the_middle_of_a_block_keeps_its_span,
);

const GPU: TestGpu = TestGpu(0);
/// Long enough for a heavily loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Traced {
    events: Events,
    guard: Guard,
}

impl Traced {
    pub fn on(gpus: impl IntoIterator<Item = usize>) -> Self {
        let (layer, guard) = ActivityLayer::builder().with_hold_limit(PATIENCE).build();
        let events = Events::default();
        let subscriber = tracing_subscriber::registry().with(layer).with(events.clone());
        subscriber.with(tracing_roctx_burn::layer(gpus)).init();
        Self { events, guard }
    }

    /// Asserts the µs of every operation by its parent, and that the GPUs did nothing else.
    #[track_caller]
    pub fn assert_all(&self, expected: &[(&str, &[u64])]) -> Report {
        self.guard.flush_timeout(PATIENCE);
        let expected = expected.iter().map(|(span, micros)| (span.to_string(), micros.to_vec()));
        assert_eq!(self.events.micros(), expected.collect::<BTreeMap<_, _>>());
        assert_equal_to_truth(&self.events.ops());
        self.guard.report()
    }

    fn wait_for_close(&self, span: &str) {
        let since = Instant::now();
        while !self.events.closed().iter().any(|name| name == span) {
            assert!(since.elapsed() < PATIENCE, "{span} stays open");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

pub fn on_simulator() -> Sim {
    Sim::new(Source::Roctracer.most_real())
}

fn held_back_operations_count_where_they_were_asked_for(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::on([0]);
        for _ in 0..3 {
            let _step = info_span!("step").entered();
            info_span!("forward").in_scope(|| (GPU.matmul(100), GPU.elementwise(1)));
            info_span!("loss").in_scope(|| (GPU.elementwise(2), GPU.matmul(200)));
            info_span!("update").in_scope(|| (GPU.elementwise(4), GPU.elementwise(8)));
            info_span!("log").in_scope(|| GPU.matmul(300));
        }
        GPU.elementwise(16);
        info_span!("wait").in_scope(|| GPU.sync());
        let report = traced.assert_all(&[
            ("forward", &[3, 3, 3, 100, 100, 100]),
            ("loss", &[200; 3]),
            ("update", &[12; 3]),
            ("log", &[300; 3]),
            ("", &[16]),
        ]);
        for (path, fused) in [("step", 3), ("step/forward", 3), ("step/update", 0)] {
            let span = report.span(path).unwrap();
            assert_eq!((span.entries, span.total.fused_kernels), (3, fused), "{path}");
            assert_eq!(span.occurrences.as_ref().unwrap().count, 3, "{path}");
            assert!(span.cpu_ns > 0, "{path}");
        }
    });
}

fn threads_that_share_gpus_keep_their_own_work(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let (traced, start) = (Traced::on([0, 1]), Barrier::new(4));
        (0..2).for_each(|gpu| TestGpu(gpu).sync());
        let feed = |tag: u32| {
            let gpu = TestGpu(tag as u16 % 2);
            start.wait();
            for _ in 0..100 {
                info_span!("direct", tag).in_scope(|| gpu.launch(1 + tag));
            }
            for _ in 0..100 {
                info_span!("fused", tag).in_scope(|| (gpu.elementwise(10), gpu.elementwise(tag)));
                gpu.matmul(20);
            }
            gpu.sync();
        };
        std::thread::scope(|scope| _ = [0, 1, 2, 3].map(|tag| scope.spawn(move || feed(tag))));
        traced.assert_all(&[
            ("direct0", &[1; 100]),
            ("direct1", &[2; 100]),
            ("direct2", &[3; 100]),
            ("direct3", &[4; 100]),
            ("fused0", &[10; 100]),
            ("fused1", &[11; 100]),
            ("fused2", &[12; 100]),
            ("fused3", &[13; 100]),
            ("", &[20; 400]),
        ]);
    });
}

fn async_tasks_keep_their_own_work(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::on([0]);
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
        let request = |tag: u32| async move {
            for _ in 0..20 {
                GPU.matmul(1 + tag);
                tokio::task::yield_now().await;
            }
            GPU.sync();
        };
        // A stream that follows the task lets the wait at its end cover all of its work.
        let tasks = [0, 1, 2, 3].map(|tag| {
            runtime.spawn(Stream::new().attach(request(tag).instrument(info_span!("task", tag))))
        });
        tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        let expected: [(_, &[u64]); 4] =
            [("task0", &[1; 20]), ("task1", &[2; 20]), ("task2", &[3; 20]), ("task3", &[4; 20])];
        traced.assert_all(&expected);
        assert_eq!(traced.events.total("task3").number("time_ns"), 80_000);
    });
}

fn an_upload_in_the_middle_of_a_block_keeps_its_span(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::on([0]);
        let ((start, started), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
        let may_go_on = Mutex::new(may_go_on);
        info_span!("update").in_scope(|| {
            GPU.register("slow".into(), move || {
                start.send(()).unwrap();
                may_go_on.lock().unwrap().recv().unwrap()
            });
        });
        let (load, stream) = (info_span!("load").entered(), StreamId::current());
        let waiter = std::thread::spawn(move || stream.executes(|| GPU.sync()));
        started.recv_timeout(PATIENCE).unwrap();
        GPU.upload(1 << 20);
        go_on.send(()).unwrap();
        waiter.join().unwrap();
        drop(load);
        traced.guard.flush_timeout(PATIENCE);
        assert_eq!(traced.guard.report().span("load").unwrap().total.copies, 1);
    });
}

#[test]
fn a_span_closes_with_no_more_work_and_no_flush() {
    on_simulator().run(|| {
        let traced = Traced::on([0]);
        info_span!("request").in_scope(|| (GPU.elementwise(5), GPU.sync()));
        traced.wait_for_close("request");
        assert_eq!(traced.events.total("request").number("time_ns"), 5000);
    });
}

#[test]
fn a_flush_runs_nothing_that_fusion_holds_back() {
    on_simulator().run(|| {
        let traced = Traced::on([0]);
        let _span = info_span!("span").entered();
        GPU.elementwise(1);
        traced.guard.flush();
        GPU.elementwise(2);
        GPU.sync();
        traced.assert_all(&[("span", &[3])]);
    });
}

#[test]
fn operations_that_never_run_hold_their_spans_within_a_bound() {
    on_simulator().run(|| {
        let traced = Traced::on([0]);
        let abandon = |tag: u32| {
            Stream::new().enter(|| info_span!("abandoned", tag).in_scope(|| GPU.elementwise(1)));
        };
        (0..4100).for_each(abandon);
        traced.wait_for_close("abandoned3");
        assert_eq!(traced.events.closed().len(), 4);
        drop(traced.guard);
        assert_eq!(traced.events.closed().len(), 4100);
    });
}

#[test]
fn a_busy_gpu_does_not_hold_up_a_thread_that_has_no_use_for_it() {
    on_simulator().run(|| {
        let traced = Traced::on([0]);
        let infer = |micros| info_span!("infer").in_scope(|| (GPU.matmul(micros), GPU.sync()));
        let serve = || (0..1000).for_each(|_| info_span!("health").in_scope(|| ()));
        std::thread::spawn(move || infer(1)).join().unwrap();
        serve();
        let stall = GPU.stall();
        serve();
        drop(stall);
        // This span is known for its GPU work, so the thread takes part again.
        infer(2);
        traced.assert_all(&[("infer", &[1, 2])]);
    });
}

#[test]
fn work_on_another_stream_is_never_given_to_a_span_that_has_ended() {
    on_simulator().run(|| {
        let (traced, stream) = (Traced::on([0]), Stream::new());
        info_span!("outer").in_scope(|| {
            stream.enter(|| info_span!("inner").in_scope(|| GPU.matmul(1)));
            GPU.matmul(2);
        });
        stream.enter(|| (GPU.matmul(4), GPU.sync()));
        GPU.sync();
        traced.assert_all(&[("inner", &[1]), ("outer", &[2]), ("", &[4])]);
    });
}

#[test]
fn threads_on_one_stream_are_not_guessed_at() {
    on_simulator().run(|| {
        let (traced, stream, both) = (Traced::on([0]), Stream::new(), Barrier::new(2));
        let feed = |tag: u32| {
            let _span = info_span!("thread", tag).entered();
            both.wait();
            GPU.matmul(1);
            GPU.sync();
            both.wait();
        };
        std::thread::scope(|scope| {
            _ = [0, 1].map(|tag| scope.spawn(move || stream.enter(|| feed(tag))));
        });
        traced.assert_all(&[("", &[1, 1])]);
    });
}
