//! The last step of making, merging and loading a report.

use super::findings;
use super::model::Report;

impl Report {
    /// Works out all that follows from the sums: order, percentiles, the idle time that has no
    /// cause, and findings.
    pub(crate) fn conclude(&mut self) {
        self.arrange();
        let (idle_ns, stalled_ns) = self.idle_and_stalled_ns();
        self.unknown_stalled_ns = idle_ns.saturating_sub(stalled_ns);
        self.findings = findings::find(self);
    }
}
