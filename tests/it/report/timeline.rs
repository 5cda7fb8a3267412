//! The timeline, read as JSON and by Perfetto's trace processor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracing::info_span;
use tracing_roctx::activity::report::Report;

use crate::support::gpu::{Gpu, Sim, Source};
use crate::support::{repo_path, required_path};

/// The events of a timeline, finished or not.
pub fn events(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let lines =
        text.split_inclusive('\n').filter(|line| line.starts_with('{') && line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line.trim_end_matches([',', '\n'])).unwrap()).collect()
}

/// Runs the async workload on two GPUs, and leaves `gpu.trace.json` in the folder.
fn record(folder: &Path) -> Option<Report> {
    let list = format!("{0}/gpu.json:{0}/gpu.trace.json", folder.display());
    let sim = Sim::new(Source::Roctracer).gpus(2).env("TRACING_ROCTX_REPORT", list);
    sim.run(|| {
        let _guard = crate::report::start();
        info_span!("no_gpu_work").in_scope(|| {});
        crate::report::totals::serve();
    })?;
    let report = Report::load(folder.join("gpu.json")).unwrap();
    assert_eq!(report.total.gpu_ns, sim.truth().iter().map(|line| line.duration_ns).sum::<u64>());
    Some(report)
}

#[test]
fn it_is_json_with_the_reports_sums() {
    let folder = tempfile::tempdir().unwrap();
    let Some(report) = record(folder.path()) else { return };
    let text = std::fs::read(folder.path().join("gpu.trace.json")).unwrap();
    let events: Vec<Value> = serde_json::from_slice(&text).unwrap();

    let mut found = BTreeMap::<_, u64>::new();
    for event in events.iter().filter(|event| event["flow_in"] == true) {
        let path = event["args"]["span_path"].as_str().unwrap_or_default().to_owned();
        *found.entry(path).or_default() += (event["dur"].as_f64().unwrap() * 1e3).round() as u64;
        let is_launch = |it: &&Value| it["flow_out"] == true && it["bind_id"] == event["bind_id"];
        assert_eq!(events.iter().filter(is_launch).count(), 1);
    }
    let spans = report.spans.iter().chain([&report.unattributed]).filter(|it| it.own_gpu_ns > 0);
    assert_eq!(found, spans.map(|span| (span.path.join("/"), span.own_gpu_ns)).collect());
    assert!(events.iter().any(|event| event["name"] == "no_gpu_work"));
}

pub const IMPORT_ERRORS: &str =
    "select '= ' || name from stats where severity != 'info' and value > 0";

pub fn query(trace: &Path, sql: &[&str]) -> Vec<String> {
    let mut node = Command::new("node");
    node.arg(repo_path("tests/it/report/query_trace.cjs")).arg(required_path("TEST_PERFETTO_DIR"));
    let output = node.arg(trace).args(sql).output().expect("node");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = String::from_utf8(output.stdout).unwrap();
    rows.lines().filter_map(|row| row.strip_prefix("= ")).map(String::from).collect()
}

#[test]
#[ignore = "needs node, and TEST_PERFETTO_DIR with Perfetto's engine_bundle.js"]
fn perfetto_reads_it_back_with_the_same_sums() {
    let folder = tempfile::tempdir().unwrap();
    let Some(report) = record(folder.path()) else { return };
    let whole = folder.path().join("gpu.trace.json");
    // As a kill in the middle of a write leaves it.
    let (cut, text) = (folder.path().join("cut.trace.json"), std::fs::read(&whole).unwrap());
    std::fs::write(&cut, &text[..text.len() - 20]).unwrap();

    let mut expected = Vec::new();
    for device in &report.devices {
        let address = device.pci_address.as_ref().unwrap();
        expected.push(format!("GPU {} {address} {}", device.ordinal.unwrap(), device.gpu_ns));
    }
    let mut inner: Vec<_> = report.spans.iter().filter(|span| span.own_gpu_ns > 0).collect();
    inner.sort_by_key(|span| span.name());
    expected.extend(inner.iter().map(|span| format!("{} {}", span.name(), span.own_gpu_ns)));
    let decode = report.span("serve/request/decode").unwrap();
    expected.push(format!("{} {}", decode.entries, decode.cpu_ns));
    expected.push(format!("{} {}", report.total.waits, report.total.wait_ns));

    let arrows = "flow join slice a on a.id = slice_out join slice b on b.id = slice_in";
    let sql = [
        "select '= ' || substr(process_name, 1, 18) || ' ' || sum(dur) from (
           select process.name as process_name, dur from slice
           join thread_track on thread_track.id = track_id join thread using (utid)
           join process using (upid) where thread.name like 'queue %') group by process_name",
        // By following each arrow back to the span that it starts in.
        &format!(
            "select '= ' || span.name || ' ' || sum(b.dur) from {arrows}
             join slice span on span.id = a.parent_id group by span.name"
        ),
        "select '= ' || count() || ' ' || sum(dur) from slice where name = 'decode'",
        &format!("select '= ' || count() || ' ' || sum(b.ts - a.ts) from {arrows}"),
        IMPORT_ERRORS,
    ];
    assert_eq!(query(&whole, &sql), expected);
    assert_eq!(query(&cut, &sql[..4]), expected);
}

