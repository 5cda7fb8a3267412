//! Saved reports that are past the limits, or close to them.

use std::io::Write;
use std::os::fd::AsRawFd;

use serde_json::{Value, json};
use tracing_roctx::activity::report::{Limits, Report};

use crate::report::saved;
use crate::support::Child;

/// A report of `depth` nested spans, whose innermost has `kernels` kernels of 1 µs.
fn nested(name: &str, depth: usize, kernels: u64) -> String {
    let mut report: Value = serde_json::from_str(&Report::default().to_json()).unwrap();
    report["total"]["gpu_ns"] = (1000 * kernels).into();
    let kernel = |index| {
        json!({
            "kind": "kernel", "name": format!("k{index}"), "count": 1, "gpu_ns": 1000,
            "min_ns": 1000, "p50_ns": 1000, "p99_ns": 1000, "max_ns": 1000, "histogram": [[1000, 1]],
        })
    };
    let span = |level| {
        let own = if level == depth { kernels } else { 0 };
        json!({
            "path": vec![name; level], "entries": 1, "cpu_ns": 1, "own_gpu_ns": 1000 * own,
            "total": report["total"], "operations": (0..own).map(kernel).collect::<Value>(),
        })
    };
    report["spans"] = (1..=depth).rev().map(span).collect();
    report.to_string()
}

#[track_caller]
fn check_refused(result: Result<Report, tracing_roctx::Error>, cause: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.is_invalid() && error.to_string().contains(cause), "{cause}: {error}");
}

#[test]
fn the_size_limit_is_exact_and_can_be_changed() {
    let json = std::fs::read(saved::fixture()).unwrap();
    let [exact, smaller] = [0, 1].map(|n| Limits::default().with_max_bytes(json.len() as u64 - n));
    assert!(Report::load_with_limits(saved::fixture(), exact).is_ok());
    check_refused(Report::load_with_limits(saved::fixture(), smaller), "Limits::with_max_bytes");
    check_refused(Report::from_json_with_limits(&json, smaller), "Limits::with_max_bytes");
    let unlimited = Limits::default().with_max_bytes(u64::MAX);
    assert!(Report::load_with_limits(saved::fixture(), unlimited).is_ok());
}

#[test]
fn a_deep_report_is_refused_unless_the_limit_is_raised() {
    assert!(Report::from_json(nested("a", 128, 1)).is_ok());
    check_refused(Report::from_json(nested("a", 129, 1)), "nested 129 deep, past the limit of 128");

    let json = nested("a", 1200, 1);
    check_refused(Report::from_json(&json), "Limits::with_max_depth");
    let report = Report::from_json_with_limits(json, Limits::default().with_max_depth(1200));
    assert!(report.unwrap().spans.iter().map(|span| span.path.len()).eq(1..=1200));
}

#[test]
fn input_past_the_limits_is_refused_under_a_memory_cap() {
    Child::new().run(|| {
        let cap = libc::rlimit { rlim_cur: 1792 << 20, rlim_max: 1792 << 20 };
        // SAFETY: the pointer is a reference.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &cap) }, 0);
        let too_large = "larger than the limit of 268435456 bytes";

        let zeros = tempfile::NamedTempFile::new().unwrap();
        zeros.as_file().set_len(1 << 30).unwrap();
        check_refused(Report::load(&zeros), too_large);
        check_refused(Report::load("/dev/zero"), "not a tracing-roctx report");

        let (endless, mut writer) = std::io::pipe().unwrap();
        std::thread::spawn(move || while writer.write_all(&[b'{'; 1 << 16]).is_ok() {});
        check_refused(Report::load(format!("/dev/fd/{}", endless.as_raw_fd())), too_large);
    });
}

#[test]
fn an_error_does_not_quote_a_long_value_whole() {
    let json =
        nested("a", 1, 1).replace("\"cpu_ns\":1", &format!("\"cpu_ns\":{:?}", "x".repeat(9999)));
    let error = Report::from_json(json).unwrap_err().to_string();
    assert!(error.len() < 500 && error.contains("at line 1 column"), "{error}");
}

/// With a line for each kernel, the flame graph's input would be 400 MB.
#[cfg(feature = "flamegraph")]
#[test]
fn many_kernels_under_a_long_path_keep_their_time_in_the_flame_graph() {
    let svg = Report::from_json(nested(&"a".repeat(160), 128, 20_000)).unwrap().to_flame_graph();
    assert!(svg.contains("all (20,000,000 ns") && svg.contains(" more) ("));
}
