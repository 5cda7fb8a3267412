//! Summarises the directory that `rocprofv3 --att` wrote. May use `summary` and below.

mod code;
pub(super) mod dispatches;
mod listing;

use std::path::Path;

use code::{CodeFile, LaunchCode};
use listing::{LaunchFiles, Listing, Process, TraceFile};

use super::decoder::Decoder;
use super::file;
use super::summary::{LaunchSums, Summary};
use super::text::{CodeTable, InstructionText, NoText};
use super::trace::Trace;
use crate::base::Error;

const INSTRUCTIONS_PER_PROGRESS: u64 = 1 << 18;

/// How far [`Decoder::summarize_path_with_progress`] has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The trace that is being decoded.
    pub file: &'a Path,
    /// How many traces came before it.
    pub files_done: usize,
    /// How many traces there are.
    pub files: usize,
    /// The size of the traces before it.
    pub bytes_done: u64,
    /// The size of all traces.
    pub bytes: u64,
    /// The instructions decoded so far, in all traces.
    pub instructions: u64,
}

impl Decoder {
    /// Sums up all traces under rocprofv3's output directory, or one `.att` file.
    ///
    /// Instruction text and names come from the tables and code objects beside the traces, and
    /// spans from the kernel trace, where those are there.
    ///
    /// # Errors
    /// If the directory cannot be listed or has no trace, or if the one file is refused. In a
    /// directory, a refused trace becomes one of the [`Summary::problems`].
    pub fn summarize_path(&self, path: impl AsRef<Path>) -> Result<Summary, Error> {
        self.summarize_path_with_progress(path, |_| {})
    }

    /// As [`summarize_path`](Self::summarize_path). Calls `progress` before each trace, and now
    /// and then during a long one.
    ///
    /// # Errors
    /// As for `summarize_path`.
    pub fn summarize_path_with_progress(
        &self,
        path: impl AsRef<Path>,
        mut progress: impl FnMut(Progress<'_>),
    ) -> Result<Summary, Error> {
        let path = path.as_ref();
        let is_folder = path.is_dir();
        let listing = if is_folder { Listing::of_folder(path)? } else { Listing::of_file(path) };
        let files = listing.traces().count();
        if files == 0 {
            let error = Error::invalid("no .att file is under it; `rocprofv3 --att` writes them");
            return Err(error.about(path.display()));
        }
        let bytes = listing.traces().fold(0, |sum: u64, trace| sum.saturating_add(trace.bytes));
        let summary = Summary { problems: listing.problems, ..Summary::default() };
        let done =
            Progress { file: path, files_done: 0, files, bytes_done: 0, bytes, instructions: 0 };
        let mut reader =
            Reader { decoder: self, is_folder, summary, done, progress: &mut progress };
        for (prefix, process) in
            listing.processes.into_iter().filter(|it| !it.1.launches.is_empty())
        {
            reader.add_process(&prefix, &process)?;
        }
        for trace in listing.ungrouped {
            let launch = reader.read_launch(&[trace], &NoText)?;
            reader.append(launch.finish(&NoText));
        }
        Ok(reader.summary)
    }
}

struct Reader<'a> {
    decoder: &'a Decoder,
    is_folder: bool,
    summary: Summary,
    done: Progress<'a>,
    progress: &'a mut dyn FnMut(Progress<'_>),
}

