//! Finds AMD's profiler, and gives it the flags with which its files make a whole report.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::Error;
use crate::sys::find;

/// Every version has these. HIP's calls give the findings, and before ROCm 7.0 only they tie a
/// kernel to its range.
const TRACES: [&str; 4] =
    ["--marker-trace", "--kernel-trace", "--memory-copy-trace", "--hip-runtime-trace"];

/// AMD's profiler, for [`Run::with_rocprofv3`](super::Run::with_rocprofv3).
#[derive(Clone, Debug)]
#[must_use]
pub struct Rocprofv3 {
    path: PathBuf,
    parent_folder: PathBuf,
    arguments: Vec<OsString>,
}

impl Rocprofv3 {
    /// Looks under `ROCM_PATH`, `ROCM_HOME` and `HIP_PATH`, then in `PATH`, then under `/opt`.
    ///
    /// # Errors
    /// It is in none of them.
    pub fn find() -> Result<Self, Error> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let folders = find::places().into_iter().flat_map(|libraries| match libraries.parent() {
            Some(root) => vec![root.join("bin")],
            None => std::env::split_paths(&search_path).filter(|it| it.is_absolute()).collect(),
        });
        let path = folders.map(|folder| folder.join("rocprofv3")).find(|file| file.is_file());
        let missing = "rocprofv3 was not found: install ROCm 6.2 or later, or set ROCM_PATH";
        let path = path.ok_or_else(|| Error::unavailable(missing))?;
        Ok(Self { path, parent_folder: "rocprof".into(), arguments: Vec::new() })
    }

    /// The file that was found.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each run gets a new folder in this one: `run-1`, `run-2` and so on. It is `rocprof` by default.
    pub fn with_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { parent_folder: folder.into(), ..self }
    }

    /// Adds to its command line, as `--disable-signal-handlers` for a server.
    pub fn with_arguments(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(words.into_iter().map(Into::into));
        self
    }

    /// The command line up to the program, and the folder that it writes to.
    pub(super) fn command(&self) -> Result<(Command, PathBuf), Error> {
        // --version came with ROCm 7.0, and later versions deprecate direct CSV. While they write the
        // database they can abort over a kernel's name that the program has freed, as cubecl does.
        let mut probe = Command::new(&self.path);
        probe.arg("--version").stdin(Stdio::null());
        let version = probe.output().map_err(|error| cannot_run(&self.path, &error))?;
        let format = if version.status.success() { "json" } else { "csv" };
        let folder = self.new_folder().map_err(|error| {
            Error::failed(format!("cannot write {}: {error}", self.parent_folder.display()))
        })?;
        let mut command = Command::new(&self.path);
        command.args(TRACES).args(["--output-format", format]).args(&self.arguments);
        // The program may change its directory.
        command.arg("-d").arg(std::path::absolute(&folder).as_ref().unwrap_or(&folder)).arg("--");
        Ok((command, folder))
    }

    /// Files of an earlier run, or of another rank's, must not be read as this one's.
    fn new_folder(&self) -> std::io::Result<PathBuf> {
        std::fs::create_dir_all(&self.parent_folder)?;
        let mut number = 0_u64;
        loop {
            number += 1;
            let folder = self.parent_folder.join(format!("run-{number}"));
            match std::fs::create_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| folder),
            }
        }
    }
}

pub(super) fn cannot_run(program: &Path, error: &std::io::Error) -> Error {
    let is_here = program.components().count() == 1 && program.is_file();
    let hint = if is_here { format!("; write ./{}", program.display()) } else { String::new() };
    Error::invalid(format!("cannot run {}: {error}{hint}", program.display()))
}
