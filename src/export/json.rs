//! The saved form of a report.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::Error;
use crate::report::{Report, Span};

const FORMAT: &str = "tracing-roctx-report";

/// Raised only when a reader of the last version would get wrong numbers. Added fields do not.
const VERSION: u64 = 1;

#[derive(Serialize)]
struct Document<'a> {
    format: &'static str,
    version: u64,
    #[serde(flatten)]
    report: &'a Report,
}

#[derive(Deserialize)]
struct Header {
    format: Option<Value>,
    version: Option<Value>,
}

impl Report {
    /// The report as versioned JSON, which [`Report::from_json`] reads back whole.
    pub fn to_json(&self) -> String {
        let document = Document { format: FORMAT, version: VERSION, report: self };
        // Only a map with keys that are not text could fail, and there is none.
        serde_json::to_string(&document).unwrap_or_default() + "\n"
    }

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
    /// The text is cut short, is not a report, is of a newer version, or does not add up.
    pub fn from_json(json: impl AsRef<[u8]>) -> Result<Self, Error> {
        let text = decode(json.as_ref())?;
        let text = text.trim_start_matches('\u{feff}');
        check_header(text)?;
        let mut report: Self = serde_json::from_str(text).map_err(damaged)?;
        report.check().map_err(damaged)?;
        report.arrange();
        Ok(report)
    }

    /// Reads a report that was saved as JSON.
    ///
    /// # Errors
    /// The file cannot be read, or [`Report::from_json`] refuses it. The error names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        std::fs::read(path)
            .map_err(|error| Error::failed(error.to_string()))
            .and_then(Self::from_json)
            .map_err(|error| error.about(path.display()))
    }

    /// Refuses what no run could have written, before it becomes a plausible table.
    fn check(&self) -> Result<(), String> {
        let mut inner_ns = std::collections::BTreeMap::from([(&[][..], 0)]);
        for span in &self.spans {
            if inner_ns.insert(&span.path[..], 0).is_some() {
                return Err(format!("the span {:?} is there twice", span.path.join("/")));
            }
        }
        for span in &self.spans {
            let parent = span.path.split_last().and_then(|(_, parent)| inner_ns.get_mut(parent));
            let orphan = || format!("the parent of the span {:?} is missing", span.path.join("/"));
            crate::report::model::add(parent.ok_or_else(orphan)?, span.total.gpu_ns);
        }
        let inner_of = |path: &[String]| inner_ns.get(path).copied().unwrap_or(0);
        for span in &self.spans {
            self.check_span(span, inner_of(&span.path))?;
        }
        self.check_span(&self.unattributed, 0)?;
        if inner_of(&[]).saturating_add(self.unattributed.total.gpu_ns) != self.total.gpu_ns {
            return Err("its spans do not add up to its total".into());
        }
        Ok(())
    }

    fn check_span(&self, span: &Span, inner_ns: u64) -> Result<(), String> {
        let operations = &span.operations;
        let own_ns = operations.iter().map(|each| each.gpu_ns).fold(0, u64::saturating_add);
        let names: BTreeSet<_> = operations.iter().map(|each| (each.kind, &each.name)).collect();
        let problem =
            if own_ns != span.own_gpu_ns || own_ns.saturating_add(inner_ns) != span.total.gpu_ns {
                "has GPU times that do not add up"
            } else if operations.iter().any(|each| each.histogram.count() != each.count.into()) {
                "has a histogram that does not match its count"
            } else if names.len() != operations.len() {
                "has an operation twice"
            } else if span.slowest.is_some_and(|slowest| slowest.process >= self.processes.len()) {
                "names a slowest process that is not there"
            } else {
                return Ok(());
            };
        Err(format!("the span {:?} {problem}", super::table::full_name(span)))
    }
}

/// Windows PowerShell saves redirected text as UTF-16, with a byte order mark.
fn decode(bytes: &[u8]) -> Result<String, Error> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return match std::str::from_utf8(bytes) {
                Ok(text) => Ok(text.into()),
                Err(error) if error.error_len().is_none() => Err(cut_short()),
                Err(error) => Err(foreign(format!("it is not UTF-8 text: {error}"))),
            };
        }
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(foreign)
}

fn check_header(text: &str) -> Result<(), Error> {
    match text.trim_start().chars().next() {
        None => return Err(Error::invalid("the report is empty")),
        Some('{') => {}
        Some(_) => {
            return Err(foreign(
                "it is not a JSON object. Tables, flame graphs and timelines cannot be loaded: \
                 save the report under a name that ends in .json",
            ));
        }
    }
    let header: Header = serde_json::from_str(text).map_err(|error| match error.is_eof() {
        true => cut_short(),
        false => Error::invalid(format!("the report is not valid JSON: {error}")),
    })?;
    if header.format.is_none_or(|format| format != FORMAT) {
        return Err(foreign(format!("it has no \"format\": \"{FORMAT}\"")));
    }
    match header.version.as_ref().and_then(Value::as_u64) {
        Some(1..=VERSION) => Ok(()),
        Some(newer @ 1..) => Err(Error::invalid(format!(
            "the report is of version {newer}, and this release of tracing-roctx reads up to \
             version {VERSION}: use a newer release"
        ))),
        _ => Err(damaged("its \"version\" is not a whole number from 1")),
    }
}

fn cut_short() -> Error {
    Error::invalid("the report is truncated: its JSON ends early")
}

fn foreign(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("not a tracing-roctx report: {cause}"))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the report is damaged: {cause}"))
}

/// Whatever loads must print, merge and save without a panic.
#[cfg(any(fuzzing, test))]
#[cfg_attr(not(fuzzing), allow(unreachable_pub, reason = "public under cargo-fuzz"))]
#[doc(hidden)]
pub fn fuzz_saved_report(data: &[u8]) {
    let Ok(mut report) = Report::from_json(data) else { return };
    assert_eq!(Report::from_json(report.to_json()).ok().as_ref(), Some(&report));
    let mut other = report.clone();
    other.processes.iter_mut().for_each(|process| process.host.push('2'));
    let _ = report.merge(&other);
    for line in format!("{report:#}").lines() {
        assert!(crate::base::columns::width(line) <= crate::base::columns::WIDTH, "{line}");
    }
    #[cfg(feature = "flamegraph")]
    assert!(report.to_flame_graph().contains("</svg>"));
}
