//! The trace survives when the program ends while threads are inside spans.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use tracing::{Instrument, info, info_span};
use tracing_roctx::capture::{self, Capture};
use tracing_roctx::{Recorder, exit_guard, roctx, status};

use crate::ranges::harness::*;
use crate::support::gpu::repeats;
use crate::support::{Child, in_child};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// The layer is built on another thread than `main`'s, so only the guard can help.
    Guard,
    PanicWithGuard,
    MainReturns,
    ProcessExit,
    ExitOnAnotherThread,
}

use Ending::*;

/// Runs `body` with a layer, ends the process, and checks that its exit code is its own.
fn run_to_end(profile: Profile, ending: Ending, body: impl FnOnce()) -> Option<Trace> {
    let trace = profile.run_unchecked(|| {
        let _guard = matches!(ending, Guard | PanicWithGuard).then(exit_guard);
        let set_up = || install(|layer| layer);
        if ending == MainReturns {
            on_main_thread(set_up)
        } else {
            on_thread("set-up", set_up)
        }
        body();
        let _last = info_span!("last").entered();
        match ending {
            Guard | MainReturns => {}
            PanicWithGuard => panic!("on purpose"),
            ProcessExit => std::process::exit(7),
            ExitOnAnotherThread => on_thread("exits", || std::process::exit(7)),
        }
    })?;
    let code = match ending {
        Guard | MainReturns => 0,
        PanicWithGuard => 101,
        ProcessExit | ExitOnAnotherThread => 7,
    };
    assert_eq!(trace.run.status.code(), Some(code), "{ending:?}: {}", trace.run.stderr);
    assert_eq!(trace.run.warnings(), [""; 0]);
    Some(trace)
}

/// Starts a thread that runs `body` inside the range `label`, and returns once it is in there.
fn spawn_in_range(label: &'static str, body: impl FnOnce() + Send + 'static) {
    let (entered, has_entered) = mpsc::channel();
    let thread = std::thread::Builder::new().name(format!("{label}-1")).spawn(move || {
        let _range = roctx::push(label);
        entered.send(()).unwrap();
        body();
    });
    thread.unwrap();
    has_entered.recv().unwrap();
}

fn park_for_good() {
    loop {
        std::thread::park();
    }
}

fn a_worker_that_waits_for_jobs_in_its_span_loses_nothing(tool: Tool) {
    for ending in [Guard, PanicWithGuard, MainReturns, ProcessExit, ExitOnAnotherThread] {
        let Some(trace) = run_to_end(Profile::case(tool, ending), ending, || {
            let ((jobs, queue), (done, results)) = (mpsc::channel(), mpsc::channel());
            std::thread::spawn(move || {
                let _outer = (info_span!("pool").entered(), info_span!("worker").entered());
                for () in queue {
                    info_span!("job").in_scope(|| ());
                    done.send(()).unwrap();
                }
            });
            (0..2).for_each(|_| jobs.send(()).unwrap());
            assert_eq!(results.iter().take(2).count(), 2);
            std::mem::forget(jobs);
        }) else {
            continue;
        };
        assert_eq!(trace.outlines(), ["pool(worker(job job))", "last"], "{ending:?}");
    }
}

fn eight_threads_that_loop_over_spans_lose_nothing(tool: Tool) {
    for ending in [Guard, MainReturns, ProcessExit] {
        for _ in 0..if in_child() { 1 } else { repeats(2) } {
            let Some(trace) = run_to_end(Profile::case(tool, ending), ending, || {
                for _ in 0..8 {
                    spawn_in_range("loop", || {
                        loop {
                            info_span!("step").in_scope(|| info!("m"));
                            // rocprofv3's database takes 10 s for 50,000 rows.
                            std::thread::sleep(Duration::from_millis(2));
                        }
                    });
                }
            }) else {
                continue;
            };
            let outlines = trace.outlines();
            assert_eq!(outlines.iter().filter(|it| it.starts_with("loop")).count(), 8);
        }
    }
}

