//! One place that a running program's reports go to: stderr, a file or a timeline.

use std::hash::BuildHasher;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use super::destination::Destination;
use super::file::is_stream;
use super::format::{EXTENSIONS_HINT, Format};
use super::timeline::{self, Timeline};
use super::writer::Writer;
use crate::base::{Error, status};
use crate::report::{Process, Report};

pub(crate) struct Output(Target);

enum Target {
    Stderr,
    File(Destination, Format),
    Timeline(Destination, Writer),
}

impl Output {
    /// `-` means stderr. A path that cannot be used also gives stderr, after a warning.
    pub(crate) fn new(template: &Path, process: &Process) -> Self {
        Self(Target::new(template, process).inspect_err(warn_of_fallback).unwrap_or(Target::Stderr))
    }

    pub(crate) fn timeline(&self, process: &Process) -> Option<Timeline> {
        let Target::Timeline(_, writer) = &self.0 else { return None };
        Some(Timeline::new(writer.clone(), process))
    }

    /// Whether [`Self::write`] uses the reports before the last.
    pub(crate) fn is_rewritten(&self) -> bool {
        matches!(&self.0, Target::File(file, _) if !is_stream(&file.path))
    }

    /// Waits for the disk. Calls must not overlap, and none may follow the one with `is_last`.
    pub(crate) fn write(&self, report: &Report, is_last: bool) {
        let (destination, written) = match &self.0 {
            _ if !is_last && !self.is_rewritten() => return,
            Target::Stderr => return print_once(report),
            Target::File(file, form) => (file, report.save_as(&file.path, *form)),
            Target::Timeline(file, writer) => (file, timeline::finish(writer, report)),
        };
        let has_failed = written.inspect_err(warn_of_fallback).is_err();
        if is_last {
            destination.release();
            if has_failed {
                print_once(report);
            }
        }
    }
}

impl Target {
    fn new(template: &Path, process: &Process) -> Result<Self, Error> {
        if template == Path::new("-") {
            return Ok(Self::Stderr);
        }
        let form = Format::from_path(template).unwrap_or_else(|_| {
            status::warn(format!("{} will hold a table: {EXTENSIONS_HINT}", template.display()));
            Format::Table
        });
        form.check_feature(template)?;
        let file = Destination::claim(template, process);
        if form != Format::Timeline {
            return Ok(Self::File(file, form));
        }
        let writer =
            timeline::start_writer(&file.path, warn_of_fallback).inspect_err(|_| file.release())?;
        Ok(Self::Timeline(file, writer))
    }
}

fn warn_of_fallback(error: &Error) {
    status::warn(format!("{error}; the table goes to stderr at the end"));
}

/// Prints the table, unless another output has just printed the same one.
fn print_once(report: &Report) {
    static LAST_HASH: AtomicU64 = AtomicU64::new(0);
    let table = format!("{report}\n");
    let started: Vec<_> = report.processes.iter().map(|process| process.started_unix_ns).collect();
    let hash = rustc_hash::FxBuildHasher.hash_one((&table, started));
    if LAST_HASH.swap(hash, Ordering::Relaxed) != hash {
        status::print(&table);
    }
}
