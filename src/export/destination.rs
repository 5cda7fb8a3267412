//! Turns a path with placeholders into a file that no other process writes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::file::{create_folder_of, hidden_sibling, is_stream};
use super::format::known_ending;
use crate::base::{os, status};
use crate::report::Process;

/// An output's path, reserved for this process.
pub(super) struct Destination {
    pub(super) path: PathBuf,
    /// A hidden file that is kept locked. A lock on the report would be lost when it is replaced.
    lock: Option<(PathBuf, File)>,
}

impl Destination {
    pub(super) fn claim(template: &Path, process: &Process) -> Self {
        let mut path = expand(template, process);
        // The program may change its directory before the last report.
        path = std::path::absolute(&path).unwrap_or(path);
        if is_stream(&path) {
            return Self { path, lock: None };
        }
        let text = template.to_string_lossy();
        // Process ids repeat from host to host.
        let is_unique =
            text.contains("{rank}") || text.contains("{pid}") && text.contains("{host}");
        if let Some(rank) = process.rank.filter(|_| process.ranks != Some(1) && !is_unique) {
            path = with_tag(&path, &format!("rank{rank}"));
        }
        Self::lock(&path).unwrap_or_else(|| {
            let tag = format!("{}-{}", as_file_name(&process.host), process.pid);
            let tags = std::iter::once(tag.clone()).chain((2..100).map(|n| format!("{tag}-{n}")));
            let ours = tags.filter_map(|tag| Self::lock(&with_tag(&path, &tag))).next();
            let ours = ours.unwrap_or_else(|| Self { path: with_tag(&path, &tag), lock: None });
            let (taken, instead) = (path.display(), ours.path.display());
            status::warn(format!(
                "another report is being written to {taken}, so this one goes to {instead}"
            ));
            ours
        })
    }

    /// `None` if a running process has the path. Other errors recur when the report is written.
    fn lock(path: &Path) -> Option<Self> {
        let lock_path = hidden_sibling(path, "lock");
        let open = || File::options().append(true).create(true).open(&lock_path);
        let lock = match create_folder_of(path).and_then(|()| open()) {
            Ok(file) if os::is_locked_elsewhere(&file) => return None,
            opened => opened.ok().map(|file| (lock_path, file)),
        };
        Some(Self { path: path.into(), lock })
    }

    /// Lets another process have the path.
    pub(super) fn release(&self) {
        if let Some((path, _)) = &self.lock {
            let _ = fs::remove_file(path);
        }
    }
}

pub(super) fn expand(template: &Path, process: &Process) -> PathBuf {
    let expand_part = |part: &std::ffi::OsStr| -> OsString {
        let Some(text) = part.to_str() else { return part.into() };
        let text = text
            .replace("{rank}", &process.rank.unwrap_or(0).to_string())
            .replace("{pid}", &process.pid.to_string())
            .replace("{host}", &as_file_name(&process.host));
        if text.contains('{') && text.contains('}') {
            status::warn(format!(
                "{text} in the report's path is taken as it is: the placeholders are {{rank}}, \
                 {{pid}} and {{host}}"
            ));
        }
        text.into()
    };
    template.iter().map(expand_part).collect()
}

fn as_file_name(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '.'), "_")
}

/// Turns `gpu.trace.json` into `gpu.TAG.trace.json`.
fn with_tag(path: &Path, tag: &str) -> PathBuf {
    let extensions = known_ending(path).map_or(1, |(_, ending)| ending.matches('.').count());
    let mut stem = path.to_owned();
    let mut tail = OsString::new();
    for _ in 0..extensions {
        if let Some(extension) = stem.extension() {
            tail = [".".as_ref(), extension, &tail].into_iter().collect();
            stem.set_extension("");
        }
    }
    let parts = [stem.as_os_str(), ".".as_ref(), tag.as_ref(), &tail];
    parts.into_iter().collect::<OsString>().into()
}
