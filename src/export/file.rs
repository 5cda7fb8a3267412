//! Opens and replaces output files, and tells plain files from pipes and devices.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::base::os;

/// The message of an error about an output.
pub(super) fn cannot_write(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot write {}: {cause}", path.display())
}

/// `.NAME.ENDING`, in the folder of `path`.
pub(super) fn hidden_sibling(path: &Path, ending: &str) -> PathBuf {
    let parts = [".".as_ref(), path.file_name().unwrap_or_default(), ".".as_ref(), ending.as_ref()];
    path.with_file_name(parts.into_iter().collect::<OsString>())
}

pub(super) fn create_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// `path`, and then what each symbolic link on the way to its file points to.
fn link_targets(path: &Path) -> impl Iterator<Item = PathBuf> {
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS)
}

/// Whether the path is a pipe, a device or an open descriptor, which must never be replaced.
/// `/dev/stdout` is one even where it leads to a plain file.
pub(super) fn is_stream(path: &Path) -> bool {
    let is_special = |path: PathBuf| {
        path.parent() == Some(Path::new("/dev"))
            || path.starts_with("/dev/fd")
            || path.starts_with("/proc")
    };
    link_targets(path).any(is_special)
        || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Opens a file to be written piece by piece. For a FIFO, this blocks until it has a reader.
pub(super) fn open(path: &Path) -> io::Result<File> {
    // A socket cannot be opened by name, and a file that is opened again gets an offset of its own,
    // so that the program's next line would overwrite the report.
    #[cfg(unix)]
    for target in link_targets(path) {
        use std::os::fd::AsFd;
        match target.to_str() {
            Some("/dev/fd/1" | "/proc/self/fd/1") => {
                return io::stdout().as_fd().try_clone_to_owned().map(File::from);
            }
            Some("/dev/fd/2" | "/proc/self/fd/2") => {
                return io::stderr().as_fd().try_clone_to_owned().map(File::from);
            }
            _ => {}
        }
    }
    if is_stream(path) { File::options().append(true).open(path) } else { File::create(path) }
}

/// Releases a thread that is blocked in [`open`], by being the FIFO's reader for a moment.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables, reason = "only Linux allows this"))]
pub(super) fn cancel_open(path: &Path) {
    #[cfg(target_os = "linux")]
    if fs::metadata(path).is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_fifo(&it.file_type())) {
        // Opened for writing too, since an open for reading alone could block.
        let _ = File::options().read(true).write(true).open(path);
    }
}

/// Writes a plain file so that a reader, or a kill, finds either the old content or the new.
pub(super) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    // The target of a symbolic link is replaced, not the link.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    create_folder_of(path)?;
    let random = RandomState::new().hash_one(std::process::id());
    let draft = hidden_sibling(path, &format!("{random:x}.tmp"));
    let written = File::create_new(&draft).and_then(|mut file| {
        if let Ok(old) = fs::metadata(path) {
            let _ = file.set_permissions(old.permissions());
        }
        // A write past the limit on file sizes raises SIGXFSZ, which kills by default.
        os::with_signals_blocked(|| file.write_all(content))?;
        // A network file system may report a full disk only now.
        file.sync_data()?;
        drop(file);
        fs::rename(&draft, path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
