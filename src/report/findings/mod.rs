//! Finds what to fix in a report, as a pure function of its figures.
//!
//! `loops` finds the program's steps and their usual stalls. Each kind of finding then takes the idle
//! time that it explains, so that one fault gives one finding. It uses the report's types, `record` and `base`.

mod calls;
mod cpu;
mod leaks;
mod loops;
mod outliers;
mod ranks;
mod stalls;
mod steps;
mod sums;
#[cfg(test)]
pub(crate) mod tests;
mod thresholds;
pub(crate) mod tree;

use std::cmp::Reverse;

use self::loops::Loops;
use self::sums::{part, sum};
use self::thresholds::MAX_INEXACT_SHARE;
use super::model::{Finding, FindingKind, Report};

/// What to fix, costliest first. It does not read `report.findings`.
pub(crate) fn find(report: &Report) -> Vec<Finding> {
    let mut loops = Loops::new(report);
    // The more specific cause of idle time comes first.
    calls::allocation_in_loop(&mut loops);
    calls::pageable_copy(&mut loops);
    calls::blocking_call(&mut loops);
    let straggling_ns = ranks::straggler(&mut loops);
    cpu::launch_bound(&mut loops);
    cpu::host_bound(&mut loops);
    ranks::exposed_communication(&mut loops);
    outliers::outlier(&mut loops, straggling_ns);
    leaks::leak(&mut loops);

    let mut findings = loops.findings;
    allow_for_inexact_times(report, &mut findings);
    findings.sort_by_key(|finding| Reverse(finding.cost_ns));
    findings
}

/// Any span's missing or estimated work can change the idle time of any other.
fn allow_for_inexact_times(report: &Report, findings: &mut Vec<Finding>) {
    let (total, stats) = (&report.total, &report.stats);
    let missing = stats.unanswered.saturating_add(stats.bad_times);
    let inexact = sum([missing, total.estimates, report.late_operations]);
    let needs_times =
        |it: &Finding| !matches!(it.kind, FindingKind::Leak | FindingKind::AllocationInLoop);
    if inexact > part(total.operations().saturating_add(missing), MAX_INEXACT_SHARE) {
        findings.retain(|finding| !needs_times(finding));
    } else if inexact > 0 || total.incomplete {
        for finding in findings.iter_mut().filter(|finding| needs_times(finding)) {
            finding
                .message
                .insert_str(0, "Uncertain, as some figures are incomplete or estimated. ");
        }
    }
}
