//! A program that ends well without the layer ends well with it.

use std::cell::RefCell;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tracing::{Span, info_span};
use tracing_roctx::ActivityLayer;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry, reload};

use crate::gpu::{PATIENCE, Traced, wait_until};
use crate::support::gpu::{Events, Gpu, Sim, Source};

on_every_source!(
    a_layer_inside_reload_may_be_modified_while_spans_close,
    a_span_may_close_as_its_thread_ends,
    a_span_may_close_while_its_thread_holds_the_loggers_lock,
    the_hosts_signals_go_to_the_hosts_threads,
    a_long_chain_of_parents_closes,
    a_stderr_that_is_locked_full_or_closed_stops_nothing,
);

fn sim(source: Source, case: impl std::fmt::Debug) -> Sim {
    Sim::case(source, case).timeout(PATIENCE)
}

fn a_layer_inside_reload_may_be_modified_while_spans_close(source: Source) {
    sim(source, "only").run(|| {
        let ((layer, guard), events) = (ActivityLayer::new(), Events::default());
        let (layer, reload) = reload::Layer::new(layer);
        registry().with(layer).with(events.clone()).init();
        let gpu = Gpu::open();
        // Even steps close on the layer's thread, and odd ones on this.
        let step = |tag: u32| {
            let span = info_span!("step", tag);
            span.in_scope(|| gpu.work(1));
            let _kept = (tag % 2 == 1).then_some(span);
            gpu.wait_for_device();
            guard.flush_timeout(PATIENCE);
        };
        (0..2).for_each(step);
        assert_eq!(["step0", "step1"].map(|span| events.total(span).number("time_ns")), [1000; 2]);

        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    reload.modify(|_| ()).unwrap();
                    std::thread::yield_now();
                }
            });
            (2..200).for_each(step);
            is_done.store(true, Ordering::Relaxed);
        });
        wait_until("every total is in", || events.totals().len() == 200);
        assert_eq!(events.closed().len(), 200);
    });
}

fn a_span_may_close_as_its_thread_ends(source: Source) {
    thread_local!(static KEPT: RefCell<Option<Span>> = const { RefCell::new(None) });
    // Thread-locals are destroyed newest first, so the logger's are gone in both orders.
    for launches_first in [false, true] {
        let run = sim(source, launches_first).run(|| {
            let (layer, guard) = ActivityLayer::new();
            registry().with(layer).with(fmt::layer().with_ansi(false)).init();
            let (gpu, handle) = (Gpu::open(), guard.handle());
            let worker = std::thread::spawn(move || {
                _ = (!launches_first).then(|| KEPT.with(|_| ()));
                let span = info_span!("kept");
                span.in_scope(|| gpu.work(7));
                gpu.wait_for_device();
                handle.flush_timeout(PATIENCE);
                KEPT.set(Some(span));
                tracing::info!("the logger makes its buffer");
            });
            worker.join().unwrap();
        });
        let Some(run) = run else { continue };
        let total = run.stdout.lines().find(|line| line.contains("gpu::total")).unwrap();
        assert!(total.contains("kept: ") && total.contains("gpu.time_ns=7000 "), "{total}");
        assert!(!run.stderr.contains("panicked"), "{}", run.stderr);
    }
}

fn a_span_may_close_while_its_thread_holds_the_loggers_lock(source: Source) {
    sim(source, "only").run(|| {
        static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
        struct Log;
        impl Write for Log {
            fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
                LOG.lock().unwrap().write(text)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        let (layer, guard) = ActivityLayer::new();
        registry().with(layer).with(fmt::layer().with_ansi(false).with_writer(|| Log)).init();
        let (gpu, span) = (Gpu::open(), info_span!("a"));
        span.in_scope(|| gpu.work(7));
        gpu.wait_for_device();
        guard.flush_timeout(PATIENCE);
        let held = LOG.lock().unwrap();
        drop((span, held));
        guard.flush_timeout(PATIENCE);
        assert!(String::from_utf8_lossy(&LOG.lock().unwrap()).contains("gpu.time_ns=7000 "));
    });
}

fn the_hosts_signals_go_to_the_hosts_threads(source: Source) {
    let folder = tempfile::tempdir().unwrap();
    let files = ["gpu.txt", "gpu.trace.json"].map(|name| folder.path().join(name));
    sim(source, "only").env("TRACING_ROCTX_REPORT", std::env::join_paths(files).unwrap()).run(
        || {
            // SAFETY: nothing has started but the test harness, whose other thread the fork leaves
            // behind. Each pointer is a reference, and zeroes are an empty set of signals.
            unsafe {
                let (child, mut status) = (libc::fork(), 1);
                if child != 0 {
                    libc::waitpid(child, &mut status, 0);
                    return assert_eq!(status, 0);
                }
                let built = ActivityLayer::new();
                let mut signals = std::mem::zeroed();
                let waited_for = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1];
                waited_for.iter().for_each(|&signal| _ = libc::sigaddset(&mut signals, signal));
                libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
                let traced = Traced::with(built);
                info_span!("a").in_scope(|| traced.gpu.work(1));
                traced.finish();
                for signal in waited_for {
                    libc::kill(libc::getpid(), signal);
                    std::thread::sleep(Duration::from_millis(20));
                    libc::sigwait(&signals, &mut status);
                    assert_eq!(status, signal);
                }
                libc::_exit(0);
            }
        },
    );
}

fn a_long_chain_of_parents_closes(source: Source) {
    const LINKS: usize = 30_000;
    sim(source, "only").run(|| {
        let traced = Traced::start();
        let mut chain = vec![info_span!("link")];
        (1..LINKS).for_each(|at| chain.push(info_span!(parent: &chain[at - 1], "link")));
        let stream = traced.gpu.stream();
        let held = traced.gpu.hold(stream);
        info_span!("around")
            .in_scope(|| chain[LINKS - 1].in_scope(|| traced.gpu.work_on(stream, 1)));
        while chain.pop().is_some() {}
        drop(held);
        traced.finish();
        assert_eq!(traced.events.closed().len(), LINKS + 1);
        traced.assert_all(&[("link", &[1])]);
    });
}

fn a_stderr_that_is_locked_full_or_closed_stops_nothing(source: Source) {
    for case in ["locked", "full", "closed"] {
        let sim = sim(source, case).env("TRACING_ROCTX_REPORT", "/proc/no/gpu.txt:-");
        let run = sim.run(|| {
            let (reader, mut writer) = std::io::pipe().unwrap();
            let _reader = (case != "closed").then_some(reader);
            // SAFETY: none of these takes a pointer.
            unsafe {
                if case == "full" {
                    let capacity = libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ);
                    writer.write_all(&vec![0; capacity as usize]).unwrap();
                }
                if case != "locked" {
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    libc::dup2(writer.as_raw_fd(), libc::STDERR_FILENO);
                }
            }
            let _lock = std::io::stderr().lock();
            let work = || {
                let traced = Traced::start();
                info_span!("a").in_scope(|| traced.gpu.work(1));
                assert_eq!(traced.finish().delivered, 1);
            };
            std::thread::spawn(work).join().unwrap();
            assert!(tracing_roctx::status().to_string().contains("cannot write /proc/no"));
        });
        let Some(run) = run else { continue };
        assert_eq!(run.stderr.contains("GPU time: 1.00 µs"), case == "locked", "{}", run.stderr);
    }
}
