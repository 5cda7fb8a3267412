//! Writes a report in a [`Format`], to a stream or to a file.

use std::io::{self, Write};
use std::path::Path;

use super::file::{self, cannot_write};
use super::format::{self, Format};
use super::writer::Writer;
use super::{csv, folded, gzip, markdown, pprof};
use crate::base::Error;
use crate::report::Report;

const NO_TIMELINE: &str = "a timeline is written during the run: name it in TRACING_ROCTX_REPORT";

impl Report {
    /// Writes the whole report in a format. A table lists every kernel, as `{:#}` does.
    ///
    /// # Errors
    /// Those of `out`. The kind is `InvalidInput` for a timeline, and `Unsupported` for a format
    /// whose feature is off.
    pub fn write(&self, format: Format, out: impl Write) -> io::Result<()> {
        write_all(out, &self.bytes_in(format, true)?)
    }

    /// [`Report::write`], but a table or Markdown has only what `{}` shows.
    ///
    /// # Errors
    /// As for [`Report::write`].
    pub fn write_summary(&self, format: Format, out: impl Write) -> io::Result<()> {
        write_all(out, &self.bytes_in(format, false)?)
    }

    /// Writes the report in the [`Format`] that the extension picks, such as `.txt` for the table
    /// or `.json` for `Report::load`. A file is replaced whole or not at all.
    ///
    /// # Errors
    /// The extension is unknown, its form needs a feature that is off, the file cannot be written,
    /// or it is a pipe that nobody has read for 2 s. The error names the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.save_as(path.as_ref(), Format::from_path(path.as_ref())?)
    }

    /// [`Report::save`] in the given format, whatever the extension.
    ///
    /// # Errors
    /// As for [`Report::save`].
    pub fn save_as(&self, path: impl AsRef<Path>, format: Format) -> Result<(), Error> {
        let path = path.as_ref();
        format.check_feature(path)?;
        let mut content = self
            .bytes_in(format, true)
            .map_err(|cause| Error::invalid(cannot_write(path, cause)))?;
        if format::is_compressed(path) {
            content = gzip::compress(&content);
        }
        if file::is_stream(path) {
            return Writer::start(path, |_| {})?.close(&content);
        }
        file::replace(path, &content).map_err(|error| Error::failed(cannot_write(path, error)))
    }

    fn bytes_in(&self, format: Format, is_whole: bool) -> io::Result<Vec<u8>> {
        if let Some(cause) = format.missing_feature() {
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        }
        Ok(match format {
            Format::Table if is_whole => format!("{self:#}\n").into(),
            Format::Table => format!("{self}\n").into(),
            Format::Markdown => markdown::of_report(self, is_whole).into(),
            #[cfg(feature = "json")]
            Format::Json => self.to_json().into(),
            Format::Csv => csv::of_report(self).into(),
            Format::Folded => folded::of_report(self).into(),
            #[cfg(feature = "flamegraph")]
            Format::Svg => self.to_flame_graph().into(),
            Format::Pprof => pprof::of_report(self),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidInput, NO_TIMELINE)),
        })
    }
}

pub(super) fn write_all(mut out: impl Write, bytes: &[u8]) -> io::Result<()> {
    out.write_all(bytes)?;
    out.flush()
}
