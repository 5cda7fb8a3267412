//! Reading the files of rocprofv3.

mod bad_input;
mod folders;
mod formats;
mod made_up;
mod published;
mod ranges;
mod real_tool;

use std::collections::BTreeMap;
use std::path::Path;

use tempfile::TempDir;
use tracing_roctx::activity::report::Report;

const KERNELS: &str =
    "Kind,Agent_Id,Thread_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp";
const HOST: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";

/// A kernel trace of thread 7. Each row is a correlation id, a start and an end.
fn kernel_csv(rows: &[[u64; 3]]) -> String {
    let row = |[id, start, end]: &[u64; 3]| {
        format!("KERNEL_DISPATCH,Agent 1,7,work,{id},{start},{end}\n")
    };
    format!("{KERNELS}\n{}", String::from_iter(rows.iter().map(row)))
}

/// Calls and ranges of thread 7 in process 7, with labels written as rocprofv3 does: unescaped.
fn host_csv(rows: &[(&str, [u64; 3])]) -> String {
    let row = |&(name, [id, start, end]): &(&str, [u64; 3])| {
        let domain = match name {
            "roctxProfilerPause" | "roctxProfilerResume" => "MARKER_CONTROL_API",
            _ if name.starts_with("hip") => "HIP_RUNTIME_API",
            _ if name.starts_with("hsa_") => "HSA_CORE_API",
            _ => "MARKER_CORE_RANGE_API",
        };
        format!("{domain},\"{name}\",7,7,{id},{start},{end}\n")
    };
    format!("{HOST}\n{}", String::from_iter(rows.iter().map(row)))
}

fn folder_of(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// Also checks that the report can be saved and loaded.
#[track_caller]
fn read(path: impl AsRef<Path>) -> Report {
    let report = Report::from_rocprof(path).unwrap();
    assert_eq!(Report::from_json(report.to_json()).unwrap(), report);
    report
}

/// Each span's GPU time, with the spans inside it.
fn gpu_times(report: &Report) -> BTreeMap<String, u64> {
    report.spans.iter().map(|span| (span.path.join("/"), span.total.gpu_ns)).collect()
}

#[track_caller]
fn assert_times(report: &Report, expected: &[(&str, u64)]) {
    let expected = expected.iter().map(|&(path, ns)| (path.to_owned(), ns)).collect();
    assert_eq!(gpu_times(report), expected, "{report}");
}

fn has_note(report: &Report, part: &str) -> bool {
    report.notes.iter().any(|note| note.contains(part))
}

/// The events of the input's timeline.
fn timeline_of(path: impl AsRef<Path>) -> Vec<serde_json::Value> {
    let mut text = Vec::new();
    let reader = tracing_roctx::activity::report::Reader::new().with_timeline_writer(&mut text);
    reader.read([path]).unwrap();
    let timeline: serde_json::Value = serde_json::from_slice(&text).unwrap();
    timeline["traceEvents"].as_array().unwrap().clone()
}
