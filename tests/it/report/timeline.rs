//! The timeline, read as JSON and by Perfetto's trace processor.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracing_roctx::activity::report::Report;

use crate::support::gpu::{Sim, Source};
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
        tracing::info_span!("no_gpu_work").in_scope(|| {});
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

fn query(trace: &Path, sql: &[&str]) -> Vec<String> {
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
        "select '= ' || name from stats where severity != 'info' and value > 0",
    ];
    assert_eq!(query(&whole, &sql), expected);
    assert_eq!(query(&cut, &sql[..4]), expected);
}
