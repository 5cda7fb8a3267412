//! Without `enable`, or with `disable`, the whole API is there and does nothing.
#![cfg(any(not(target_os = "linux"), not(feature = "enable"), feature = "disable"))]

#[path = "it/support/child.rs"]
mod support;

use tracing_roctx::activity::{self, Stats};
use tracing_roctx::capture::{self, Window};
use tracing_roctx::{ActivityLayer, Recorder, RoctxLayer, hsa, roctx};
use tracing_subscriber::prelude::*;

#[test]
fn nothing_happens_whatever_is_asked_for() {
    let folder = tempfile::tempdir().unwrap();
    let child = support::Child::new()
        .env("TRACING_ROCTX", "on")
        .env("TRACING_ROCTX_LIB", "missing.so")
        .env("TRACING_ROCTX_LOG", "1")
        .env("TRACING_ROCTX_REPORT", folder.path().join("report.txt"))
        .env("ROCPROF_MARKER_API_TRACE", "1");
    let Some(run) = child.run(|| {
        let recorder = Recorder::new();
        let ranges =
            RoctxLayer::new().with_recorder(recorder.clone()).with_capture(Window::new("a"));
        let (gpu, guard) = ActivityLayer::new();
        tracing_subscriber::registry().with(gpu).with(ranges).init();

        assert!(tracing::info_span!("a").is_disabled());
        capture::in_region(|| roctx::mark("m"));
        drop((roctx::push("p"), roctx::start("s"), capture::exclude()));
        activity::Context::current().in_scope(|| drop(activity::adopt("t", || panic!("flushed"))));
        assert!(roctx::pause().unwrap_err().is_unavailable());
        assert!(hsa::Runtime::start().unwrap_err().is_unavailable());
        assert_eq!((guard.flush(), guard.report().stats), (Stats::default(), Stats::default()));
        drop(tracing_roctx::exit_guard());
        assert_eq!(recorder.calls(), []);

        let status = tracing_roctx::status();
        assert!(!status.is_active() && status.attempts().is_empty());
        assert!(status.to_string().contains("this build does nothing"));
    }) else {
        return;
    };
    assert_eq!(run.stderr, "");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
