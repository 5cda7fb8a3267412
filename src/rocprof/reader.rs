//! [`Reader`]: from files and folders to one report.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::files::csv::CsvFiles;
use super::files::{database, json};
use super::inputs::{self, Format, InputFile, Inputs};
use super::passes;
use super::progress::{Callback, Progress};
use super::repeats;
use super::run::Run;
use super::summary::Summary;
use super::trace::Trace;
use crate::base::{Error, text};
use crate::export::ConvertedTimeline;
use crate::report::Report;

/// About what a row takes in a database, for telling progress.
const DATABASE_ROW_BYTES: u64 = 300;

impl Report {
    /// Reads what rocprofv3 wrote: its database, its JSON or its CSV files, or a folder of many
    /// processes. Each kernel and copy goes to the ranges that launched it.
    ///
    /// It needs the `rocprof` feature, and no GPU. [`Report::notes`] says what the files lacked.
    ///
    /// ```no_run
    /// // After: rocprofv3 --marker-trace --kernel-trace -d trace -- ./app
    /// let report = tracing_roctx::activity::report::Report::from_rocprof("trace")?;
    /// println!("{report}");
    /// # Ok::<(), tracing_roctx::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`Reader::read`].
    pub fn from_rocprof(path: impl AsRef<Path>) -> Result<Self, Error> {
        Reader::new().read([path])
    }
}

/// Reads saved reports, rocprofv3's files and folders of either into one [`Report`].
///
/// It needs the `rocprof` feature.
///
/// ```no_run
/// use tracing_roctx::activity::report::Reader;
///
/// let report = Reader::new()
///     .with_progress(|_, done| eprint!("\r{:.0}%", done * 100.0))
///     .with_timeline("job.trace.json")
///     .read(["node1", "node2"])?;
/// println!("{report}");
/// # Ok::<(), tracing_roctx::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Reader<'a> {
    on_progress: Option<Callback<'a>>,
    timeline: Option<TimelineTarget<'a>>,
}

enum TimelineTarget<'a> {
    Path(PathBuf),
    Writer(Box<dyn Write + 'a>),
}

impl<'a> Reader<'a> {
    /// A reader that only makes the report.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `callback` with the file that is being read and the share of all input that is done,
    /// from 0 to 1: after each file, and about once for each MiB.
    pub fn with_progress(self, callback: impl FnMut(&Path, f64) + 'a) -> Self {
        Self { on_progress: Some(Box::new(callback)), ..self }
    }

    /// Also writes the timeline of rocprofv3's files. With `{rank}`, `{pid}` or `{host}` in `path`,
    /// each process gets a file of its own.
    pub fn with_timeline(self, path: impl Into<PathBuf>) -> Self {
        Self { timeline: Some(TimelineTarget::Path(path.into())), ..self }
    }

    /// As [`Reader::with_timeline`], with all processes going to `writer`.
    pub fn with_timeline_writer(self, writer: impl Write + 'a) -> Self {
        Self { timeline: Some(TimelineTarget::Writer(Box::new(writer))), ..self }
    }

    /// Reads and merges the inputs. A run counts once, however many formats it is in, and a folder's
    /// unrelated files are skipped.
    ///
    /// A damaged file among others is left out. [`Report::notes`] then names it, and every figure is
    /// marked as [incomplete](crate::activity::report::Totals::incomplete).
    ///
    /// # Errors
    /// An input does not exist, no input can be used, two saved reports share a process, or the
    /// timeline cannot be written. The error names the file and the cause.
    pub fn read(self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Report, Error> {
        self.read_paths(&Vec::from_iter(inputs.into_iter().map(|it| it.as_ref().to_owned())))
    }

    fn read_paths(self, paths: &[PathBuf]) -> Result<Report, Error> {
        let Inputs { groups, mut damaged, mut notes } = inputs::find(paths)?;
        // A timeline needs a second reading, once it is known which runs count.
        let bytes: u64 = groups.iter().flatten().map(|file| file.bytes).sum();
        let readings = 1 + u64::from(self.timeline.is_some());
        let progress = Progress::new(self.on_progress, bytes * readings);

        let (mut runs, mut saved) = (Vec::new(), Vec::new());
        for files in &groups {
            if files[0].format == Format::SavedReport {
                match Report::load(&files[0].path) {
                    Ok(report) => saved.push((&files[0], report)),
                    Err(error) => damaged.push(error),
                }
                progress.finish_file(&files[0].path, files[0].bytes);
                continue;
            }
            let damaged_before = damaged.len();
            let traces = load(files, false, &progress, &mut damaged);
            let is_whole = damaged.len() == damaged_before;
            for (place, trace) in traces.into_iter().enumerate() {
                runs.push(Summary::new(&Run::new(trace), files, place, is_whole));
            }
        }
        if saved.is_empty() && !runs.iter().any(|run| run.uses_gpu) {
            check_usable(paths, &damaged, runs.iter().all(Summary::is_empty))?;
        }
        let runs = repeats::distinct_runs(runs, &mut notes);
        let saved = repeats::distinct_reports(saved, &runs, &mut notes)?;
        let mut passes = passes::split(runs).into_iter();
        let timed = passes.next().unwrap_or_default();
        if let Some(target) = self.timeline {
            if !saved.is_empty() {
                return Err(Error::invalid(
                    "a saved report has no timeline: that needs rocprofv3's files alone",
                ));
            }
            write_timeline(target, &timed, &progress, &damaged)?;
        }

        let mut report = Report::merge_all(timed.into_iter().map(|run| run.report).chain(saved))?;
        notes.extend(passes.as_slice().iter().flatten().next().map(|other| {
            format!(
                "Counters were collected in several runs, taken to be of one program. Counts and \
                 times are those of one run, and leave out others, such as that of {}.",
                other.path().display()
            )
        }));
        passes.for_each(|pass| passes::add_counters(&mut report, &pass));
        mark_damage(&mut report, &damaged);
        notes.into_iter().for_each(|note| report.add_note(note));
        report.conclude();
        if let Some(last) = paths.last() {
            progress.finish_file(last, bytes);
        }
        Ok(report)
    }
}

impl fmt::Debug for Reader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").finish_non_exhaustive()
    }
}