fn ranges_end_however_their_threads_wait(tool: Tool) {
    static HELD: Mutex<()> = Mutex::new(());
    let waits: [(_, fn()); 6] = [
        ("park", park_for_good),
        ("sleep", || std::thread::sleep(Duration::MAX)),
        ("lock", || drop(HELD.lock())),
        ("read", || {
            let (mut socket, _peer) = UnixStream::pair().unwrap();
            panic!("{:?} ended the wait", socket.read(&mut [0]));
        }),
        ("compute", || while std::hint::black_box(true) {}),
        ("allocate", || {
            loop {
                std::hint::black_box(vec![0u8; 5000]);
            }
        }),
    ];
    let Some(trace) = run_to_end(Profile::new(tool), Guard, || {
        std::mem::forget(HELD.lock());
        waits.into_iter().for_each(|(label, wait)| spawn_in_range(label, wait));
    }) else {
        return;
    };
    assert_eq!(trace.outlines().join(" "), "park sleep lock read compute allocate last");
    assert!(!trace.run.stderr.contains("ended the wait"), "{}", trace.run.stderr);
}

fn tokio_workers_with_guards_held_over_await_lose_nothing(tool: Tool) {
    for ending in [Guard, ProcessExit] {
        let Some(trace) = run_to_end(Profile::case(tool, ending), ending, || {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            let runtime = builder.worker_threads(2).enable_all().build().unwrap();
            let (entered, has_entered) = mpsc::channel();
            for entered in vec![entered; 4] {
                let task = async move {
                    let span = info_span!(parent: None, "held");
                    let _guard = span.enter();
                    entered.send(()).unwrap();
                    std::future::pending::<()>().await;
                };
                runtime.spawn(task.instrument(info_span!("task")));
            }
            assert_eq!(has_entered.iter().take(4).count(), 4);
            std::mem::forget(runtime);
        }) else {
            continue;
        };
        assert_eq!(trace.labels("task").len(), 4);
        assert!(trace.labels("held").len() >= 4);
    }
}

fn a_window_that_keeps_opening_as_main_returns_aborts_nothing(tool: Tool) {
    for _ in 0..if in_child() { 1 } else { repeats(5) } {
        let profile = Profile::new(tool).env("TRACING_ROCTX_CAPTURE", "request:every=2");
        let Some(trace) = run_to_end(profile, MainReturns, || {
            let (ran, has_run) = mpsc::channel();
            std::thread::spawn(move || {
                for n in 0u64.. {
                    info_span!("request").in_scope(|| ());
                    _ = (n == 20).then(|| ran.send(()));
                }
            });
            has_run.recv().unwrap();
        }) else {
            continue;
        };
        assert!(trace.labels("request").len() > 10);
    }
}

fn a_range_left_open_by_an_earlier_window_is_ended(tool: Tool) {
    let profile = Profile::new(tool).env("TRACING_ROCTX_CAPTURE", "regions");
    let Some(trace) = run_to_end(profile, Guard, || {
        capture::in_region(|| spawn_in_range("blocked", park_for_good));
        capture::in_region(|| info_span!("second").in_scope(|| ()));
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["blocked", "second"]);
}

fn nothing_is_sent_after_the_guard_has_dropped(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_capture(Capture::Regions));
        let _region = capture::region();
        let (wake, woken) = mpsc::channel();
        let (done, is_done) = mpsc::channel::<()>();
        spawn_in_range("waits", move || {
            woken.recv().unwrap();
            info_span!("late").in_scope(|| info!("late"));
            drop(done);
        });
        let open = info_span!("open").entered();
        drop((exit_guard(), exit_guard()));
        wake.send(()).unwrap();
        is_done.recv().unwrap_err();
        drop((open, capture::exclude(), roctx::push("late"), roctx::start("late")));
        assert!(roctx::resume().unwrap_err().is_unavailable());
        assert_eq!(status().dropped_ranges(), 0);
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["waits", "open"]);
    assert!(trace.log.matches(" pause").count() <= 1);
}

