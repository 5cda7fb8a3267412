//! Writes reports where the user asked, in the form that the file's name picks.

use std::hash::BuildHasher;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::destination::Destination;
use super::file::{self, cannot_write};
use super::timeline::{self, Timeline};
use super::writer::Writer;
use crate::base::{Error, status, sync};
use crate::report::{Process, Report};

pub(super) const TIMELINE_ENDING: &str = ".trace.json";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    Json,
    FlameGraph,
    Timeline,
}

impl Form {
    /// `None` for an extension that means nothing here.
    fn of(path: &Path) -> Option<Self> {
        let endings = [
            (TIMELINE_ENDING, Self::Timeline),
            (".json", Self::Json),
            (".svg", Self::FlameGraph),
            (".txt", Self::Table),
            (".log", Self::Table),
        ];
        let known = endings.into_iter().find(|(ending, _)| has_ending(path, ending));
        known.map(|(_, form)| form).or(path.extension().is_none().then_some(Self::Table))
    }

    fn check(self, path: &Path) -> Result<(), Error> {
        let feature = match self {
            Self::Json | Self::Timeline if !cfg!(feature = "json") => "json",
            Self::FlameGraph if !cfg!(feature = "flamegraph") => "flamegraph",
            _ => return Ok(()),
        };
        let cause = format!("this form needs the `{feature}` feature of tracing-roctx");
        Err(Error::unsupported(cannot_write(path, cause)))
    }

    fn save(self, report: &Report, path: &Path) -> Result<(), Error> {
        self.check(path)?;
        let content = match self {
            #[cfg(feature = "json")]
            Self::Json => report.to_json(),
            #[cfg(feature = "flamegraph")]
            Self::FlameGraph => report.to_flame_graph(),
            Self::Table => format!("{report:#}\n"),
            _ => {
                let cause = "a timeline is written during the run: name it in TRACING_ROCTX_REPORT";
                return Err(Error::invalid(cannot_write(path, cause)));
            }
        };
        if file::is_stream(path) {
            return Writer::start(path, |_| {})?.close(content.as_bytes());
        }
        file::replace(path, &content).map_err(|error| Error::failed(cannot_write(path, error)))
    }
}

pub(super) fn has_ending(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().to_ascii_lowercase().ends_with(ending)
}

const ENDINGS: &str = "use .txt for a table, .json for a saved report, .svg for a flame graph or \
                       .trace.json for a timeline";

impl Report {
    /// Writes the report in the form that the extension picks: `.txt` for the table, `.json` for
    /// `Report::load`, or `.svg` for a flame graph. The file is replaced whole or not at all.
    /// A pipe or device is appended to, unless it takes nothing for 2 s.
    ///
    /// # Errors
    /// The extension is unknown, its form needs a feature that is off, or the file cannot be
    /// written. The error names the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        Form::of(path).ok_or_else(|| Error::invalid(cannot_write(path, ENDINGS)))?.save(self, path)
    }
}

/// One place that reports go to.
pub(crate) struct Output {
    target: Target,
    /// Held while writing, so that an older report never replaces the last one.
    is_finished: Mutex<bool>,
}

enum Target {
    Stderr,
    File(Destination, Form),
    Timeline(Destination, Writer),
}

impl Output {
    /// `-` is stderr. So is whatever cannot be had, after a warning.
    pub(crate) fn new(template: &Path, process: &Process) -> Self {
        let target = Target::new(template, process).unwrap_or_else(|error| {
            warn_of_fallback(&error);
            Target::Stderr
        });
        Self { target, is_finished: Mutex::new(false) }
    }

    pub(crate) fn timeline(&self, process: &Process) -> Option<Timeline> {
        match &self.target {
            Target::Timeline(_, writer) => Some(Timeline::new(writer.clone(), process)),
            _ => None,
        }
    }

    /// Whether [`Self::write`] has any use for a report before the last.
    pub(crate) fn is_rewritten(&self) -> bool {
        matches!(&self.target, Target::File(file, _) if !file::is_stream(&file.path))
    }

    /// May block. With `last`, it finishes the output, and later calls do nothing.
    pub(crate) fn write(&self, report: &Report, last: bool) {
        let mut is_finished = sync::lock(&self.is_finished);
        if *is_finished {
            return;
        }
        *is_finished = last;
        let (destination, written) = match &self.target {
            Target::Stderr if last => return print_once(report),
            Target::File(file, form) if last || !file::is_stream(&file.path) => {
                (file, form.save(report, &file.path))
            }
            Target::Timeline(file, writer) if last => (file, timeline::finish(writer)),
            _ => return,
        };
        if let Err(error) = &written {
            warn_of_fallback(error);
        }
        if last {
            destination.release();
            if written.is_err() {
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
        let form = Form::of(template).unwrap_or_else(|| {
            status::warn(format!("{} will hold a table: {ENDINGS}", template.display()));
            Form::Table
        });
        form.check(template)?;
        let destination = Destination::claim(template, process);
        if form != Form::Timeline {
            return Ok(Self::File(destination, form));
        }
        let writer = Writer::start(&destination.path, warn_of_fallback)
            .inspect_err(|_| destination.release())?;
        Ok(Self::Timeline(destination, writer))
    }
}

fn warn_of_fallback(error: &Error) {
    status::warn(format!("{error}; the table goes to stderr at the end"));
}

/// Several outputs can fall back to stderr with the same report.
fn print_once(report: &Report) {
    static PRINTED: AtomicU64 = AtomicU64::new(0);
    let table = format!("{report}\n");
    let started: Vec<_> = report.processes.iter().map(|process| process.started_unix_ns).collect();
    let hash = rustc_hash::FxBuildHasher.hash_one((&table, started));
    if PRINTED.swap(hash, Ordering::Relaxed) != hash {
        status::print(&table);
    }
}
