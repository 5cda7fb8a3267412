//! Files that other people made on real GPUs, against figures that a script computed from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tracing_roctx::activity::report::{OperationKind, Report};

use super::{has_note, read, timeline_of};
use crate::support::repo_path;

fn data() -> PathBuf {
    repo_path("../shared/data/rocprofv3")
}

/// The count and the time of each name.
fn by_name(report: &Report, kind: OperationKind) -> BTreeMap<&str, [u64; 2]> {
    let mut sums = BTreeMap::<_, [u64; 2]>::new();
    for (_, operation) in report.operations().into_iter().filter(|it| it.1.kind == kind) {
        let [count, ns] = sums.entry(&*operation.name).or_default();
        (*count, *ns) = (*count + operation.count, *ns + operation.gpu_ns);
    }
    sums
}

fn kernels(report: &Report) -> Value {
    let mut names = Vec::from_iter(by_name(report, OperationKind::Kernel));
    names.sort_by_key(|(_, [_, ns])| std::cmp::Reverse(*ns));
    let top = names
        .iter()
        .take(3)
        .map(|(name, [count, ns])| json!({"name": name, "count": count, "ns": ns}));
    json!({
        "count": report.total.kernels,
        "total_ns": report.total.gpu_ns,
        "busy_ns": report.total.busy_ns,
        "distinct_names": names.len(),
        "top": Vec::from_iter(top),
    })
}

fn copies(report: &Report) -> Value {
    let copies = by_name(report, OperationKind::Copy).into_iter().map(|(name, [count, ns])| {
        let name = format!("MEMORY_{}", name.replace(' ', "_").to_uppercase());
        (name, json!({"count": count, "ns": ns}))
    });
    Value::Object(copies.collect())
}

fn check_counters(report: &Report, expected: &Value) {
    let counters = &report.unattributed.counters;
    let sums = BTreeMap::from_iter(counters.iter().map(|it| (&it.name, it.sum)));
    let wanted = expected["sums"].as_object().unwrap().iter();
    assert_eq!(sums, wanted.map(|(name, sum)| (name, sum.as_f64().unwrap())).collect());
    assert_eq!(counters.iter().map(|it| it.dispatches).sum::<u64>(), expected["rows"]);
    assert_eq!(report.total.kernels, expected["dispatches"]);
    assert_eq!(kernels(report), expected["kernels"]);
}

fn check_ranges(report: &Report, expected: &Value) {
    let ranges = report.spans.iter().chain(&report.host_spans).map(|span| {
        let mut range = json!({"entries": span.entries, "cpu_ns": span.cpu_ns});
        if span.total.kernels > 0 {
            range["kernels"] = span.total.kernels.into();
            range["gpu_ns"] = span.total.gpu_ns.into();
            range["own_gpu_ns"] = span.own_gpu_ns.into();
        }
        (span.name().to_owned(), range)
    });
    assert_eq!(&Value::Object(ranges.collect()), expected);
}

/// A report has no launching calls, but it counts the kernels whose launch it found.
fn check_launches(file: &Path, expected: &Value) {
    let calls = file.to_str().unwrap().replace("kernel_trace", "hip_api_trace");
    let report =
        tracing_roctx::activity::report::Reader::new().read([file, calls.as_ref()]).unwrap();
    let untied = expected["(call not in the file)"]["kernels"].as_u64().unwrap();
    let all = expected.as_object().unwrap().values().map(|it| it["kernels"].as_u64().unwrap());
    assert_eq!(
        (report.total.kernels, report.total.waits + untied),
        (all.sum(), report.total.kernels)
    );
    assert!(has_note(&report, "launching call is not in the files"), "{report}");
}

fn check_stats_file(report: &Report, file: &Path) {
    let stats = file.to_str().unwrap().replace("kernel_trace", "kernel_stats");
    let rows =
        Vec::from_iter(csv::Reader::from_path(stats).unwrap().into_records().map(Result::unwrap));
    let amds = rows.iter().map(|row| (&row[0], [1, 2].map(|at| row[at].parse().unwrap())));
    assert_eq!(by_name(report, OperationKind::Kernel), amds.collect());
    assert_eq!(read(file.parent().unwrap()).total, report.total);
}

#[test]
#[ignore = "needs the traces in ../shared/data/rocprofv3"]
fn every_set_gives_its_expected_figures() {
    let mut checked = 0;
    for set in data().read_dir().unwrap().map(|it| it.unwrap().path()).filter(|it| it.is_dir()) {
        let expected = std::fs::read(set.join("expected.json")).unwrap();
        let expected: BTreeMap<String, BTreeMap<String, Value>> =
            serde_json::from_slice(&expected).unwrap();
        for (name, figures) in &expected {
            let file = &set.join(name);
            println!("{}", file.display());
            // Only this set has ranges and kernels of one run.
            let report = read(if set.ends_with("mkn-markers") { &set } else { file });
            for (key, expected) in figures {
                match &**key {
                    "kernels" => assert_eq!(&kernels(&report), expected),
                    "copies" => assert_eq!(&copies(&report), expected),
                    "counters" => check_counters(&report, expected),
                    "ranges" => check_ranges(&report, expected),
                    "by_launching_call" => check_launches(file, expected),
                    "equals_amd_stats_file" => check_stats_file(&report, file),
                    // No output has these as the file has them. The JSON reader's own test does.
                    "streams" | "threads" => {}
                    "marks" => {
                        let events = timeline_of(file);
                        let marks =
                            events.iter().filter(|it| it["cat"] == "mark" && it["s"] == "t");
                        assert_eq!(Value::from_iter(marks.map(|it| it["name"].clone())), *expected);
                    }
                    other => panic!("nothing checks {other}"),
                }
                checked += 1;
            }
        }
    }
    assert!(checked >= 20, "{checked}");
}

#[test]
#[ignore = "needs the traces in ../shared/data/rocprofv3"]
fn a_counter_run_beside_a_trace_adds_its_counters_and_not_its_time() {
    let report = read(data().join("llamacpp-gfx1151"));
    assert_eq!((report.total.kernels, report.total.gpu_ns), (1128, 66_066_571));
    let [counter] = &report.unattributed.counters[..] else { panic!("{report}") };
    assert_eq!(
        (&*counter.name, counter.sum, counter.dispatches),
        ("FETCH_SIZE", 1_253_229.687_5, 54)
    );
}

#[test]
#[ignore = "needs the traces in ../shared/data/rocprofv3"]
fn devices_and_blocking_calls_come_from_the_files_beside_the_kernels() {
    let report = read(data().join("pawsey-trace"));
    let [device] = &report.devices[..] else { panic!("{report}") };
    assert_eq!(device.pci_address.as_deref(), Some("0000:06:00.0"));
    assert_eq!((device.product.as_deref(), device.operations), (Some("AMD Radeon Graphics"), 4));
    let calls = &report.unattributed.calls;
    let copies = calls.iter().find(|call| call.name == "hipMemcpy").unwrap();
    assert_eq!((copies.count, copies.host_ns), (3, 810_166 + 117_090 + 97_083));
    assert_eq!(report.processes[0].pid, 11789);
}