/// With no guard and no hook on `main`, only asking the SDK tells that it has finalised.
fn no_call_follows_finalising(tool: Tool) {
    extern "C" fn after_main() {
        on_thread("late", || capture::in_region(|| info_span!("late").in_scope(|| info!("late"))));
    }
    let Some(trace) = Profile::new(tool).run(|| {
        on_thread("set-up", || install(|layer| layer.with_capture(Capture::Regions)));
        capture::in_region(|| info_span!("early").in_scope(|| ()));
        // SAFETY: the handler is a safe function.
        unsafe { libc::atexit(after_main) };
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["early"]);
}

fn a_signal_that_the_program_handles_is_left_to_it(tool: Tool) {
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn on_signal(_: libc::c_int) {
        WAS_CALLED.store(true, Ordering::SeqCst);
    }
    let Some(trace) = Profile::new(tool).run(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGURG, on_signal as *const () as usize) };
        spawn_in_range("blocked", park_for_good);
        drop(exit_guard());
        assert!(!WAS_CALLED.load(Ordering::SeqCst));
        // SAFETY: the signal has a handler.
        unsafe { libc::raise(libc::SIGURG) };
        assert!(WAS_CALLED.load(Ordering::SeqCst));
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["blocked"]);
}

/// A lenient build of AMD's tool goes on, so the exit status is not checked.
fn a_range_that_cannot_be_ended_is_named_with_its_thread(tool: Tool) {
    let Some(trace) = Profile::new(tool).run_unchecked(|| {
        install(|layer| layer);
        let _guard = exit_guard();
        let (ready, is_ready) = mpsc::channel();
        spawn_in_range("worker", move || {
            // SAFETY: zeroes are a valid set, which the calls fill and read.
            unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            }
            let _inner = info_span!("job").entered();
            ready.send(()).unwrap();
            park_for_good();
        });
        is_ready.recv().unwrap();
    }) else {
        return;
    };
    trace.run.assert_one_warning(&[
        "`worker > job`",
        "thread `worker-1`",
        "blocks signals",
        "join",
    ]);
    if tool != Tool::Rocprofv3 {
        assert_eq!(trace.run.status.signal(), Some(libc::SIGABRT));
        assert_eq!(
            trace.run.stdout.contains("is written"),
            tool == Tool::NewStandIn,
            "by a second client"
        );
    }
}

fn a_forked_child_ends_its_own_ranges_and_names_its_parents(tool: Tool) {
    let fork_and_exit = || {
        // SAFETY: the child only traces and exits; `status` is valid for the wait.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                spawn_in_range("in child", park_for_good);
                std::process::exit(7);
            }
            let mut status = 0;
            libc::waitpid(child, &mut status, 0);
            std::process::ExitStatus::from_raw(status)
        }
    };
    let Some(trace) = Profile::new(tool).run(|| {
        let _guard = exit_guard();
        roctx::mark("before");
        assert_eq!(fork_and_exit().code(), Some(7));
        spawn_in_range("in parent", park_for_good);
        assert_eq!(fork_and_exit().code(), Some(7));
    }) else {
        return;
    };
    assert!(!trace.labels("in child").is_empty());
    assert_eq!(trace.labels("in parent"), ["in parent"]);
    trace.run.assert_one_warning(&["`in parent`", "parent process", "fork while"]);
}

under_each_tool!(from_rocm_7
    a_worker_that_waits_for_jobs_in_its_span_loses_nothing,
    eight_threads_that_loop_over_spans_lose_nothing,
    ranges_end_however_their_threads_wait,
    tokio_workers_with_guards_held_over_await_lose_nothing,
    a_window_that_keeps_opening_as_main_returns_aborts_nothing,
    a_range_left_open_by_an_earlier_window_is_ended,
    nothing_is_sent_after_the_guard_has_dropped,
    a_signal_that_the_program_handles_is_left_to_it,
    a_range_that_cannot_be_ended_is_named_with_its_thread,
    a_forked_child_ends_its_own_ranges_and_names_its_parents,
);

