//! The formats of output, their names and their files' endings.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::file::cannot_write;
use crate::base::Error;

pub(super) const EXTENSIONS_HINT: &str = "use .txt for a table, .json for a saved report, .svg for \
                                          a flame graph, .trace.json or .trace.json.gz for a \
                                          timeline, or .md, .csv, .folded or .pprof";

/// A form in which a report can be written.
///
/// It parses from its name or from a file's extension, in any case. `Display` gives the name.
///
/// ```
/// use tracing_roctx::activity::report::{Format, Report};
///
/// assert_eq!("markdown".parse::<Format>()?, Format::from_path("gpu.md")?);
/// Report::default().write(Format::Csv, std::io::stdout())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `table`, for `.txt`, `.log` or no extension: text for a terminal.
    Table,
    /// `markdown`, for `.md`: the tables, for a pull request or an issue.
    Markdown,
    /// `json`, for `.json`: a saved report, which loads and merges. It needs the `json` feature.
    Json,
    /// `csv`, for `.csv`: a row for each span and each kernel.
    Csv,
    /// `folded`, for `.folded`: the stacks that tools for flame graphs read.
    Folded,
    /// `svg`, for `.svg`: a flame graph. It needs the `flamegraph` feature.
    Svg,
    /// `pprof`, for `.pprof` and `.pb`, and with the `json` feature `.pb.gz`. It is not text.
    Pprof,
    /// `timeline`, for `.trace.json` and `.trace.json.gz`: every span and operation. It is made
    /// during the run or from rocprofv3's files, not from a report. It needs the `json` feature.
    Timeline,
}

/// Each format's name, and its endings. An ending comes before any shorter one that it ends in.
const FORMATS: [(Format, &str, &[&str]); 8] = [
    (Format::Table, "table", &[".txt", ".log"]),
    (Format::Markdown, "markdown", &[".md", ".markdown"]),
    (Format::Timeline, "timeline", &[".trace.json", ".trace.json.gz"]),
    (Format::Json, "json", &[".json"]),
    (Format::Csv, "csv", &[".csv"]),
    (Format::Folded, "folded", &[".folded"]),
    (Format::Svg, "svg", &[".svg"]),
    (Format::Pprof, "pprof", &[".pprof", ".pb", ".pb.gz"]),
];

impl Format {
    /// The format that a file's name asks for.
    ///
    /// # Errors
    /// The extension is unknown. The error names the file, and lists the known ones.
    pub fn from_path(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        match known_ending(path) {
            Some((format, _)) => Ok(format),
            None if path.extension().is_none() => Ok(Self::Table),
            None => Err(Error::invalid(cannot_write(path, EXTENSIONS_HINT))),
        }
    }

    /// Why this build cannot write it, if it cannot.
    pub(super) fn missing_feature(self) -> Option<String> {
        let feature = match self {
            Self::Json | Self::Timeline if !cfg!(feature = "json") => "json",
            Self::Svg if !cfg!(feature = "flamegraph") => "flamegraph",
            _ => return None,
        };
        Some(format!("this form needs the `{feature}` feature of tracing-roctx"))
    }

    pub(super) fn check_feature(self, path: &Path) -> Result<(), Error> {
        let missing = self.missing_feature();
        missing.map_or(Ok(()), |cause| Err(Error::unsupported(cannot_write(path, cause))))
    }
}

/// The format of the path's ending, and that ending in lower case.
pub(super) fn known_ending(path: &Path) -> Option<(Format, &'static str)> {
    let name = path.to_string_lossy().to_ascii_lowercase();
    // gzip comes with the `json` feature.
    let fits =
        |ending: &str| name.ends_with(ending) && (cfg!(feature = "json") || !is_gzip(ending));
    FORMATS.iter().find_map(|(format, _, endings)| {
        endings.iter().find(|ending| fits(ending)).map(|ending| (*format, *ending))
    })
}

pub(super) fn is_compressed(path: &Path) -> bool {
    known_ending(path).is_some_and(|(_, ending)| is_gzip(ending))
}

fn is_gzip(ending: &str) -> bool {
    ending.ends_with(".gz")
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wanted = text.trim().trim_start_matches('.').to_ascii_lowercase();
        let found = FORMATS.iter().find(|(_, name, endings)| {
            *name == wanted || endings.iter().any(|ending| ending[1..] == wanted)
        });
        found.map(|(format, ..)| *format).ok_or_else(|| {
            let names = FORMATS.map(|(_, name, _)| name).join(", ");
            Error::invalid(format!("there is no format {text:?}: use one of {names}"))
        })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(FORMATS.iter().find(|(format, ..)| format == self).map_or("", |(_, name, _)| name))
    }
}