impl Reader<'_> {
    fn add_process(&mut self, prefix: &Path, process: &Process) -> Result<(), Error> {
        let is_wanted = |id| process.launches.range((id, 0)..=(id, u64::MAX)).next().is_some();
        let dispatches = process.kernel_trace.as_ref().and_then(|path| {
            let rows = file::read(path, |bytes| dispatches::parse(&bytes, is_wanted));
            rows.map_err(|error| self.summary.notes.push(format!("no spans: {error}"))).ok()
        });
        let files = &process.code_objects;
        for (&(dispatch, _), launch_files) in &process.launches {
            let name = format!("dispatch {dispatch} of {}", prefix.display());
            let code = LaunchCode { table: self.read_table(launch_files, &name), files };
            let mut launch = self.read_launch(&launch_files.traces, &code)?;
            if let Some(table) = code.table.as_ref().filter(|_| self.is_folder) {
                compare_counts(&mut launch.summary, table, &name);
            }
            let mut summary = launch.finish(&code);
            for kernel in &mut summary.kernels {
                kernel.process = Some(prefix.display().to_string());
                kernel.dispatch = Some(dispatch);
            }
            if let Some(dispatches) = &dispatches {
                let row = dispatches.get(&dispatch).ok_or("the kernel trace has no row for it");
                if let Err(why) = row.and_then(|row| row.set_span(&mut summary.kernels)) {
                    summary.notes.push(format!("no span for {name}: {why}"));
                }
            }
            self.append(summary);
        }
        self.summary.notes.extend(files.values().filter_map(CodeFile::error).map(Error::to_string));
        Ok(())
    }

    fn read_table(&mut self, files: &LaunchFiles, launch: &str) -> Option<CodeTable> {
        let notes = &mut self.summary.notes;
        if files.shares_tables {
            let table = files.tables.first()?.display();
            notes.push(format!("{table} is not used for {launch}: it may be another process's"));
            return None;
        }
        let tables = files.tables.iter().map(CodeTable::read);
        let mut tables = tables.flat_map(|it| it.map_err(|error| notes.push(error.to_string())));
        tables.find(|table| !table.is_empty())
    }

    fn read_launch(
        &mut self,
        traces: &[TraceFile],
        text: &dyn InstructionText,
    ) -> Result<LaunchSums, Error> {
        let mut launch = LaunchSums::default();
        for trace in traces {
            (self.progress)(Progress { file: &trace.path, ..self.done });
            match self.read_trace(&mut launch, trace, text) {
                Err(error) if self.is_folder => launch.summary.problems.push(error.to_string()),
                other => other?,
            }
            self.done.files_done += 1;
            self.done.bytes_done = self.done.bytes_done.saturating_add(trace.bytes);
        }
        Ok(launch)
    }

    fn read_trace(
        &mut self,
        launch: &mut LaunchSums,
        file: &TraceFile,
        text: &dyn InstructionText,
    ) -> Result<(), Error> {
        let trace = Trace::read(&file.path)?;
        let engine = file.shader_engine.or(trace.header().shader_engine);
        let mut count = |instructions: usize| {
            let calls = self.done.instructions / INSTRUCTIONS_PER_PROGRESS;
            self.done.instructions += instructions as u64;
            if self.done.instructions / INSTRUCTIONS_PER_PROGRESS > calls {
                (self.progress)(Progress { file: &file.path, ..self.done });
            }
        };
        if let Err(error) = launch.add(self.decoder, &trace, text, engine, &mut count) {
            // The text may be at fault: the decoder fails at a branch to code that it lacks.
            launch.add(self.decoder, &trace, &NoText, engine, &mut count)?;
            launch.summary.notes.push(format!("read without text, which does not fit: {error}"));
        }
        Ok(())
    }

    fn append(&mut self, Summary { kernels, traces, unknown_records, problems, notes }: Summary) {
        let all = &mut self.summary;
        all.kernels.extend(kernels);
        all.traces += traces;
        all.unknown_records = all.unknown_records.saturating_add(unknown_records);
        all.problems.extend(problems);
        all.notes.extend(notes);
    }
}

/// Compares the number of instructions with rocprofv3's. Nothing else shows that a trace is
/// missing, or was cut between two waves.
fn compare_counts(summary: &mut Summary, table: &CodeTable, launch: &str) {
    let found: u64 = summary.kernels.iter().map(|kernel| kernel.instructions.hits).sum();
    if found < table.hits && summary.is_complete() {
        summary.problems.push(format!(
            "{launch}: its traces hold {found} instructions, but rocprofv3 counted {}: one is \
             missing or damaged, or the decoder's version is another",
            table.hits
        ));
    }
}
