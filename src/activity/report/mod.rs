//! Where the GPU time went.

use std::fmt;

use super::Stats;
use super::path::{Path, Thread};
use super::record::Record;

/// Where the GPU time went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What became of every launch and record.
    pub stats: Stats,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.stats)
    }
}

/// Where and when an operation was launched.
#[derive(Clone, Copy)]
pub(crate) struct Launch<'a> {
    pub(crate) path: Option<&'a Path>,
    pub(crate) thread: &'a Thread,
    pub(crate) at_ns: u64,
}

/// One place that reports are written to.
pub(crate) struct Output;

impl Output {
    pub(crate) fn new(_template: &std::path::Path) -> Self {
        Self
    }

    pub(crate) fn write(&self, _report: &Report, _last: bool) {}
}

/// The running totals.
pub(crate) struct Ledger;

impl Ledger {
    pub(crate) fn new(_outputs: &[Output]) -> Self {
        Self
    }

    pub(crate) fn wants_all_spans(&self) -> bool {
        false
    }

    pub(crate) fn op(&mut self, _record: &Record, _launch: Option<Launch<'_>>) {}

    pub(crate) fn entry(
        &mut self,
        _: &Path,
        _: &Thread,
        _start_ns: u64,
        _end_ns: u64,
        _launched: bool,
    ) {
    }

    pub(crate) fn settle(&mut self, _watermark_ns: u64) {}

    pub(crate) fn reset(&mut self) {}

    pub(crate) fn report(&mut self, stats: Stats) -> Report {
        Report { stats }
    }
}
