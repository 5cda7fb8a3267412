//! The process-wide status: the libraries that were tried and chosen, and the problems that came up.

use std::fmt;
use std::path::{Path, PathBuf};

use super::sync::ForkSafeMutex;
use super::text::printable;

/// The limit on attempts and on problems, for a process that retries something for days.
const MAX_ENTRIES: usize = 256;

static STATUS: ForkSafeMutex<Option<Status>> = ForkSafeMutex::new(None);

/// What the crate found, chose and refused in this process. [`status`](crate::status()) returns it.
///
/// Its `Display` form is meant for people and bug reports; the wording may change.
#[derive(Clone, Debug, Default)]
pub struct Status {
    pub(crate) why_idle: Option<String>,
    pub(crate) library: Option<PathBuf>,
    pub(crate) profiler: Option<&'static str>,
    pub(crate) gpu_source: Option<&'static str>,
    /// A line on the GPU source: where it was loaded from, or why there is none.
    pub(crate) gpu_detail: Option<String>,
    /// A problem that can go away again, and so is not kept in `problems`.
    pub(crate) gpu_advice: Option<String>,
    /// A line on each environment variable that the crate has set.
    pub(crate) variables: Vec<String>,
    pub(crate) dropped_ranges: u64,
    attempts: Vec<Attempt>,
    problems: Vec<String>,
}

/// One place where a library was looked for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The file, or the bare name given to the system's loader.
    pub path: PathBuf,
    /// Why it was not used, in the loader's words where they exist. `None` if it was loaded.
    pub error: Option<String>,
}

impl Status {
    /// Whether ranges and marks go to a roctx library.
    pub fn is_active(&self) -> bool {
        self.library.is_some()
    }

    /// The roctx library in use.
    pub fn library(&self) -> Option<&Path> {
        self.library.as_deref()
    }

    /// The profiler that the process runs under, such as `rocprofv3`.
    pub fn profiler(&self) -> Option<&str> {
        self.profiler
    }

    /// The tracer that [`ActivityLayer`](crate::ActivityLayer) gets HIP's kernels and copies
    /// from: `sdk` or `roctracer`.
    pub fn gpu_source(&self) -> Option<&str> {
        self.gpu_source
    }

    /// Every place where one of AMD's libraries was looked for, in order.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    /// What is wrong, and what to do about it.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Ranges that were begun but could not be ended at the right time, and so are not in the trace.
    pub fn dropped_ranges(&self) -> u64 {
        self.dropped_ranges
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![
            ("profiler:", self.profiler.unwrap_or("none detected").into()),
            match (&self.library, &self.why_idle) {
                (Some(library), _) => ("ranges:", format!("sent to {}", library.display())),
                (None, Some(why)) => ("ranges:", format!("idle: {why}")),
                (None, None) => ("ranges:", "not asked for".into()),
            },
        ];
        lines.extend(self.gpu_detail.clone().map(|detail| ("GPU time:", detail)));
        lines.extend(self.variables.iter().map(|line| ("set:", line.clone())));
        if self.dropped_ranges > 0 {
            let count = self.dropped_ranges;
            lines.push(("dropped:", format!("{count} ranges that could not be ended")));
        }
        lines.extend(self.attempts.iter().map(|tried| ("tried:", tried.to_string())));
        lines.extend(self.problems.iter().map(|text| ("problem:", text.clone())));
        write!(f, "tracing-roctx {}", env!("CARGO_PKG_VERSION"))?;
        lines.iter().try_for_each(|(key, value)| write!(f, "\n  {key:<9} {}", printable(value)))
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = self.error.as_deref().unwrap_or("loaded");
        write!(f, "{}: {outcome}", self.path.display())
    }
}

pub(crate) fn snapshot() -> Status {
    let mut status = STATUS.lock().clone().unwrap_or_default();
    status.problems.extend(status.gpu_advice.take());
    status
}

pub(crate) fn update(change: impl FnOnce(&mut Status)) {
    change(STATUS.lock().get_or_insert_default());
}

pub(crate) fn tried(attempt: Attempt) {
    add_new(&mut STATUS.lock().get_or_insert_default().attempts, attempt);
}

/// Lists a problem in the status only. Returns whether it is new.
pub(crate) fn note(problem: impl Into<String>) -> bool {
    add_new(&mut STATUS.lock().get_or_insert_default().problems, problem.into())
}

/// Lists a problem, and prints it on stderr the first time.
pub(crate) fn warn(problem: impl Into<String>) {
    let problem = problem.into();
    let line = format!("tracing-roctx: {}\n", printable(&problem));
    if note(problem) {
        print(&line);
    }
}

/// Writes to stderr. Unlike `eprint!`, it never panics, and never blocks for long.
pub(crate) fn print(text: &str) {
    super::os::write_stderr(text);
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, entry: T) -> bool {
    let is_new = list.len() < MAX_ENTRIES && !list.contains(&entry);
    if is_new {
        list.push(entry);
    }
    is_new
}
