//! Reads saved reports, and refuses those that are foreign, damaged or past the limits.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{FORMAT, NEWEST_VERSION};
use crate::base::{Error, text};
use crate::report::{Report, Stats};

/// How large and how deep a saved report may be. Past these, loading it fails at once.
///
/// The defaults are 256 MiB and 128 nested spans. One process writes paths of at most 65 spans,
/// and some tens of MiB if it fills all of its tables.
///
/// ```no_run
/// use tracing_roctx::activity::report::{Limits, Report};
///
/// let limits = Limits::default().with_max_bytes(1 << 30);
/// let report = Report::load_with_limits("all-ranks.json", limits)?;
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    max_bytes: u64,
    max_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_bytes: 256 << 20, max_depth: 128 }
    }
}

impl Limits {
    /// Sets the largest size of the JSON.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    /// Sets the largest number of names in a span's path.
    #[must_use]
    pub fn with_max_depth(self, max_depth: usize) -> Self {
        Self { max_depth, ..self }
    }

    fn check_size(self, bytes: u64) -> Result<(), Error> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the report is larger than the limit of {} bytes: raise it with Limits::with_max_bytes",
            self.max_bytes
        )))
    }

    fn check_depth(self, outline: &Outline) -> Result<(), Error> {
        let spans = outline.spans.iter().chain(&outline.host_spans).chain([&outline.unattributed]);
        let with_captured = spans.flat_map(|span| span.captured.iter().chain([span]));
        match with_captured.map(|span| span.path.len()).max() {
            Some(depth) if depth > self.max_depth => Err(Error::invalid(format!(
                "the report has spans nested {depth} deep, past the limit of {}: raise it with \
                 Limits::with_max_depth",
                self.max_depth
            ))),
            _ => Ok(()),
        }
    }
}

/// The fields that every version has.
#[derive(Deserialize)]
struct Header {
    format: Option<String>,
    version: Option<u64>,
}

/// What is read before the report itself. The names of its paths are counted, not kept.
#[derive(Deserialize)]
struct Outline {
    spans: Vec<SpanOutline>,
    #[serde(default)]
    host_spans: Vec<SpanOutline>,
    unattributed: SpanOutline,
    total: TotalsOutline,
}

#[derive(Deserialize)]
struct TotalsOutline {
    /// Absent from the files of release 0.1.0.
    incomplete: Option<bool>,
}

#[derive(Deserialize)]
struct SpanOutline {
    path: Vec<IgnoredAny>,
    #[serde(default)]
    captured: Vec<SpanOutline>,
}

impl Report {
    /// Reads what [`Report::to_json`] gave, in this release or an earlier one.
    ///
    /// ```
    /// # use tracing_roctx::activity::report::Report;
    /// # let report = Report::default();
    /// assert_eq!(Report::from_json(report.to_json())?, report);
    /// # Ok::<(), tracing_roctx::Error>(())
    /// ```
    ///
    /// # Errors
    /// The text is cut short, is not a report, is of a newer version, does not add up, or is past
    /// the default [`Limits`].
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::from_json_with_limits(json, Limits::default())
    }

    /// [`Report::from_json`] with other limits.
    ///
    /// # Errors
    /// As for [`Report::from_json`].
    pub fn from_json_with_limits(json: impl AsRef<[u8]>, limits: Limits) -> Result<Self, Error> {
        let json = json.as_ref();
        limits.check_size(json.len() as u64)?;
        check_start(json)?;
        let json = text::decode(json);
        check_header(&json)?;
        let outline: Outline = serde_json::from_str(&json).map_err(damaged)?;
        limits.check_depth(&outline)?;
        let mut report: Self = serde_json::from_str(&json).map_err(damaged)?;
        report.check_sums().map_err(damaged)?;
        // An older file says that work is missing, but not from which spans.
        let Stats { unanswered, lost, bad_times, .. } = report.stats;
        if outline.total.incomplete.is_none() && [unanswered, lost, bad_times] != [0; 3] {
            report.mark_all_incomplete();
        }
        report.conclude();
        Ok(report)
    }

    /// Reads a report that was saved as JSON.
    ///
    /// # Errors
    /// The file cannot be read, or [`Report::from_json`] refuses it. The error names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with_limits(path, Limits::default())
    }

    /// [`Report::load`] with other limits.
    ///
    /// # Errors
    /// As for [`Report::load`].
    pub fn load_with_limits(path: impl AsRef<Path>, limits: Limits) -> Result<Self, Error> {
        let path = path.as_ref();
        let report = read(path, limits).and_then(|json| Self::from_json_with_limits(json, limits));
        report.map_err(|error| error.about(path.display()))
    }
}