/// Runs `body` in a child that writes a timeline, and gives that file.
fn timeline_of(source: Source, body: impl FnOnce(Gpu)) -> Option<tempfile::TempPath> {
    let path = tempfile::NamedTempFile::with_suffix(".trace.json").unwrap().into_temp_path();
    Sim::new(source).env("TRACING_ROCTX_REPORT", &path).run(|| {
        let _guard = crate::report::start();
        let gpu = Gpu::open();
        body(gpu);
        gpu.wait_for_device();
    })?;
    Some(path)
}

/// The names of the tracks of the events in `category`, with those events' names.
fn tracks(events: &[Value], category: &str) -> BTreeMap<String, Vec<String>> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for event in events.iter().filter(|event| event["cat"] == category) {
        let names_it = |it: &&Value| it["name"] == "thread_name" && it["tid"] == event["tid"];
        let track = text(&events.iter().find(names_it).unwrap()["args"]["name"]);
        tracks.entry(track).or_default().push(text(&event["name"]));
    }
    tracks
}

/// Inside `outer`, enters `a`, `b` and `c`, leaves them in the same order, and launches in each.
fn leave_out_of_order(gpu: Gpu) {
    let _outer = info_span!("outer").entered();
    let entered = [info_span!("a"), info_span!("b"), info_span!("c")].map(|span| span.entered());
    for span in entered {
        info_span!("inner").in_scope(|| gpu.work(10));
        drop(span);
    }
}

#[test]
fn spans_that_are_left_out_of_order_get_tracks_of_their_own() {
    let Some(path) = timeline_of(Source::Roctracer, leave_out_of_order) else { return };
    let found: Vec<_> = tracks(&events(&path), "span").values().map(|it| it.join(" ")).collect();
    assert_eq!(found, ["inner inner inner c outer", "a", "b"]);
}

#[test]
#[ignore = "needs node, and TEST_PERFETTO_DIR with Perfetto's engine_bundle.js"]
fn perfetto_shows_spans_that_are_left_out_of_order() {
    let Some(path) = timeline_of(Source::Roctracer, leave_out_of_order) else { return };
    let spans = "select '= ' || name from slice where category = 'span' order by ts";
    let found = query(&path, &[spans, "select '= ' || count() from flow", IMPORT_ERRORS]);
    assert_eq!(found, ["outer", "a", "b", "c", "inner", "inner", "inner", "3"]);
}

fn each_stream_has_a_named_track(source: Source) {
    let Some(path) = timeline_of(source, |gpu| {
        let streams = [(); 8].map(|()| gpu.stream());
        for _ in 0..3 {
            (1..).zip(streams).for_each(|(number, stream)| gpu.work_on(stream, 100 * number));
        }
    }) else {
        return;
    };
    let events = events(&path);
    let tracks = tracks(&events, "kernel");
    assert_eq!(Vec::from_iter(tracks.values().map(Vec::len)), [3; 8], "{tracks:?}");
    assert!(tracks.keys().all(|name| name.starts_with("queue ") && name.contains(" (stream ")));
    let kernels = events.iter().filter(|event| event["cat"] == "kernel");
    let pairs: BTreeSet<_> =
        kernels.map(|it| (it["tid"].as_u64(), it["dur"].to_string())).collect();
    assert_eq!(pairs.len(), 8, "each track has the kernels of one stream");
}
on_every_source!(each_stream_has_a_named_track);