/// For inputs without GPU work. Ranges alone make a report, unless the work may be in a damaged file.
fn check_usable(paths: &[PathBuf], damaged: &[Error], is_empty: bool) -> Result<(), Error> {
    match damaged {
        [only] => Err(only.clone()),
        [first, ..] => Err(first.about(format_args!("{} files are damaged", damaged.len()))),
        [] if is_empty => {
            let error = Error::invalid(
                "found no saved report, and no kernels, copies, counters or ranges of rocprofv3",
            );
            Err(paths.first().map_or(error.clone(), |path| error.about(path.display())))
        }
        [] => Ok(()),
    }
}

/// Its notes come first, so that the bound on notes never drops them for others.
fn mark_damage(report: &mut Report, damaged: &[Error]) {
    if damaged.is_empty() {
        return;
    }
    let others = std::mem::take(&mut report.notes);
    for error in damaged {
        report.add_note(format!("{error}. It is left out, so the figures are incomplete."));
    }
    others.into_iter().for_each(|note| report.add_note(note));
    report.mark_all_incomplete();
}

/// The processes in a group of files. Files that are damaged give nothing but their error.
fn load(
    files: &[InputFile],
    is_for_timeline: bool,
    progress: &Progress<'_>,
    damaged: &mut Vec<Error>,
) -> Vec<Trace> {
    let InputFile { path, bytes, format, .. } = &files[0];
    let traces = match format {
        Format::Database => database::read(path, is_for_timeline, &|rows| {
            progress.within_file(path, (rows * DATABASE_ROW_BYTES).min(*bytes));
        }),
        Format::Json => (progress.open(path).map_err(|error| Error::failed(error.to_string())))
            .and_then(|file| json::read(text::decoding(file), is_for_timeline)),
        _ => return load_csv(files, is_for_timeline, progress, damaged),
    };
    progress.finish_file(path, *bytes);
    traces.inspect_err(|error| damaged.push(error.about(path.display()))).unwrap_or_default()
}

fn load_csv(
    files: &[InputFile],
    is_for_timeline: bool,
    progress: &Progress<'_>,
    damaged: &mut Vec<Error>,
) -> Vec<Trace> {
    let add = |rows: &mut CsvFiles, file: &InputFile| match file.format {
        Format::Csv(table) => rows.add(table, || progress.open(&file.path).map(text::decoding)),
        _ => Ok(()),
    };
    let (mut rows, mut sound) = (CsvFiles::new(is_for_timeline), Vec::new());
    for file in files {
        match add(&mut rows, file) {
            Ok(()) => sound.push(file),
            Err(error) => {
                damaged.push(error.about(file.path.display()));
                // Starting again takes out the rows that came before the damage.
                rows = CsvFiles::new(is_for_timeline);
                if let Some(error) = sound.iter().find_map(|file| add(&mut rows, file).err()) {
                    damaged.push(error.about(files[0].path.display()));
                    return Vec::new();
                }
            }
        }
        progress.finish_file(&file.path, file.bytes);
    }
    rows.finish()
}

fn write_timeline(
    mut target: TimelineTarget<'_>,
    runs: &[Summary<'_>],
    progress: &Progress<'_>,
    damaged: &[Error],
) -> Result<(), Error> {
    let mut timeline = match &mut target {
        TimelineTarget::Path(path) => ConvertedTimeline::to_path(path),
        TimelineTarget::Writer(writer) => ConvertedTimeline::to_writer(writer),
    };
    let failed = |error: std::io::Error| Error::failed(error.to_string());
    for runs in runs.chunk_by(|a, b| a.path() == b.path()) {
        let traces = load(runs[0].files, true, progress, &mut Vec::new());
        let mut traces = Vec::from_iter(traces.into_iter().map(Some));
        for summary in runs {
            let changed =
                || Error::failed("it changed while it was read").about(summary.path().display());
            let run =
                Run::new(traces.get_mut(summary.place).and_then(Option::take).ok_or_else(changed)?);
            let mut report = summary.report.clone();
            mark_damage(&mut report, damaged);
            timeline.begin(&report.processes[0]).map_err(failed)?;
            run.replay(&mut timeline);
            run.marks(|thread, label, ns| timeline.mark_on(thread, label, ns));
            timeline.end(&report).map_err(failed)?;
        }
    }
    timeline.finish().map_err(failed)
}
