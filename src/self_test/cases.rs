//! The cases of the self-test, and what the report of each must say.

use std::time::Instant;

use super::outcome::Check;
use super::workload::{COPY_BYTES, Job, MAIN_KERNEL, SIDE_KERNEL, SPAN, Workload};
use crate::activity::Handle;
use crate::base::{Error, columns};
use crate::report::{Report, Span, Totals};

/// A timed case runs at least this often, and then until its time agrees with the events.
const MIN_RUNS: u32 = 3;

struct Case {
    name: &'static str,
    job: Job,
    kernels: &'static [(&'static str, u64)],
    copies: u64,
    timing: Option<Timing>,
}

#[derive(Clone, Copy)]
struct Timing {
    name: &'static str,
    figure: fn(&Totals) -> u64,
    /// The events also include the gaps between operations, so the figure is only a part of them.
    min_percent: u64,
}

/// One run of a case.
struct Measured {
    report: Report,
    span: Span,
    events_ns: u64,
    wall_ns: u64,
}

pub(super) fn run_all(work: &Workload, layer: &Handle) -> Result<Vec<Check>, Error> {
    let gpu_time = |min_percent| Timing { name: "GPU time", figure: |it| it.gpu_ns, min_percent };
    let cases = [
        Case {
            name: "kernels",
            job: Job::Kernels(8),
            kernels: &[(MAIN_KERNEL, 8)],
            copies: 0,
            timing: Some(gpu_time(90)),
        },
        Case {
            name: "copies",
            job: Job::Copies,
            kernels: &[],
            copies: 2,
            // Handing over between the copy engine and the events' queue can outlast a fast copy.
            timing: Some(gpu_time(10)),
        },
        Case {
            name: "graph",
            job: Job::Graph(2),
            kernels: &[(MAIN_KERNEL, 6), (SIDE_KERNEL, 2)],
            copies: 0,
            timing: Some(Timing { name: "busy time", figure: |it| it.busy_ns, min_percent: 75 }),
        },
        Case {
            name: "burst",
            // More than HIP collects before it reports by itself.
            job: Job::Burst(1500),
            kernels: &[(SIDE_KERNEL, 1500)],
            copies: 0,
            timing: None,
        },
    ];
    let mut checks = Vec::new();
    for case in &cases {
        checks.extend(case.check(work, layer)?);
    }
    Ok(checks)
}

impl Case {
    /// The checks of the first run that is wrong, or else of the last.
    fn check(&self, work: &Workload, layer: &Handle) -> Result<Vec<Check>, Error> {
        let (mut runs, max_runs) = (0_u32, if self.job == Job::Copies { 100 } else { 8 });
        loop {
            // Beside longer kernels, the gaps that a busy CPU causes count for less.
            let scale = 2_u32.saturating_pow((runs + 1).saturating_sub(MIN_RUNS));
            let measured = self.measure(work, layer, scale)?;
            runs += 1;
            let mut checks = self.counts(&measured);
            let Some(timing) = self.timing else { return Ok(checks) };
            let (ours, events) = ((timing.figure)(&measured.span.total), measured.events_ns);
            // A busy machine can make the events too far apart, but nothing makes them too close.
            let is_too_long = ours > events + events / 50 + 20_000;
            let is_too_short = ours.saturating_mul(100) < events * timing.min_percent;
            let is_wrong = is_too_long || checks.iter().any(|check| !check.passed);
            if is_wrong || runs == max_runs || runs >= MIN_RUNS && !is_too_short {
                let Timing { name, min_percent, .. } = timing;
                checks.push(Check {
                    subject: format!("{}: {name}", self.name),
                    measured: columns::duration(ours),
                    expected: format!("{min_percent}-100% of {}", columns::duration(events)),
                    passed: !is_too_long && !is_too_short,
                });
                return Ok(checks);
            }
        }
    }

    fn measure(&self, work: &Workload, layer: &Handle, scale: u32) -> Result<Measured, Error> {
        layer.reset();
        let started = Instant::now();
        let events_ns = work.time(self.job, scale)?;
        let wall_ns = started.elapsed().as_nanos() as u64;
        layer.flush();
        let report = layer.report();
        let span = report.span(SPAN).cloned().unwrap_or_default();
        Ok(Measured { report, span, events_ns, wall_ns })
    }

    fn counts(&self, Measured { report, span, wall_ns, .. }: &Measured) -> Vec<Check> {
        let count = |subject: &str, measured: u64, expected: u64| Check {
            subject: format!("{}: {subject}", self.name),
            measured: measured.to_string(),
            expected: expected.to_string(),
            passed: measured == expected,
        };
        let total = &span.total;
        let mut checks = Vec::new();
        for &(name, expected) in self.kernels {
            let named = span.operations.iter().filter(|it| it.name == name);
            checks.push(count(name, named.map(|it| it.count).sum(), expected));
        }
        if self.copies > 0 {
            // rocprofiler-sdk gives no size for a copy that HIP makes with a kernel.
            let sized = self.copies.saturating_sub(total.unsized_copies);
            checks.push(count("copies", total.copies, self.copies));
            checks.extend((sized > 0).then(|| count("bytes", total.bytes, sized * COPY_BYTES)));
        }
        let stats = report.stats;
        let missing = stats.unanswered + stats.lost + stats.bad_times;
        checks.push(count("lost or impossible records", missing, 0));
        if self.timing.is_some() && !self.kernels.is_empty() {
            // This shows a tracer whose clock is not the CPU's.
            checks.push(Check {
                subject: format!("{}: longest wait to start", self.name),
                measured: columns::duration(total.max_wait_ns),
                expected: format!("within {}", columns::duration(*wall_ns)),
                passed: (1..=*wall_ns).contains(&total.max_wait_ns),
            });
        }
        checks
    }
}
