//! Finds what to fix in a report.
//!
//! A pure function of the report's figures. It uses the report's types and `base`.

#[allow(dead_code)]
pub(crate) mod tree;

use super::model::{Finding, Report};

/// What to fix, costliest first. It does not read `report.findings`.
pub(crate) fn find(_report: &Report) -> Vec<Finding> {
    Vec::new()
}
