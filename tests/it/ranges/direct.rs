//! The `roctx` module.

use tracing::info_span;
use tracing_roctx::{Error, roctx};

use crate::ranges::harness::*;
use crate::support::Child;

fn sdk_only_calls() -> [Result<(), Error>; 7] {
    [
        roctx::pause(),
        roctx::resume(),
        // SAFETY: the call takes no arguments.
        roctx::thread_id().map(|id| assert_eq!(id, unsafe { libc::gettid() } as u64)),
        roctx::name_os_thread("io"),
        roctx::name_hsa_agent(11, "agent"),
        roctx::name_hip_device(12, "device"),
        roctx::name_hip_stream(std::ptr::without_provenance(13), "stream"),
    ]
}

#[test]
fn with_no_profiler_calls_do_nothing_and_say_why() {
    let Some(run) = Child::new().run(|| {
        roctx::mark("m");
        drop((roctx::push("a"), roctx::start("b")));
        for error in sdk_only_calls().map(Result::unwrap_err) {
            assert!(error.is_unavailable() && error.to_string().contains("rocprofv3"), "{error}");
        }
    }) else {
        return;
    };
    assert_eq!(run.stderr, "");
}

fn direct_ranges_share_the_stack_with_spans(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        install(|layer| layer);
        let span = info_span!("span").entered();
        let (a, b) = (roctx::push("a"), roctx::push("b"));
        drop(span);
        a.pop();
        roctx::mark("m");
        drop(b);
        let started = roctx::start("sent");
        on_thread("other", || started.stop());
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["span(a(b)) a(b) b(*m) sent"]);
}

fn open_ranges_are_those_that_the_profiler_has(tool: Tool) {
    Profile::new(tool).run(|| {
        install(|layer| layer.with_fields(true));
        let outer = info_span!("outer", n = 1).entered();
        let _pushed = roctx::push("pushed");
        let _inner = info_span!("inner").entered();
        assert_eq!(roctx::open_ranges(), ["outer{n=1}", "pushed", "inner"]);
        drop(outer);
        assert_eq!(roctx::open_ranges(), ["pushed", "inner"]);
        on_thread("other", || assert!(roctx::open_ranges().is_empty()));
    });
}

fn the_newer_calls_work_or_say_that_they_are_missing(tool: Tool) {
    let Some(trace) = Profile::new(tool).run(|| {
        for outcome in sdk_only_calls() {
            if tool == Tool::Legacy {
                let error = outcome.unwrap_err();
                assert!(
                    error.is_unsupported() && error.to_string().contains("has no roctx"),
                    "{error}"
                );
            } else {
                outcome.unwrap();
            }
        }
        assert!(roctx::name_hip_stream(std::ptr::null(), "default").unwrap_err().is_invalid());
        roctx::mark("alive");
    }) else {
        return;
    };
    assert_eq!(trace.outlines(), ["*alive"]);
    if tool == Tool::StandIn {
        for call in ["name-thread io", "agent 11", "device 12", "stream 13"] {
            assert!(trace.log.contains(call), "no {call} in {}", trace.log);
        }
    }
}

under_each_tool!(and_legacy
    direct_ranges_share_the_stack_with_spans,
    open_ranges_are_those_that_the_profiler_has,
    the_newer_calls_work_or_say_that_they_are_missing,
);
