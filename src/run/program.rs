//! Runs the program, live or under rocprofv3, and gathers what it leaves.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::live::Reports;
use super::outputs;
use super::rocprofv3::{Rocprofv3, cannot_run};
use crate::base::{Error, status};
use crate::report::Report;
use crate::rocprof::Reader;
use crate::sys::child;

/// A program to run and measure. It shares this process's environment and standard streams.
#[derive(Clone, Debug)]
#[must_use]
pub struct Run {
    program: PathBuf,
    arguments: Vec<OsString>,
    outputs: Vec<PathBuf>,
    rocprofv3: Option<Rocprofv3>,
}

/// A program that has ended, and its report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// How the program ended.
    pub status: ExitStatus,
    /// Of all its processes. If it left no report, this has no process and is `not_measured`.
    pub report: Report,
    /// Where rocprofv3's files are.
    pub rocprof_folder: Option<PathBuf>,
    /// Why there is no report or it has no spans, and the outputs that could not be written.
    pub problems: Vec<String>,
}

impl Run {
    /// By default the program measures itself, and so needs an `ActivityLayer`.
    pub fn new(
        program: impl Into<PathBuf>,
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.into(), arguments, outputs: Vec::new(), rocprofv3: None }
    }

    /// Also saves the report or the timeline, in the form that the extension picks.
    pub fn with_output(mut self, path: impl Into<PathBuf>) -> Self {
        self.outputs.push(path.into());
        self
    }

    /// Measures with AMD's profiler instead. The program's spans then come from `RoctxLayer`.
    pub fn with_rocprofv3(self, rocprofv3: Rocprofv3) -> Self {
        Self { rocprofv3: Some(rocprofv3), ..self }
    }

    /// Runs the program to its end.
    ///
    /// On Linux, it gets each SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1 and SIGUSR2 that reaches the
    /// calling thread meanwhile, and it is killed if this process is. rocprofv3 can hang after a
    /// signal, so under it a second SIGINT or SIGTERM kills the program.
    ///
    /// # Errors
    /// The program was not started, as it is not there or an output cannot be written.
    pub fn wait(&self) -> Result<Finished, Error> {
        self.wait_with_progress(|_, _| {})
    }

    /// As [`wait`](Self::wait). `progress` is that of [`Reader::with_progress`], for rocprofv3's files.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait).
    pub fn wait_with_progress(&self, progress: impl FnMut(&Path, f64)) -> Result<Finished, Error> {
        self.outputs.iter().try_for_each(|path| outputs::check(path))?;
        match &self.rocprofv3 {
            Some(tool) => self.under_rocprofv3(tool, progress),
            None => self.live(),
        }
    }

    fn live(&self) -> Result<Finished, Error> {
        let mut command = Command::new(&self.program);
        let per_process = self.outputs.iter().filter(|path| outputs::is_per_process(path));
        let reports = Reports::request(&mut command, per_process)?;
        let mut finished = Finished::new(self.run(command)?, reports.merge(&self.program));
        let has_written = !finished.report.processes.is_empty();
        let rest = self.outputs.iter().filter(|it| !(has_written && outputs::is_per_process(it)));
        finished.problems.extend(outputs::save(&finished.report, rest));
        Ok(finished)
    }

    fn under_rocprofv3(
        &self,
        tool: &Rocprofv3,
        progress: impl FnMut(&Path, f64),
    ) -> Result<Finished, Error> {
        let mut timelines = self.outputs.iter().filter(|path| outputs::is_timeline(path));
        let mut reader = Reader::new().with_progress(progress);
        if let Some(path) = timelines.next() {
            reader = reader.with_timeline(path);
        }
        if timelines.next().is_some() {
            return Err(Error::invalid("a run under rocprofv3 writes one timeline at most"));
        }
        self.check_program()?;
        let (mut command, folder) = tool.command()?;
        command.arg(&self.program);
        let status = self.run(command)?;

        // Only an empty folder can be removed.
        let has_files = std::fs::remove_dir(&folder).is_err();
        let report = if has_files { reader.read([&folder]).map_err(Some) } else { Err(None) };
        let report = report.map_err(|error| why_no_report(status, error));
        let mut finished = Finished::new(status, report);
        if status.code().is_none() && !finished.report.processes.is_empty() {
            finished.report.mark_all_incomplete();
            let note =
                "The program was ended by a signal, so its last work and ranges may be missing.";
            finished.report.add_note(note);
        }
        let Report { spans, host_spans, total, .. } = &finished.report;
        if spans.is_empty() && host_spans.is_empty() && total.operations() > 0 {
            finished.problems.push(format!(
                "{} launched no GPU work inside a range. If it has no RoctxLayer, add \
                 `.with(tracing_roctx::RoctxLayer::new())` to its subscriber: ActivityLayer makes \
                 no ranges",
                self.program.display()
            ));
        }
        finished.problems.extend(outputs::save(&finished.report, self.outputs.iter()));
        Ok(Finished { rocprof_folder: has_files.then_some(folder), ..finished })
    }

    /// rocprofv3 would end with a Python traceback.
    fn check_program(&self) -> Result<(), Error> {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let is_there = match self.program.components().count() {
            1 => std::env::split_paths(&search_path).any(|it| it.join(&self.program).is_file()),
            _ => self.program.is_file(),
        };
        let missing = || cannot_run(&self.program, &io::Error::other("there is no such program"));
        is_there.then_some(()).ok_or_else(missing)
    }

    fn run(&self, mut command: Command) -> Result<ExitStatus, Error> {
        let mut first_signal: Option<Instant> = None;
        let should_kill = || {
            if self.rocprofv3.is_some() && first_signal.is_none() {
                first_signal = Some(Instant::now());
                status::print(
                    "tracing-roctx: rocprofv3 can hang after a signal. If it stops writing its \
                     files and does not end, send the signal again to kill it\n",
                );
            }
            // One signal can come twice: to this process, and to its group.
            first_signal.is_some_and(|first| first.elapsed() > Duration::from_secs(1))
        };
        child::run_forwarding_signals(command.args(&self.arguments), should_kill)
            .map_err(|error| cannot_run(command.get_program().as_ref(), &error))
    }
}

/// `error` is that of reading the files, if there were any.
fn why_no_report(status: ExitStatus, error: Option<Error>) -> Error {
    let what = error.map_or("rocprofv3 wrote no files".into(), |error| error.to_string());
    Error::unavailable(if status.code().is_some() {
        format!("{what}. The program must use HIP, and must not end by _exit")
    } else {
        format!(
            "{what}. The program was ended by a signal: let it return from main, which after \
             Ctrl-C needs --rocprof-arg=--disable-signal-handlers"
        )
    })
}

impl Finished {
    fn new(status: ExitStatus, report: Result<Report, Error>) -> Self {
        let why_none = report.as_ref().err().map(Error::to_string);
        let unmeasured = |_| Report { not_measured: why_none.clone(), ..Report::default() };
        let report = report.unwrap_or_else(unmeasured);
        Self { status, report, rocprof_folder: None, problems: Vec::from_iter(why_none) }
    }

    /// Ends this process as the program ended: with its code, by its SIGHUP, SIGINT or SIGTERM, or
    /// with 128 plus the number of any other signal.
    pub fn exit(&self) -> ! {
        child::exit_like(self.status)
    }
}
