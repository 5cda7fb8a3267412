//! Loading saved reports.

use std::path::PathBuf;

use serde_json::Value;
use tracing_roctx::activity::report::Report;

/// Four ranks on two simulated GPUs, merged. It must load for ever, so it is never rewritten.
pub fn fixture() -> PathBuf {
    crate::support::repo_path("tests/fixtures/version-1.json")
}

fn text() -> String {
    std::fs::read_to_string(fixture()).unwrap()
}

fn edited(pointer: &str, value: impl Into<Value>) -> String {
    let mut json: Value = serde_json::from_str(&text()).unwrap();
    *json.pointer_mut(pointer).unwrap() = value.into();
    json.to_string()
}

#[test]
fn version_1_loads() {
    let report = Report::load(fixture()).unwrap();
    assert_eq!((report.processes.len(), report.total.gpu_ns), (4, 64_600_000));
    let forward = report.span("step/forward").unwrap();
    assert_eq!((forward.entries, forward.slowest.unwrap().process), (40, 2));
    let work = &forward.operations[0];
    assert_eq!((work.count, work.mean_ns(), work.max_ns), (40, 600_000, 900_000));
    assert!(work.p50_ns.abs_diff(500_000) < 5000 && work.p99_ns.abs_diff(900_000) < 9000);
}

#[test]
fn what_editors_and_shells_do_to_a_file_changes_nothing() {
    let text = text();
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    for variant in [
        marked.clone().into_bytes(),
        text.replace('\n', "\r\n").into(),
        format!("\n \t{}\n\n", text.replace('\n', " \t\r")).into(),
        edited("/version", 1).into(),
        text.replacen('{', r#"{"added_later": [1],"#, 1).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        assert_eq!(Report::from_json(variant).unwrap(), Report::load(fixture()).unwrap());
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let json = edited("/processes/0/host", "行列");
    for length in 1..json.len() {
        let error = Report::from_json(&json.as_bytes()[..length]).unwrap_err();
        assert!(error.to_string().contains("truncated"), "{length}: {error}");
    }
}

#[test]
fn other_files_are_refused_with_the_cause() {
    for (json, cause) in [
        (" \n".into(), "empty"),
        ("GPU time: 5 ms".into(), "Tables, flame graphs and timelines cannot be loaded"),
        (r#"{"traceEvents": []}"#.into(), "not a tracing-roctx report"),
        (edited("/format", 7), "not a tracing-roctx report"),
        (r#"{"format": "tracing-roctx-report", "version": 3}"#.into(), "use a newer release"),
        (edited("/version", "1"), "\"version\" is not a whole number"),
        (text() + &text(), "trailing characters at line"),
        (edited("/total/kernels", -1), "invalid value: integer `-1`"),
        (edited("/total/gpu_ns", 1), "do not add up to its total"),
        (edited("/spans/1/own_gpu_ns", 1), "\"step/backward\" has GPU times that do not add up"),
        (edited("/spans/1/path/0", "lost"), "parent of the span \"lost/backward\" is missing"),
        (edited("/spans/1/path/1", "forward"), "\"step/forward\" is there twice"),
        (edited("/spans/1/operations/0/count", 1), "histogram"),
        (edited("/spans/1/slowest/process", 4), "slowest process"),
    ] {
        let error = Report::from_json(json).unwrap_err();
        assert!(error.is_invalid() && error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn errors_name_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let error = Report::load(folder.path().join("absent.json")).unwrap_err().to_string();
    assert!(error.contains("absent.json: No such file"), "{error}");
    for (name, cause) in [("gpu.xlsx", "use .txt"), ("gpu.trace.json", "a timeline is written")] {
        let error = Report::default().save(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(&format!("{name}: {cause}")), "{error}");
    }
}

#[test]
fn version_1_is_saved_again_with_every_value() {
    fn check(old: &Value, new: &Value) {
        match old {
            Value::Object(fields) => fields.iter().for_each(|(key, old)| check(old, &new[key])),
            Value::Array(items) => {
                assert_eq!(items.len(), new.as_array().unwrap().len());
                items.iter().enumerate().for_each(|(place, old)| check(old, &new[place]));
            }
            _ => assert_eq!(old, new),
        }
    }
    let saved = Report::load(fixture()).unwrap().to_json();
    check(&serde_json::from_str(&text()).unwrap(), &serde_json::from_str(&saved).unwrap());
    assert!(!saved.contains("code_id") && !saved.contains("not_measured"), "unknowns are absent");
}

#[test]
fn an_older_file_with_missing_work_is_marked_as_incomplete() {
    assert!(!Report::load(fixture()).unwrap().total.incomplete);
    for counter in ["unanswered", "lost", "bad_times"] {
        let report = Report::from_json(edited(&format!("/stats/{counter}"), 1)).unwrap();
        assert!(report.total.incomplete && report.spans.iter().all(|it| it.total.incomplete));
    }
}
