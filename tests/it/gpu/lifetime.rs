//! The ways in which a process ends, and `fork`.

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::{Layer, prelude::*};

use crate::gpu::{PATIENCE, Traced};
use crate::support::gpu::{self, Gpu, Sim, Source};

on_every_source!(
    every_way_out_keeps_its_exit_code_and_delivers_finished_work,
    threads_may_outlive_main,
    a_forked_child_repeats_nothing,
    a_child_that_starts_hip_itself_is_told_and_runs_on,
);

#[derive(Clone, Copy, Debug)]
enum Way {
    Return,
    ReturnWithLeakedGuard,
    Exit,
    Panic,
}

fn every_way_out_keeps_its_exit_code_and_delivers_finished_work(source: Source) {
    let ways =
        [(Way::Return, 0), (Way::ReturnWithLeakedGuard, 0), (Way::Exit, 3), (Way::Panic, 101)];
    for (way, code) in ways {
        let sim = Sim::case(source, way);
        let body = || {
            let (layer, guard) = ActivityLayer::new();
            let log = tracing_subscriber::fmt::layer().with_ansi(false);
            let only_totals =
                "tracing_roctx::gpu::total".parse::<tracing_subscriber::filter::Targets>();
            tracing_subscriber::registry()
                .with(layer)
                .with(log.with_filter(only_totals.unwrap()))
                .init();
            let gpu = Gpu::open();
            info_span!("finished").in_scope(|| (0..10).for_each(|_| gpu.work(7)));
            gpu.wait_for_device();
            info_span!("pending").in_scope(|| (0..10_000).for_each(|_| gpu.work(5)));
            match way {
                Way::Return => {}
                Way::ReturnWithLeakedGuard => std::mem::forget(guard),
                Way::Exit => std::process::exit(3),
                Way::Panic => panic!("on purpose"),
            }
        };
        for _ in 0..gpu::repeats(2) {
            let Some(run) = sim.run_unchecked(body) else { break };
            assert_eq!(run.status.code(), Some(code), "{way:?}: {}\n{}", run.status, run.stderr);
            assert_eq!(
                run.stdout.matches("gpu.time_ns=70000 ").count(),
                1,
                "{way:?}: {}",
                run.stdout
            );
        }
    }
}

fn threads_may_outlive_main(source: Source) {
    let sim = Sim::new(source);
    let body = || {
        let traced = Traced::start();
        let (gpu, handle) = (traced.gpu, traced.guard.handle());
        let (done, launched) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            info_span!("a").in_scope(|| (0..2000).for_each(|_| gpu.work(1)));
            done.send(()).unwrap();
            // HIP itself does not survive launches during exit.
            loop {
                info_span!("b").in_scope(|| handle.flush());
            }
        });
        launched.recv().unwrap();
        std::mem::forget(traced);
    };
    for _ in 0..gpu::repeats(2) {
        let Some(_) = sim.run(body) else { return };
    }
}

/// Writes a line for each operation, with no lock that a child could inherit.
struct Announcer;

impl<S: tracing::Subscriber> Layer<S> for Announcer {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        const LINE: &str = "an operation\n";
        if event.metadata().target() == "tracing_roctx::gpu::op" {
            // SAFETY: the pointer and the length are those of the text.
            unsafe { libc::write(libc::STDOUT_FILENO, LINE.as_ptr().cast(), LINE.len()) };
        }
    }
}

fn a_forked_child_repeats_nothing(source: Source) {
    let run = Sim::new(source).run(|| {
        let (layer, guard) = ActivityLayer::new();
        tracing_subscriber::registry().with(layer).with(Announcer).init();
        let gpu = Gpu::open();
        info_span!("before").in_scope(|| (0..100).for_each(|_| gpu.work(1)));
        gpu.wait_for_device();
        let stream = gpu.stream();
        let held = gpu.hold(stream);
        info_span!("in flight").in_scope(|| gpu.work_on(stream, 1));
        // SAFETY: the child only uses the crate, and then ends.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let delivered = guard.flush().delivered;
            drop(guard);
            // SAFETY: neither takes a pointer. The alarm ends a child that hangs.
            unsafe {
                libc::alarm(60);
                libc::exit(if delivered == 0 { 7 } else { 1 })
            };
        }
        let mut status = 0;
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 7 << 8);

        drop(held);
        info_span!("after").in_scope(|| gpu.work(2));
        assert_eq!(guard.flush_timeout(PATIENCE).delivered, 102);
    });
    let Some(run) = run else { return };
    assert_eq!(run.stdout.matches("an operation").count(), 102);
}

/// As the workers of a pre-forking server do. The launches would fill roctracer's pool twice.
fn a_child_that_starts_hip_itself_is_told_and_runs_on(source: Source) {
    let Some(run) = Sim::new(source).run(|| {
        let (_layer, _guard) = tracing_roctx::ActivityLayer::new();
        // SAFETY: HIP has not started, so the child may start it; `status` is valid for the wait.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(200);
                let gpu = gpu::Gpu::open();
                for _ in 0..60 {
                    (0..1000).for_each(|_| gpu.work(1));
                    gpu.wait_for_device();
                }
                libc::_exit(0);
            }
            let mut status = 1;
            libc::waitpid(child, &mut status, 0);
            assert_eq!(status, 0);
        }
    }) else {
        return;
    };
    run.assert_one_warning(&["forked child"]);
}
