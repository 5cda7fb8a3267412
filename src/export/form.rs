//! The forms of output, which a file's extension picks, and saving a report in one of them.

use std::path::Path;

use super::file::{self, cannot_write};
use super::writer::Writer;
use crate::base::Error;
use crate::report::Report;

pub(super) const EXTENSIONS_HINT: &str = "use .txt for a table, .json for a saved report, .svg for \
                                          a flame graph or .trace.json for a timeline";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Table,
    Json,
    FlameGraph,
    Timeline,
}

impl Form {
    /// `None` for an unknown extension.
    pub(super) fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        match name.rsplit_once('.') {
            Some((stem, "json")) if stem.ends_with(".trace") => Some(Self::Timeline),
            Some((_, "json")) => Some(Self::Json),
            Some((_, "svg")) => Some(Self::FlameGraph),
            Some((_, "txt" | "log")) => Some(Self::Table),
            _ => path.extension().is_none().then_some(Self::Table),
        }
    }

    pub(super) fn check_feature(self, path: &Path) -> Result<(), Error> {
        let feature = match self {
            Self::Json | Self::Timeline if !cfg!(feature = "json") => "json",
            Self::FlameGraph if !cfg!(feature = "flamegraph") => "flamegraph",
            _ => return Ok(()),
        };
        let cause = format!("this form needs the `{feature}` feature of tracing-roctx");
        Err(Error::unsupported(cannot_write(path, cause)))
    }

    pub(super) fn save(self, report: &Report, path: &Path) -> Result<(), Error> {
        self.check_feature(path)?;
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

impl Report {
    /// Writes the report in the form that the extension picks: `.txt` for the table, `.json` for
    /// `Report::load`, or `.svg` for a flame graph. A file is replaced whole or not at all.
    ///
    /// # Errors
    /// The extension is unknown, its form needs a feature that is off, the file cannot be written,
    /// or it is a pipe that nobody has read for 2 s. The error names the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let unknown = || Error::invalid(cannot_write(path, EXTENSIONS_HINT));
        Form::of(path).ok_or_else(unknown)?.save(self, path)
    }
}
