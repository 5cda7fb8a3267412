//! The compressed timeline, read by HTA and by Perfetto, also after a kill.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tracing::info_span;
use tracing_roctx::activity::report::Report;

use crate::report::timeline::{IMPORT_ERRORS, query};
use crate::support::gpu::{Gpu, Sim, Source};
use crate::support::{repo_path, required_path};

/// HTA reads every JSON file of a folder, so the timeline has one to itself.
const TIMELINE: &str = "timelines/gpu.trace.json.gz";

const STEPS: u64 = 6;

/// `None` unless the file is whole JSON.
fn events(folder: &Path) -> Option<Vec<Value>> {
    let (file, mut text) = (std::fs::File::open(folder.join(TIMELINE)).ok()?, Vec::new());
    flate2::read::MultiGzDecoder::new(file).read_to_end(&mut text).ok()?;
    serde_json::from_slice::<Value>(&text).ok()?["traceEvents"].as_array().cloned()
}

/// Runs steps of a copy and two kernels, of which one is on a stream of its own.
fn train(is_killed: bool) {
    let folder = PathBuf::from(std::env::var_os("FOLDER").unwrap());
    let guard = crate::report::start();
    let gpu = Gpu::open();
    let (first, second) = (gpu.stream(), gpu.stream());
    let (host, device) = (gpu.pinned_memory(1 << 20), gpu.device_memory(1 << 20));
    for step in 1..=STEPS {
        info_span!("step", step).in_scope(|| {
            gpu.upload(host, device, first);
            gpu.work_on(first, 900);
            gpu.work_on(second, 500);
            gpu.wait_for_device();
        });
        // So that the file grows in several pieces.
        let has_all = || {
            let spans =
                |events: Vec<Value>| events.iter().filter(|it| it["name"] == "step").count();
            let kernels = |events: Vec<Value>| {
                events.iter().filter(|it| it["args"]["stream"].is_u64()).count()
            };
            events(&folder).map(spans) == Some(step as usize)
                && events(&folder).map(kernels) == Some(3 * step as usize)
        };
        while is_killed && step % 3 == 0 && !has_all() {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    if is_killed {
        guard.report().save(folder.join("gpu.json")).unwrap();
        // SAFETY: the call has no preconditions.
        unsafe { libc::raise(libc::SIGKILL) };
    }
}

/// Calls `check` with the folder and the report of a run that ends, and of one that is killed.
fn with_both_ends(check: impl Fn(&Path, &Report, bool)) {
    for is_killed in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let list = format!("{0}/gpu.json:{0}/{TIMELINE}", folder.path().display());
        let sim = Sim::case(Source::Roctracer, is_killed).env("TRACING_ROCTX_REPORT", list);
        let sim = sim.env("FOLDER", folder.path()).env("TRACING_ROCTX_REPORT_FIELDS", "step");
        let Some(run) = sim.run_unchecked(|| train(is_killed)) else { continue };
        assert_eq!(run.status.signal(), is_killed.then_some(libc::SIGKILL), "{}", run.stderr);
        let report = Report::load(folder.path().join("gpu.json")).unwrap();
        assert_eq!(report.total.operations(), 3 * STEPS);
        check(folder.path(), &report, is_killed);
    }
}

#[test]
fn it_is_whole_json_even_after_a_kill() {
    with_both_ends(|folder, _, is_killed| {
        let events = events(folder).unwrap();
        let last = if is_killed { "incomplete: the program had not ended" } else { "end" };
        assert_eq!(events.last().unwrap()["name"], last);
        let steps = events.iter().filter_map(|event| event["args"]["fields"]["step"].as_str());
        assert_eq!(String::from_iter(steps), "123456");
        assert!(events.iter().any(|event| event["name"] == "hipDeviceSynchronize"));
    });
}

#[test]
#[ignore = "needs TEST_HTA_PYTHON, a Python that has HolisticTraceAnalysis"]
fn hta_finds_our_busy_and_idle_times() {
    with_both_ends(|folder, report, is_killed| {
        let mut python = Command::new(required_path("TEST_HTA_PYTHON"));
        python.arg(repo_path("tests/it/report/hta_times.py")).arg(folder.join("timelines"));
        // By default HTA rounds each start up and each end down, to whole microseconds.
        let is_rounded = is_killed;
        python.envs((!is_rounded).then_some(("HTA_DISABLE_NS_ROUNDING", "1")));
        let output = python.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let stdout = String::from_utf8(output.stdout).unwrap();
        let line = stdout.lines().find_map(|line| line.strip_prefix("= ")).unwrap();
        let found =
            Vec::from_iter(line.split(' ').map(|micros| micros.parse::<f64>().unwrap() * 1e3));
        let device = &report.devices[0];
        let slack_ns = (device.operations * if is_rounded { 2000 } else { 2 }) as f64;
        for (found_ns, ours_ns) in found.iter().zip([device.busy_ns, device.idle_ns]) {
            println!("HTA {found_ns} ns, ours {ours_ns} ns");
            assert!((found_ns - ours_ns as f64).abs() <= slack_ns, "{line} for {device:?}");
        }
    });
}

#[test]
#[ignore = "needs node, and TEST_PERFETTO_DIR with Perfetto's engine_bundle.js"]
fn perfetto_follows_each_arrow_to_its_span() {
    with_both_ends(|folder, report, _| {
        let arrows = "select '= ' || span.name || ' ' || count() || ' ' || sum(b.dur) from flow
            join slice a on a.id = slice_out join slice b on b.id = slice_in
            join slice span on span.id = a.parent_id where a.name like 'hip%' group by span.name";
        let expected = format!("step {} {}", 3 * STEPS, report.total.gpu_ns);
        assert_eq!(query(&folder.join(TIMELINE), &[arrows, IMPORT_ERRORS]), [expected]);
    });
}
