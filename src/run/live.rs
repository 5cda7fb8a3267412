//! Has a program's own `ActivityLayer` write reports, and merges them.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::base::{Error, env};
use crate::report::Report;

const VARIABLE: &str = "TRACING_ROCTX_REPORT";

/// A temporary folder, which gets a report from each of the program's processes.
pub(super) struct Reports(TempDir);

impl Reports {
    /// The program also writes `outputs`, and those that the variable names already.
    pub(super) fn request<'a>(
        command: &mut Command,
        outputs: impl Iterator<Item = &'a PathBuf>,
    ) -> Result<Self, Error> {
        let folder = TempDir::with_prefix("tracing-roctx-")
            .map_err(|error| Error::failed(format!("no temporary folder: {error}; set TMPDIR")))?;
        let mut paths = Vec::new();
        for path in outputs.cloned().chain([folder.path().join("{host}-{pid}.json")]) {
            // The program may be started in another directory.
            let path = std::path::absolute(&path).unwrap_or(path);
            if let Err(error) = std::env::join_paths([&path]) {
                return Err(Error::invalid(format!("{}: {error}", path.display())));
            }
            paths.push(path);
        }
        paths.extend(env::path(VARIABLE).iter().flat_map(std::env::split_paths));
        let list = std::env::join_paths(paths).map_err(|it| Error::invalid(it.to_string()))?;
        command.env(VARIABLE, list);
        Ok(Self(folder))
    }

    /// The error says why there is no report.
    pub(super) fn merge(&self, program: &Path) -> Result<Report, Error> {
        let entries = self.0.path().read_dir().into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.map(|entry| entry.path()));
        files.sort();
        let ending =
            |end| files.iter().filter(move |it| it.extension().is_some_and(|it| it == end));
        // A layer removes its report's lock file when it has written the last one.
        let is_unfinished = ending("lock").next().is_some();
        let reports = ending("json").map(Report::load).collect::<Result<Vec<_>, _>>()?;
        if reports.is_empty() {
            return Err(Error::unavailable(why_none(program, is_unfinished)));
        }
        let mut report = Report::merge_all(reports)?;
        if is_unfinished {
            report.mark_all_incomplete();
            report.add_note(
                "A process was killed, or is still running, so its last seconds are missing. \
                 Let it return from main.",
            );
        }
        Ok(report)
    }
}

fn why_none(program: &Path, is_unfinished: bool) -> String {
    let program = program.display();
    if is_unfinished {
        format!("{program} was killed before its first report, which comes after 2 s")
    } else if env::is_off() {
        env::why_off().into()
    } else {
        format!(
            "{program} wrote no report, so it has no ActivityLayer or ended before it built one. \
             Add this at the start of main: `let (gpu, _guard) = \
             tracing_roctx::ActivityLayer::new(); tracing_subscriber::registry().with(gpu).init();`. \
             It needs the default features of tracing-roctx. `run --rocprof` measures a program \
             that has RoctxLayer, or no layer"
        )
    }
}
