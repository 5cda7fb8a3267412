//! The outputs, made from literal records.

mod formats;
mod forms;
mod labels;
mod marks;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable"), feature = "json"))]
mod timeline;

use crate::record::{Name, OperationKind, RawOp};
use crate::report::builder::tests::*;
use crate::report::{Report, Stats};

/// The names and times of a flame graph's frames, sorted.
#[cfg(feature = "flamegraph")]
fn frames(report: &Report) -> Vec<(String, u64)> {
    let svg = report.to_flame_graph();
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let svg = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    assert!(svg.descendants().filter(|node| node.has_tag_name("script")).count() <= 1);
    let titles = svg.descendants().filter(|node| node.has_tag_name("title"));
    let frame = |title: &str| {
        let (name, rest) = title.rsplit_once(" (").unwrap();
        let ns = rest.split_once(" ns").unwrap().0.replace(',', "").parse().unwrap();
        (name.replace('\u{a0}', " "), ns)
    };
    let mut frames: Vec<_> = titles.map(|title| frame(title.text().unwrap())).collect();
    frames.sort();
    frames
}

/// A kernel of 1 µs whose code has this id.
fn kernel_of_code(name: &str, code_id: u64) -> RawOp {
    RawOp { name: Name::new(name).with_code_id(code_id), ..kernel(name, 10, 1010) }
}

/// The cells of each line of the table that starts with `name`.
fn rows(report: &Report, name: &str) -> Vec<Vec<String>> {
    let table = format!("{report:#}");
    let cells = |line: &str| -> Vec<String> {
        line.split("  ").map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    };
    table.lines().map(cells).filter(|row| row.len() > 1 && row[0].starts_with(name)).collect()
}