/// A pipe or device has no size and may never end, so it is read to one byte past the limit.
fn read(path: &Path, limits: Limits) -> Result<Vec<u8>, Error> {
    let failed = |error: io::Error| Error::failed(error.to_string());
    let file = File::open(path).map_err(failed)?;
    limits.check_size(file.metadata().map_err(failed)?.len())?;
    let mut json = Vec::new();
    (&file).take(START_BYTES as u64).read_to_end(&mut json).map_err(failed)?;
    check_start(&json)?;
    let rest = limits.max_bytes.saturating_add(1).saturating_sub(json.len() as u64);
    file.take(rest).read_to_end(&mut json).map_err(failed)?;
    Ok(json)
}

/// How much of a file [`check_start`] looks at.
const START_BYTES: usize = 4096;

/// Refuses other kinds of file before they are read or decoded whole.
fn check_start(json: &[u8]) -> Result<(), Error> {
    match text::decode(&json[..json.len().min(START_BYTES)]).trim_start().chars().next() {
        None | Some('{') => Ok(()),
        Some(_) => Err(foreign(
            "it is not a JSON object. Tables, flame graphs and timelines cannot be loaded: save \
             the report under a name that ends in .json",
        )),
    }
}

fn check_header(json: &str) -> Result<(), Error> {
    use serde_json::error::Category;

    if json.trim_start().is_empty() {
        return Err(Error::invalid("the report is empty"));
    }
    let header: Header = serde_json::from_str(json).map_err(|error| match error.classify() {
        Category::Eof => Error::invalid("the report is truncated: its JSON ends early"),
        Category::Data => foreign(format_args!(
            "its \"format\" is not text, or its \"version\" is not a whole number: {error}"
        )),
        _ => Error::invalid(format!("the report is not valid JSON: {error}")),
    })?;
    if header.format.is_none_or(|format| format != FORMAT) {
        return Err(foreign(format_args!("it has no \"format\": \"{FORMAT}\"")));
    }
    match header.version {
        Some(1..=NEWEST_VERSION) => Ok(()),
        Some(newer @ 1..) => Err(Error::invalid(format!(
            "the report is of version {newer}, and this release of tracing-roctx reads up to \
             version {NEWEST_VERSION}: use a newer release"
        ))),
        _ => Err(damaged("its \"version\" is not a whole number from 1")),
    }
}

fn foreign(cause: impl Display) -> Error {
    Error::invalid(format!("not a tracing-roctx report: {}", shortened(cause)))
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!("the report is damaged: {}", shortened(cause)))
}

/// A cause can quote a value of any length.
fn shortened(cause: impl Display) -> String {
    crate::base::columns::cut_middle(&cause.to_string(), 400)
}

/// Whatever loads must print, merge and save without a panic.
#[cfg(any(fuzzing, test))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "public under cargo-fuzz"))]
#[doc(hidden)]
pub fn fuzz_saved_report(data: &[u8]) {
    let Ok(mut report) = Report::from_json(data) else { return };
    // The last bit of a very large or very small fraction may change on its way through JSON.
    let without_fractions = |mut report: Report| {
        for span in report.all_spans_mut() {
            span.quantities.values_mut().for_each(|sum| *sum = 0.0);
            let captured = span.captured.iter_mut().flat_map(|it| &mut it.operations);
            let counters =
                span.operations.iter_mut().chain(captured).flat_map(|it| &mut it.counters);
            counters.chain(&mut span.counters).for_each(|counter| counter.sum = 0.0);
        }
        report
    };
    let again = Report::from_json(report.to_json()).ok().map(without_fractions);
    assert_eq!(again, Some(without_fractions(report.clone())));
    let mut other = report.clone();
    other.processes.iter_mut().for_each(|process| process.host.push('2'));
    let _ = report.merge(&other);
    for line in format!("{report:#}").lines() {
        assert!(crate::base::columns::width(line) <= crate::base::columns::WIDTH, "{line}");
    }
    #[cfg(feature = "flamegraph")]
    assert!(report.to_flame_graph().contains("</svg>"));
}