mod polling {
    use super::no_call_follows_finalising;
    under_each_tool!(no_call_follows_finalising);
}

#[test]
fn a_thread_in_amds_code_or_waiting_for_a_c_mutex_is_not_disturbed() {
    let Some(trace) = Profile::new(Tool::StandIn).run_unchecked(|| {
        static mut HELD: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
        // SAFETY: the mutex is static, and only the C library touches it.
        let lock = || _ = unsafe { libc::pthread_mutex_lock(&raw mut HELD) };
        // SAFETY: this is the function's type.
        let block = unsafe { loaded_function::<extern "C" fn()>("stand_in_block") };
        lock();
        let (ids, waiting) = mpsc::channel();
        let waits: [(_, Box<dyn Fn() + Send>); 2] =
            [("in sdk", Box::new(move || block())), ("in mutex", Box::new(lock))];
        for (label, wait) in waits {
            let ids = ids.clone();
            spawn_in_range(label, move || {
                // SAFETY: the call takes no arguments.
                ids.send(unsafe { libc::gettid() } as u32).unwrap();
                wait();
            });
            wait_until_asleep(waiting.recv().unwrap());
        }
        drop(exit_guard());
        assert_eq!(status().dropped_ranges(), 2);
    }) else {
        return;
    };
    assert_eq!(trace.rows, []);
    assert_eq!(trace.run.warnings().len(), 2, "{}", trace.run.stderr);
    assert!(!trace.run.stderr.contains("panicked"), "{}", trace.run.stderr);
}

#[test]
fn with_no_guard_a_second_client_saves_the_trace_and_the_remedy_is_named() {
    for tool in [Tool::StandIn, Tool::NewStandIn] {
        let Some(trace) = Profile::case(tool, tool).run_unchecked(|| {
            on_thread("set-up", || install(|layer| layer));
            info_span!("start").in_scope(|| spawn_in_range("blocked", park_for_good));
        }) else {
            continue;
        };
        assert!(trace.run.stderr.contains("a range is open at finalising"), "{}", trace.run.stderr);
        assert_eq!(trace.run.stdout.contains("is written"), tool == Tool::NewStandIn);
        if tool == Tool::NewStandIn {
            trace.run.assert_one_warning(&["`blocked`", "exit_guard()"]);
        }
    }
}

#[test]
fn no_signal_is_taken_unless_an_open_range_could_abort_the_program() {
    let is_taken = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
        u64::from_str_radix(caught.trim(), 16).unwrap() & 1 << (libc::SIGURG - 1) != 0
    };
    for (tool, is_blocked) in
        [(Tool::OldStandIn, true), (Tool::StandIn, false), (Tool::StandIn, true)]
    {
        Profile::case(tool, (tool, is_blocked)).run(|| {
            let _own = roctx::push("own");
            if is_blocked {
                spawn_in_range("blocked", park_for_good);
            }
            drop(exit_guard());
            assert_eq!(is_taken(), tool == Tool::StandIn && is_blocked);
        });
    }
}

#[test]
fn a_backtrace_in_main_still_works() {
    Profile::new(Tool::StandIn).run(|| {
        on_main_thread(|| {
            install(|layer| layer);
            info_span!("a").in_scope(|| ());
            let frames = std::backtrace::Backtrace::force_capture().to_string();
            assert!(frames.contains("return_stub"), "{frames}");
        });
    });
}

#[test]
fn with_no_profiler_the_guard_does_nothing() {
    let Some(run) = Child::new().run(|| {
        let recorder = Recorder::new();
        install(|layer| layer.with_recorder(recorder.clone()));
        drop(exit_guard());
        info_span!("after").in_scope(|| ());
        assert_eq!(spelled(&recorder.calls()), "+after -");
    }) else {
        return;
    };
    assert_eq!(run.stderr, "");
}
