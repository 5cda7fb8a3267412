//! Threads that begin and end, `fork` and exit, under a profiler.

use std::cell::RefCell;
use std::ffi::c_void;

use tracing::span::EnteredSpan;
use tracing::{info, info_span, trace_span};
use tracing_roctx::{RoctxLayer, roctx};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::ranges::harness::*;
use crate::support::{Child, in_child};

fn each_thread_is_named_once_before_its_first_range(tool: Tool) {
    extern "C" fn made_by_c(_: *mut c_void) -> *mut c_void {
        // SAFETY: the name is terminated and short enough.
        unsafe { libc::pthread_setname_np(libc::pthread_self(), c"from-c".as_ptr()) };
        info_span!("c").in_scope(|| ());
        std::ptr::null_mut()
    }
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_thread_names(true));
        (0..2).for_each(|_| info_span!("a").in_scope(|| ()));
        on_thread("a name longer than the kernel's", || info!("m"));
        let mut thread = 0;
        // SAFETY: the thread is joined once, and takes no argument.
        unsafe {
            assert_eq!(
                libc::pthread_create(
                    &mut thread,
                    std::ptr::null(),
                    made_by_c,
                    std::ptr::null_mut()
                ),
                0
            );
            libc::pthread_join(thread, std::ptr::null_mut());
        }
    }) else {
        return;
    };
    // The test itself runs on the main thread or on one of the harness's.
    let outlines = trace.outlines();
    assert!(outlines[0].starts_with("*thread: ") && outlines[0].ends_with(" a a"), "{outlines:?}");
    assert_eq!(outlines[1..], ["*thread: a name longer than the kernel`s *m", "*thread: from-c c"]);
    if tool == Tool::StandIn {
        assert_eq!(trace.log.matches("name-thread").count(), 3);
    }
}

fn a_thread_that_dies_in_a_span_leaves_the_next_one_clean(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_thread_names(true));
        on_thread("first", || std::mem::forget(info_span!("open").entered()));
        on_thread("second", || info_span!("fresh").in_scope(|| ()));
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["*thread: first open", "*thread: second fresh"]);
}

fn guards_in_an_early_thread_local_abort_nothing(tool: Tool) {
    struct Late(Option<(EnteredSpan, roctx::PushedRange, roctx::StartedRange)>);
    impl Drop for Late {
        fn drop(&mut self) {
            let deep: Vec<_> = (0..20).map(|_| roctx::push("too late")).collect();
            roctx::mark("too late");
            assert!(roctx::pause().is_err() && roctx::name_os_thread("too late").is_err());
            drop(deep);
        }
    }
    thread_local!(static LATE: RefCell<Late> = const { RefCell::new(Late(None)) });
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_events(false));
        on_thread("worker", || {
            // The registry's own thread-locals must outlive the guard; the profiler's do not.
            drop(info_span!("unentered"));
            LATE.with(|_| ());
            let started = roctx::start("started");
            LATE.with_borrow_mut(|late| {
                late.0 = Some((info_span!("kept").entered(), roctx::push("pushed"), started))
            });
        });
        info_span!("after").in_scope(|| ());
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["kept(pushed)", "after"]);
}

fn a_forked_child_goes_on_with_ranges_of_its_own(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer.with_thread_names(true).with_fields(true));
        let around = info_span!("around").entered();
        // SAFETY: the child only traces and exits.
        let child = unsafe { libc::fork() };
        if child == 0 {
            info_span!("in child", n = 1).in_scope(|| ());
            std::process::exit(0);
        }
        let mut status = 1;
        // SAFETY: `status` is valid for the call.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        drop(around);
    }) else {
        return;
    };
    assert_eq!(trace.labels("in child"), ["in child{n=1}"]);
    assert!(!trace.labels("around").is_empty());
    assert_eq!(trace.labels("thread: ").len(), 2);
    assert_eq!(trace.run.warnings(), [""; 0]);
}

fn main_may_return_while_threads_make_spans(tool: Tool) {
    let usual = if tool == Tool::Rocprofv3 { 3 } else { 200 };
    let runs = std::env::var("TEST_REPEATS").map_or(usual, |runs| runs.parse().unwrap());
    for _ in 0..if in_child() { 1 } else { runs } {
        Profile::new(tool).env("ROCTX_TEST_LOG", "/dev/null").run(|| {
            on_main_thread(|| install(|layer| layer.with_fields(true).with_thread_names(true)));
            let (started, all_started) = std::sync::mpsc::channel();
            for started in vec![started; 8] {
                std::thread::spawn(move || {
                    for n in 0u64.. {
                        info_span!("spin", n).in_scope(|| info!("m"));
                        _ = (n == 0).then(|| started.send(()));
                        if tool == Tool::Rocprofv3 {
                            // Its database takes 10 s for 50,000 rows.
                            std::thread::sleep(std::time::Duration::from_millis(2));
                        }
                        std::thread::yield_now();
                    }
                });
            }
            assert_eq!(all_started.iter().take(8).count(), 8);
        });
    }
}

fn threads_that_make_ranges_at_once_lose_none(tool: Tool) {
    const EACH: usize = 5000;
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..EACH).for_each(|_| info_span!("step").in_scope(|| ())));
            }
        });
    }) else {
        return;
    };
    assert_eq!(trace.labels("step").len(), 4 * EACH);
}

