//! The labels of real kernels' names.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tracing_roctx::activity::report::Report;

use crate::support::repo_path;

/// A report with one kernel of each name, in order of their GPU time.
fn report_of(names: &[&str]) -> Report {
    let kernel = |(name, ns): (&&str, u64)| {
        json!({
            "kind": "kernel", "name": name, "count": 1, "gpu_ns": ns,
            "min_ns": ns, "p50_ns": ns, "p99_ns": ns, "max_ns": ns, "histogram": [[ns, 1]],
        })
    };
    let times = (0..names.len() as u64).map(|index| 900_000 - index);
    let mut report: Value = serde_json::from_str(&Report::default().to_json()).unwrap();
    report["total"]["gpu_ns"] = times.clone().sum::<u64>().into();
    report["total"]["kernels"] = names.len().into();
    report["unattributed"]["total"] = report["total"].clone();
    report["unattributed"]["own_gpu_ns"] = report["total"]["gpu_ns"].clone();
    report["unattributed"]["operations"] = names.iter().zip(times).map(kernel).collect();
    Report::from_json(report.to_string()).unwrap()
}

fn labels_in_table(report: &Report) -> Vec<String> {
    let table = format!("{report:#}");
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
    let rows = table.lines().filter_map(|line| line.strip_prefix("  ")?.split_once("  "));
    rows.map(|(label, _)| label.into()).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn real_kernels_each_have_a_label_and_a_frame() {
    let text = std::fs::read_to_string(repo_path("../shared/data/kernel-names/names.txt")).unwrap();
    let names: Vec<_> = text.lines().collect();
    let report = report_of(&names);
    let labels = labels_in_table(&report);
    println!("{}", labels.join("\n"));
    assert_eq!(BTreeSet::from_iter(&labels).len(), 367);
    assert!(!labels.iter().any(|label| label.contains(" #")), "none needs a number");
    // These two of 800 characters first differ at `CB0` and `CLR1`.
    let pair = labels_in_table(&report_of(&names[27..29]));
    assert!(pair[0].ends_with("…CB0…") && pair[1].ends_with("…CLR1…"), "{pair:?}");

    #[cfg(feature = "flamegraph")]
    {
        let svg = report.to_flame_graph();
        let titles =
            svg.split("<title>").skip(1).map(|rest| rest.split_once("</title>").unwrap().0);
        let frames: BTreeSet<_> = titles.map(|title| title.rsplit_once(" (").unwrap().0).collect();
        assert_eq!(frames.len(), 367 + ["all", "(unattributed)"].len());
    }
}

#[test]
fn names_that_differ_only_in_the_spaces_around_them_have_different_labels() {
    let labels = labels_in_table(&report_of(&["gemm", "gemm ", " gemm"]));
    assert_eq!(BTreeSet::from_iter(labels.iter().map(|label| label.trim())).len(), 3, "{labels:?}");
}
