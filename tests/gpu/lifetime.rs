//! The ways in which a process ends, and `fork`.

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;

use crate::gpu::{self, Gpu, Sim, Source};
use crate::{Traced, wait_until};

on_every_source!(
    every_way_out_keeps_its_exit_code_and_delivers_finished_work,
    launching_threads_may_outlive_main,
    a_forked_child_repeats_nothing,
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

fn launching_threads_may_outlive_main(source: Source) {
    let sim = Sim::new(source);
    let body = || {
        let traced = Traced::start();
        let (gpu, handle) = (traced.gpu, traced.guard.handle());
        // HIP itself does not survive calls during exit, so they go on only with our part.
        std::thread::spawn(move || {
            info_span!("a").in_scope(|| (0..2000).for_each(|_| gpu.work(1)));
            gpu.wait_for_device();
            info_span!("b").in_scope(|| gpu.work(1));
            loop {
                info_span!("c").in_scope(|| handle.stats());
            }
        });
        wait_until("all are launched", || traced.guard.stats().launches == 2001);
        std::thread::sleep(std::time::Duration::from_millis(50));
        std::mem::forget(traced);
    };
    for _ in 0..gpu::repeats(2) {
        let Some(_) = sim.run(body) else { return };
    }
}

fn a_forked_child_repeats_nothing(source: Source) {
    Sim::new(source).run(|| {
        let traced = Traced::start();
        info_span!("before").in_scope(|| (0..100).for_each(|_| traced.gpu.work(1)));
        traced.gpu.wait_for_device();
        // With this the child inherits no lock that a thread of the test's own holds.
        traced.finish();
        // SAFETY: the child only uses the crate, and then ends.
        let child = unsafe { libc::fork() };
        if child == 0 {
            info_span!("child").in_scope(|| traced.guard.flush());
            let Traced { guard, events, .. } = traced;
            drop(guard);
            // SAFETY: HIP's own exit handlers do not survive a fork.
            unsafe { libc::_exit(if events.ops().len() == 100 { 7 } else { 1 }) };
        }
        let mut status = 0;
        // SAFETY: the pointer is valid.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(status, 7 << 8);

        info_span!("after").in_scope(|| traced.gpu.work(2));
        traced.finish();
        traced.assert_all(&[("before", &[1; 100]), ("after", &[2])]);
    });
}
