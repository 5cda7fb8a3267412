//! The SDK neither aborts nor hangs a program that ends well without it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tracing::info_span;
use tracing_roctx::ActivityLayer;

use crate::gpu::{Traced, wait_until};
use crate::support::gpu::hip::Route;
use crate::support::gpu::{self, Sim, Source};

on_sdk!(
    it_is_refused_where_hip_launches_from_its_own_threads,
    work_that_never_ends_does_not_hold_up_exit,
    a_thread_may_launch_while_the_sdk_finalises,
    exit_may_follow_a_copy_at_once,
    a_child_forked_after_all_work_runs_its_exit_handlers,
);

fn it_is_refused_where_hip_launches_from_its_own_threads(source: Source) {
    for (value, is_refused) in
        [("0", true), ("on", true), ("", true), ("1", false), ("true", false)]
    {
        let run = Sim::case(source, value).env("AMD_DIRECT_DISPATCH", value).run(|| {
            let _built = ActivityLayer::new();
            assert_eq!(tracing_roctx::status().gpu_source(), (!is_refused).then_some("sdk"));
        });
        let Some(run) = run else { continue };
        assert_eq!(run.stderr.contains("AMD_DIRECT_DISPATCH="), is_refused, "{}", run.stderr);
    }
    let either = Sim::case(source, "either").env("TRACING_ROCTX_BACKEND", "");
    either.env("AMD_DIRECT_DISPATCH", "0").run(|| {
        let traced = Traced::start();
        info_span!("a").in_scope(|| traced.gpu.work(7));
        traced.finish();
        traced.assert_all(&[("a", &[7])]);
        assert_eq!(tracing_roctx::status().gpu_source(), Some("roctracer"));
    });
}

fn work_that_never_ends_does_not_hold_up_exit(source: Source) {
    let run = Sim::new(source).run_unchecked(|| {
        let traced = Traced::start();
        let stream = traced.gpu.stream();
        info_span!("an hour")
            .in_scope(|| (0..90).for_each(|_| traced.gpu.work_on(stream, 40_000_000)));
        std::process::exit(3);
    });
    let Some(run) = run else { return };
    assert_eq!(run.status.code(), Some(3), "{}", run.stderr);
    assert!(run.stderr.contains("skipping the remaining exit handlers"), "{}", run.stderr);
}

fn a_thread_may_launch_while_the_sdk_finalises(source: Source) {
    static MUST_STOP: AtomicBool = AtomicBool::new(false);
    static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
    /// HIP itself does not survive launches after its own teardown.
    extern "C" fn stop_worker() {
        MUST_STOP.store(true, SeqCst);
        wait_until("the worker stops", || HAS_STOPPED.load(SeqCst));
    }
    let sim = Sim::new(source);
    let body = || {
        // SAFETY: the library is HIP, and the handler is a safe function. It will run after the
        // SDK's, and before HIP's destructors.
        unsafe {
            let hip = libloading::Library::new(source.install().join("lib/libamdhip64.so"));
            std::mem::forget(hip.unwrap());
            libc::atexit(stop_worker);
        }
        let traced = Traced::start();
        let (gpu, [short, long]) = (traced.gpu, [(); 2].map(|()| traced.gpu.stream()));
        std::thread::spawn(move || {
            while !MUST_STOP.load(SeqCst) {
                info_span!("a").in_scope(|| gpu.work_on(short, 1));
                gpu.wait_for(short);
            }
            HAS_STOPPED.store(true, SeqCst);
            loop {
                std::thread::park();
            }
        });
        wait_until("the worker runs", || !traced.events.ops().is_empty());
        // While this runs, the layer has no reason of its own to stop the SDK.
        info_span!("long").in_scope(|| gpu.work_on(long, 1_500_000));
        std::process::exit(0);
    };
    for _ in 0..gpu::repeats(3) {
        let Some(_) = sim.run(body) else { return };
    }
}

fn exit_may_follow_a_copy_at_once(source: Source) {
    let sim = Sim::new(source);
    let body = || {
        let Traced { gpu, .. } = &Traced::start();
        let (host, device) = (gpu.pinned_memory(1 << 20), gpu.device_memory(1 << 20));
        gpu.copy_blocking(host, device, Route::HostToDevice);
        std::process::exit(0);
    };
    for _ in 0..gpu::repeats(3) {
        let Some(run) = sim.run(body) else { return };
        assert_eq!(run.warnings(), [""; 0]);
    }
}

fn a_child_forked_after_all_work_runs_its_exit_handlers(source: Source) {
    extern "C" fn older_handler() {
        if IS_CHILD.load(SeqCst) {
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(7) };
        }
    }
    static IS_CHILD: AtomicBool = AtomicBool::new(false);
    Sim::new(source).run(|| {
        // SAFETY: the handler is a safe function.
        unsafe { libc::atexit(older_handler) };
        let traced = Traced::start();
        info_span!("a").in_scope(|| traced.gpu.work(1));
        traced.finish();
        let mut status = 0;
        // SAFETY: the child only exits, the alarm ends it if that hangs, and `status` is valid.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                IS_CHILD.store(true, SeqCst);
                libc::alarm(60);
                libc::exit(0);
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 7 << 8);
    });
}
