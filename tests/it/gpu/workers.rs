//! Launches from a thread other than the one that has the spans, as in cubecl.

use std::sync::mpsc;

use tracing::info_span;
use tracing_roctx::activity::{self, Context};

use crate::gpu::Traced;
use crate::support::gpu::{Gpu, Sim, Source};

on_every_source!(
    a_context_carries_spans_to_a_worker,
    an_adopted_thread_launches_for_its_owner,
    each_gpus_thread_has_its_own_owner,
    two_owners_leave_a_thread_unattributed,
    the_status_names_a_thread_with_unattributed_work,
    work_from_cubecls_thread_asks_for_the_burn_layer,
    adopting_under_fusion_is_warned_of,
);

/// A device thread with a queue of launches.
#[derive(Clone)]
struct Worker(mpsc::Sender<Box<dyn FnOnce(Gpu) + Send>>);

impl Worker {
    fn spawn(ordinal: i32) -> Self {
        Self::named(&format!("DSD-0-{ordinal}"), ordinal)
    }

    fn named(name: &str, ordinal: i32) -> Self {
        let worker = mpsc::channel::<Box<dyn FnOnce(Gpu) + Send>>();
        let serve = move || {
            let gpu = Gpu::on_device(ordinal);
            worker.1.into_iter().for_each(|job| job(gpu));
        };
        std::thread::Builder::new().name(name.into()).spawn(serve).unwrap();
        Self(worker.0)
    }

    fn queue(&self, job: impl FnOnce(Gpu) + Send + 'static) {
        self.0.send(Box::new(job)).unwrap();
    }

    fn work(&self, micros: u32) {
        self.queue(move |gpu| gpu.work(micros));
    }

    fn drain(&self) {
        let (done, wait) = mpsc::channel();
        self.queue(move |gpu| {
            gpu.wait_for_device();
            done.send(()).unwrap();
        });
        wait.recv().unwrap();
    }
}

fn a_context_carries_spans_to_a_worker(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::spawn(0));
        let context = info_span!("a").in_scope(|| info_span!("b").in_scope(Context::current));
        worker.queue(move |gpu| {
            context.in_scope(|| info_span!("own").in_scope(|| gpu.work(1)));
            let entered = context.enter();
            gpu.work(2);
            drop(entered);
            gpu.work(4);
        });
        worker.drain();
        traced.finish();
        traced.assert_all(&[("own", &[1]), ("b", &[2]), ("", &[4])]);
        assert!(traced.events.ops().iter().any(|op| op.text("span_path") == "a/b/own"));
        assert_eq!(traced.events.total("a").number("time_ns"), 3000);
    });
}

fn an_adopted_thread_launches_for_its_owner(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::spawn(0));
        worker.work(1);
        info_span!("step").in_scope(|| {
            let _adopted = activity::adopt("DSD-0-0", || worker.drain());
            worker.work(2);
            info_span!("backward").in_scope(|| {
                let _adopted = activity::adopt("DSD-0-0", || worker.drain());
                worker.work(4);
            });
            worker.work(8);
        });
        worker.work(16);
        worker.drain();
        traced.finish();
        traced.assert_all(&[("", &[1, 16]), ("step", &[2, 8]), ("backward", &[4])]);
        assert_eq!(traced.events.total("step").number("time_ns"), 14_000);
    });
}

fn each_gpus_thread_has_its_own_owner(source: Source) {
    Sim::new(source).gpus(2).run(|| {
        let traced = Traced::start();
        let both_own = std::sync::Barrier::new(2);
        let own = |tag: i32| {
            let worker = Worker::spawn(tag);
            let _span = info_span!("rank", tag).entered();
            let _adopted = activity::adopt(&format!("DSD-0-{tag}"), || worker.drain());
            both_own.wait();
            worker.work(1 + tag as u32);
            worker.drain();
            both_own.wait();
        };
        std::thread::scope(|scope| _ = [0, 1].map(|tag| scope.spawn(move || own(tag))));
        traced.finish();
        traced.assert_all(&[("rank0", &[1]), ("rank1", &[2])]);
        assert!(
            traced.events.ops().iter().all(|op| op.is_under(&format!("rank{}", op.text("device"))))
        );
    });
}

fn two_owners_leave_a_thread_unattributed(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::spawn(0));
        let first = info_span!("first").entered();
        let adopted = activity::adopt("DSD-0-0", || worker.drain());
        let rival = || {
            let _span = info_span!("second").entered();
            let _adopted = activity::adopt("DSD-0-0", || worker.drain());
            worker.work(1);
        };
        std::thread::scope(|scope| _ = scope.spawn(rival));
        worker.work(2);
        drop((adopted, first));
        assert_eq!(traced.finish().unattributed, 1);
        traced.assert_all(&[("", &[1]), ("first", &[2])]);
    });
}

fn the_status_names_a_thread_with_unattributed_work(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::named("device-0", 0));
        info_span!("step").in_scope(|| (0..500).for_each(|_| worker.work(1)));
        worker.drain();
        assert_eq!(traced.finish().unattributed, 500);
        let status = tracing_roctx::status().to_string();
        assert!(status.contains("device-0") && status.contains("adopt"), "{status}");
    });
}

const BURN_LINE: &str = ".with(tracing_roctx_burn::layer([0]))";

fn work_from_cubecls_thread_asks_for_the_burn_layer(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::spawn(0));
        info_span!("step").in_scope(|| (0..5).for_each(|_| worker.work(1000)));
        worker.drain();
        let report = traced.guard.report().to_string().replace("\n", " ");
        assert!(report.contains("DSD-0-0") && report.contains(BURN_LINE), "{report}");
        assert!(tracing_roctx::status().to_string().contains(BURN_LINE));
    });
}

fn adopting_under_fusion_is_warned_of(source: Source) {
    Sim::new(source).run(|| {
        let (traced, worker) = (Traced::start(), Worker::spawn(0));
        let notes = || {
            let _step = info_span!("step").entered();
            let queue = worker.clone();
            let adoption = activity::adopt("DSD-0-0", move || queue.drain());
            worker.work(10);
            drop(adoption);
            traced.guard.report().notes.concat()
        };
        assert!(!notes().contains("fusion"));
        let fusion = Worker::named("DSU-32-0", 0);
        fusion.drain();
        let notes = notes();
        assert!(notes.contains("remove adopt") && notes.contains(BURN_LINE), "{notes}");
    });
}
