//! Writes the saved form of a report.

use std::collections::HashSet;

use serde::Serialize;

use crate::report::{Report, Span};

pub(super) const FORMAT: &str = "tracing-roctx-report";

/// Version 2 lets two of a span's operations share a name, which readers of version 1 refuse.
/// Added fields need no new version.
pub(super) const NEWEST_VERSION: u64 = 2;

#[derive(Serialize)]
struct Document<'a> {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    report: &'a Report,
}

impl Report {
    /// The report as versioned JSON, which [`Report::from_json`] reads back whole.
    ///
    /// It is version 1, unless a span has two kernels of one name. Then it is version 2.
    pub fn to_json(&self) -> String {
        let version = if self.rows().any(repeats_a_name) { 2 } else { 1 };
        let document = Document { format: FORMAT, version, report: self };
        // Only a map with keys that are not text could fail, and there is none.
        serde_json::to_string(&document).unwrap_or_default() + "\n"
    }
}

fn repeats_a_name(span: &Span) -> bool {
    let mut seen = HashSet::new();
    span.operations.iter().any(|operation| !seen.insert((operation.kind, &operation.name)))
}
