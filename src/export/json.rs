//! Writes the saved form of a report.

use serde::Serialize;

use crate::report::Report;

pub(super) const FORMAT: &str = "tracing-roctx-report";

/// Raised only when a reader of the last version would get wrong numbers. Added fields do not.
pub(super) const NEWEST_VERSION: u64 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    report: &'a Report,
}

impl Report {
    /// The report as versioned JSON, which [`Report::from_json`] reads back whole.
    pub fn to_json(&self) -> String {
        let document = Document { format: FORMAT, version: NEWEST_VERSION, report: self };
        // Only a map with keys that are not text could fail, and there is none.
        serde_json::to_string(&document).unwrap_or_default() + "\n"
    }
}
