//! The files that a run's report is saved to.

use std::path::{Path, PathBuf};

use crate::base::Error;
use crate::export::{Format, Output};
use crate::report::Report;

/// Refuses before the run what could not be written after it.
pub(super) fn check(path: &Path) -> Result<(), Error> {
    Format::from_path(path)?;
    let refuse = |why: &dyn std::fmt::Display| {
        Error::invalid(format!("cannot write {}: {why}", path.display()))
    };
    if path.is_dir() {
        return Err(refuse(&"it is a folder"));
    }
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    if !path.exists() && !has_placeholder(folder) {
        std::fs::create_dir_all(folder).map_err(|error| refuse(&error))?;
        tempfile::tempfile_in(folder).map_err(|error| refuse(&error.kind()))?;
    }
    Ok(())
}

pub(super) fn is_timeline(path: &Path) -> bool {
    Format::from_path(path).is_ok_and(|format| format == Format::Timeline)
}

/// Whether each process writes this file for itself.
pub(super) fn is_per_process(path: &Path) -> bool {
    is_timeline(path) || has_placeholder(path)
}

fn has_placeholder(path: &Path) -> bool {
    ["{rank}", "{pid}", "{host}"].iter().any(|name| path.to_string_lossy().contains(name))
}

/// Gives the errors. An earlier run's timeline is removed if this one measured nothing.
pub(super) fn save<'a>(report: &Report, paths: impl Iterator<Item = &'a PathBuf>) -> Vec<String> {
    let save = |path: &PathBuf| match &report.processes[..] {
        [] if is_timeline(path) && path.is_file() => std::fs::remove_file(path)
            .map_err(|error| Error::failed(format!("cannot remove {}: {error}", path.display()))),
        _ if is_timeline(path) => Ok(()),
        [] if has_placeholder(path) => Ok(()),
        // A launcher has started one `run` for each rank, and they must not share a file.
        [only] if only.rank.is_some() && only.ranks != Some(1) || has_placeholder(path) => {
            Output::new(path, only).write(report, true);
            Ok(())
        }
        _ if has_placeholder(path) => Err(Error::invalid(format!(
            "cannot write {}: the report is of several processes, so leave the placeholder out",
            path.display()
        ))),
        _ => report.save(path),
    };
    paths.filter_map(|path| Some(save(path).err()?.to_string())).collect()
}