fn under_kernel_rename_a_mark_is_an_empty_range(tool: Tool) {
    let Some(trace) = Profile::new(tool).option("--kernel-rename").run(|| {
        install(|layer| layer);
        info_span!("matmul").in_scope(|| {
            info!("cache miss");
            roctx::mark("direct");
        });
    }) else {
        return;
    };
    let expected = "matmul(cache miss direct)";
    assert_eq!(trace.outlines(), [expected]);
}

fn a_profiler_that_got_no_span_is_told_why(tool: Tool) {
    for (case, advice) in [("global filter", "RUST_LOG"), ("our filter", "TRACING_ROCTX_FILTER")] {
        let profile = Profile::case(tool, case).env("TRACING_ROCTX_FILTER", "info");
        let Some(trace) = profile.run(|| {
            let level =
                if case == "global filter" { LevelFilter::INFO } else { LevelFilter::TRACE };
            tracing_subscriber::registry().with(level).with(RoctxLayer::new()).init();
            trace_span!("attention").in_scope(|| info!("loaded"));
        }) else {
            continue;
        };
        trace.run.assert_one_warning(&[advice]);
    }
}

under_each_tool!(and_legacy
    each_thread_is_named_once_before_its_first_range,
    a_thread_that_dies_in_a_span_leaves_the_next_one_clean,
    guards_in_an_early_thread_local_abort_nothing,
    a_forked_child_goes_on_with_ranges_of_its_own,
    main_may_return_while_threads_make_spans,
    threads_that_make_ranges_at_once_lose_none,
    a_profiler_that_got_no_span_is_told_why,
);

mod renaming {
    use super::under_kernel_rename_a_mark_is_an_empty_range;
    under_each_tool!(under_kernel_rename_a_mark_is_an_empty_range);
}

#[test]
fn an_event_never_becomes_the_region_of_a_kernel() {
    for (version, marks) in [(10000, 3), (10100, 0), (10302, 0)] {
        let profile = Profile::case(Tool::StandIn, version).env("LD_PRELOAD", stand_ins(version));
        let Some(trace) = profile.run(|| {
            install(|layer| layer.with_thread_names(true));
            // SAFETY: this is the function's type.
            let launch = unsafe { loaded_function::<extern "C" fn()>("stand_in_launch") };
            info_span!("matmul").in_scope(|| {
                info!("cache miss");
                launch();
                roctx::mark("direct");
            });
            launch();
        }) else {
            continue;
        };
        let regions = trace.log.lines().filter_map(|line| Some(line.split_once(" kernel ")?.1));
        let region = if version < 10100 { "" } else { "matmul" };
        assert_eq!(regions.collect::<Vec<_>>(), [region, ""]);
        assert_eq!(trace.labels("cache miss"), ["cache miss"]);
        assert_eq!(trace.log.matches(" mark ").count(), marks);
    }
}

#[test]
fn a_pop_that_reports_failure_unbalances_nothing() {
    let profile =
        Profile::new(Tool::StandIn).env("LD_PRELOAD", stand_in(SDK_NAME, &["-DPOP_FAILS"]));
    let Some(trace) = profile.run(|| {
        install(|layer| layer);
        info_span!("a").in_scope(|| (0..2).for_each(|_| info_span!("b").in_scope(|| ())));
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["a(b b)"]);
}

#[test]
fn a_profiler_may_attach_and_detach() {
    let library = stand_in(SDK_NAME, &[]);
    let profile =
        Profile::new(Tool::StandIn).env("LD_PRELOAD", "").env("ROCPROF_MARKER_API_TRACE", "");
    let profile =
        profile.env("TRACING_ROCTX", "on").env("LD_LIBRARY_PATH", library.parent().unwrap());
    let Some(trace) = profile.run(|| {
        install(|layer| layer.with_fields(true));
        // SAFETY: it is the stand-in, which is loaded already.
        let library = unsafe { libloading::Library::new(&library) }.unwrap();
        // SAFETY: this is the function's type.
        let attach = unsafe { library.get::<extern "C" fn(bool)>("stand_in_attach") }.unwrap();
        for n in 0..5 {
            attach(n % 2 == 1);
            info_span!("request", n).in_scope(|| info_span!("work").in_scope(|| ()));
        }
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["request{n=1}(work) request{n=3}(work)"]);
    assert_eq!(trace.run.stderr, "");
}

#[test]
fn forks_amid_busy_threads_never_hang() {
    Child::new().env("TRACING_ROCTX_LIB", stand_in(SDK_NAME, &[])).run(|| {
        install(|layer| layer);
        info_span!("warm").in_scope(|| drop(tracing_roctx::capture::exclude()));
        std::thread::spawn(|| {
            loop {
                let _range = roctx::push("busy");
                drop((tracing_roctx::status(), tracing_roctx::capture::region()));
            }
        });
        for _ in 0..50 {
            // SAFETY: the child only traces and exits; `status` is valid for the wait.
            let status = unsafe {
                let child = libc::fork();
                if child == 0 {
                    roctx::push("child").pop();
                    drop((tracing_roctx::status(), tracing_roctx::capture::exclude()));
                    libc::_exit(0);
                }
                let mut status = 1;
                libc::waitpid(child, &mut status, 0);
                status
            };
            assert_eq!(status, 0);
        }
    });
}
