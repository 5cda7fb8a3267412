//! Findings on model programs, whose records go through the report's builder.

mod faults;
mod healthy;
mod program;

pub(crate) use program::{MS, Program, US};

use crate::report::Report;

/// Each finding as `kind span`.
fn found(report: &Report) -> Vec<String> {
    Vec::from_iter(report.findings.iter().map(|it| format!("{} {}", it.kind.as_str(), it.span)))
}

#[track_caller]
fn assert_finds(report: &Report, expected: &[&str]) {
    assert_eq!(found(report), expected, "\n{report:#}");
}

/// 40 steps of 20 ms that each end with a wait. `forward` gets the step's number, and runs before
/// that span's kernels.
pub(crate) fn training(mut forward: impl FnMut(&mut Program, u64)) -> Program {
    let mut program = Program::new();
    program.repeat(40, "step", |p, step| {
        p.span("forward", |p| {
            forward(p, step);
            p.launch(8 * MS);
        });
        p.span("backward", |p| p.launch(12 * MS));
        p.wait();
    });
    program
}

pub(crate) fn merged(ranks: u32, program: impl Fn(u32) -> Program) -> Report {
    let mut all = Report::default();
    (0..ranks).for_each(|rank| all.merge(&program(rank).report_of(rank)).unwrap());
    all
}
