//! Reads the inputs of `show` and `diff`.

use std::path::PathBuf;

use tracing_roctx::activity::report::{Reader, Report};

use crate::terminal::{self, Progress, Result};

/// The inputs as one report, narrowed to `span`.
pub fn read(inputs: &[PathBuf], span: Option<&str>) -> Result<Report> {
    let report = read_with(Reader::new(), inputs)?;
    Ok(match span {
        Some(path) => report.narrowed_to(path).map_err(|error| match inputs {
            [only] => format!("{}: {error}", only.display()),
            _ => error.to_string(),
        })?,
        None => report,
    })
}

pub fn read_with(reader: Reader<'_>, inputs: &[PathBuf]) -> Result<Report> {
    let mut progress = Progress::default();
    let inputs = inputs
        .iter()
        .map(|it| if it.as_os_str() == "-" { "/dev/stdin".as_ref() } else { it.as_path() });
    Ok(reader.with_progress(move |file, done| progress.reading(file, done)).read(inputs)?)
}

pub fn warn_of_missing_work(report: &Report) {
    if let Some(why) = &report.not_measured {
        terminal::warn(format_args!("not measured: {}", terminal::printable(why)));
    } else if report.total.incomplete {
        terminal::warn("the figures are incomplete");
        report.notes.iter().for_each(|note| terminal::note(terminal::printable(note)));
    }
}
