//! With `RoctxLayer`, under the stand-in for rocprofv3.

use tracing::{info_span, trace_span};
use tracing_roctx::RoctxLayer;
use tracing_subscriber::prelude::*;

use crate::backend::{LAUNCHED, TestGpu};
use crate::support::{Child, c_library};

const GPU: TestGpu = TestGpu(0);

pub fn under_profiler() -> Child {
    let sdk = "librocprofiler-sdk.so.1";
    let sdk = c_library("tests/standins/roctx/sdk.c", sdk, &["-DVERSION=10000"]);
    let roctx = c_library("tests/standins/roctx/roctx.c", "librocprofiler-sdk-roctx.so.1", &[]);
    let preload = format!("{}:{}", sdk.display(), roctx.display());
    let child = Child::new().env("LD_PRELOAD", preload).env("ROCTX_TEST_LOG", "/dev/null");
    child.env("ROCPROF_MARKER_API_TRACE", "1")
}

fn install() {
    let ranges = RoctxLayer::new().with_fields(true);
    tracing_subscriber::registry().with(ranges).with(tracing_roctx_burn::layer([0])).init();
}

/// Each kernel as its µs and the ranges around it.
pub fn launched() -> Vec<String> {
    LAUNCHED.lock().unwrap().iter().map(|(micros, path)| format!("{micros} {path}")).collect()
}

#[test]
fn kernels_are_launched_inside_the_ranges_that_asked_for_them() {
    let child = under_profiler().env("TRACING_ROCTX_FILTER", "info");
    let Some(run) = child.run(|| {
        let _guard = tracing_roctx::exit_guard();
        install();
        info_span!("direct").in_scope(|| GPU.launch(9));
        for n in 0..2 {
            let _step = info_span!("step", n).entered();
            info_span!("forward").in_scope(|| (GPU.matmul(100), GPU.elementwise(1)));
            info_span!("loss").in_scope(|| GPU.elementwise(2));
            trace_span!("hidden").in_scope(|| GPU.matmul(200));
        }
        GPU.elementwise(4);
        info_span!("wait").in_scope(|| GPU.sync());
        let step = ["100 step{n=N}/forward", "3 step{n=N}/forward", "200 step{n=N}"];
        let steps = ["0", "1"].map(|n| step.map(|line| line.replace('N', n))).concat();
        assert_eq!(launched(), [vec!["9 direct".into()], steps, vec!["4 ".into()]].concat());
    }) else {
        return;
    };
    assert_eq!(run.stderr, "");
}

#[test]
fn threads_that_share_fusion_keep_their_own_ranges() {
    under_profiler().run(|| {
        install();
        let feed = |n: u32| {
            (0..200).for_each(|_| info_span!("job", n).in_scope(|| GPU.matmul(n)));
            GPU.sync();
        };
        std::thread::scope(|scope| _ = [1, 2].map(|n| scope.spawn(move || feed(n))));
        let mut launched = launched();
        launched.sort();
        assert_eq!(launched, [["1 job{n=1}"; 200], ["2 job{n=2}"; 200]].concat());
    });
}
