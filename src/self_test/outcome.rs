//! The result of a self-test, and its table.

use std::fmt;

use crate::base::columns::Columns;
use crate::base::text::printable;

/// What a self-test found. `Display` gives the machine's facts and each check, for a bug report.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(super) facts: Vec<(&'static str, String)>,
    pub(super) checks: Vec<Check>,
}

#[derive(Clone, Debug)]
pub(super) struct Check {
    pub(super) subject: String,
    pub(super) measured: String,
    pub(super) expected: String,
    pub(super) passed: bool,
}

impl Outcome {
    /// Whether every figure was right.
    pub fn passed(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, value) in &self.facts {
            writeln!(f, "{name:<9} {}", printable(value))?;
        }
        let mut table = Columns::new("Check", ["measured", "expected", "result"]);
        for Check { subject, measured, expected, passed } in self.checks.iter().cloned() {
            table.row(
                0,
                &subject,
                [measured, expected, if passed { "ok" } else { "WRONG" }.into()],
            );
        }
        f.write_str(table.to_string().trim())
    }
}
