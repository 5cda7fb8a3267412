//! Turns a path with placeholders into a file that no other process writes, and replaces it whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use super::output::TIMELINE_ENDING;
use crate::base::os;
use crate::base::status;
use crate::report::Process;

/// A file that is this process's for as long as the value lives.
pub(super) struct Destination {
    pub(super) path: PathBuf,
    /// Held open and locked. The report itself cannot carry the lock, as it is replaced.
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
        if let Some(rank) = process.rank
            && process.ranks != Some(1)
            && !text.contains("{rank}")
        {
            // Process ids repeat from host to host.
            if !(text.contains("{pid}") && text.contains("{host}")) {
                path = with_tag(&path, &format!("rank{rank}"));
            }
        }
        Self::lock(&path).unwrap_or_else(|| {
            let tag = format!("{}-{}", file_safe(&process.host), process.pid);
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

    /// `None` if the path is taken. Any other trouble shows when the report is written.
    fn lock(path: &Path) -> Option<Self> {
        let lock_path = hidden_sibling(path, "lock");
        let open = || File::options().append(true).create(true).open(&lock_path);
        let lock = match make_folder(path).and_then(|()| open()) {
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

fn expand(template: &Path, process: &Process) -> PathBuf {
    let expand_part = |part: &std::ffi::OsStr| -> OsString {
        let Some(text) = part.to_str() else { return part.into() };
        let text = text
            .replace("{rank}", &process.rank.unwrap_or(0).to_string())
            .replace("{pid}", &process.pid.to_string())
            .replace("{host}", &file_safe(&process.host));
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

fn file_safe(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '.'), "_")
}

/// Puts `tag` before the ending that picks the form.
fn with_tag(path: &Path, tag: &str) -> PathBuf {
    let endings = if super::output::has_ending(path, TIMELINE_ENDING) { 2 } else { 1 };
    let mut stem = path.to_owned();
    let mut tail = OsString::new();
    for _ in 0..endings {
        if let Some(extension) = stem.extension() {
            tail = [".".as_ref(), extension, &tail].into_iter().collect();
            stem.set_extension("");
        }
    }
    let parts = [stem.as_os_str(), ".".as_ref(), tag.as_ref(), &tail];
    parts.into_iter().collect::<OsString>().into()
}

fn hidden_sibling(path: &Path, ending: &str) -> PathBuf {
    let parts = [".".as_ref(), path.file_name().unwrap_or_default(), ".".as_ref(), ending.as_ref()];
    path.with_file_name(parts.into_iter().collect::<OsString>())
}

fn make_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Whether the path is a pipe, a device or an open descriptor, which must never be replaced.
/// `/dev/stdout` is one even where it leads to a plain file.
pub(super) fn is_stream(path: &Path) -> bool {
    path.parent() == Some(Path::new("/dev"))
        || path.starts_with("/dev/fd")
        || path.starts_with("/proc")
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Opens a file that is written piece by piece.
pub(super) fn create(path: &Path) -> io::Result<File> {
    if is_stream(path) { File::options().append(true).open(path) } else { File::create(path) }
}

/// Writes the file so that a reader, or a kill, finds either the old content or the new.
pub(super) fn replace(path: &Path, content: &str) -> io::Result<()> {
    static SERIAL: AtomicU32 = AtomicU32::new(0);
    if is_stream(path) {
        return File::options().append(true).open(path)?.write_all(content.as_bytes());
    }
    // A link stays a link.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    make_folder(path)?;
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let draft = hidden_sibling(path, &format!("{}-{serial}.tmp", std::process::id()));
    // One can be left by a killed process with the same id, as containers give.
    let _ = fs::remove_file(&draft);
    let written = File::create_new(&draft).and_then(|mut file| {
        if let Ok(old) = fs::metadata(path) {
            let _ = file.set_permissions(old.permissions());
        }
        file.write_all(content.as_bytes())?;
        // A network file system may report a full disk only now.
        file.sync_data()?;
        drop(file);
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
