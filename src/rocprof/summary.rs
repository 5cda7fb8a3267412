//! What is kept of one process once its rows are gone: its report, and what tells it from others.

use std::collections::BTreeSet;
use std::path::Path;

use super::files::csv::Table;
use super::inputs::{self, Format, InputFile};
use super::run::Run;
use crate::report::{Process, Report, ReportBuilder};

pub(super) struct Summary<'a> {
    pub(super) files: &'a [InputFile],
    /// Its place among the processes of its files.
    pub(super) place: usize,
    pub(super) report: Report,
    pub(super) guid: String,
    pub(super) landmarks: Vec<[u64; 3]>,
    pub(super) counters: BTreeSet<String>,
    /// It has work, counters or launching calls. A launcher script has none.
    pub(super) uses_gpu: bool,
}

impl<'a> Summary<'a> {
    /// `is_whole` is false if one of `files` was damaged.
    pub(super) fn new(run: &Run, files: &'a [InputFile], place: usize, is_whole: bool) -> Self {
        let mut builder = ReportBuilder::new(process_of(run, &files[0].path), run.time.start);
        let stats = run.replay(&mut builder);
        builder.lists_quiet_spans = stats.launches == 0;
        let mut report = builder.finish(stats, run.time.end);
        let trace = &run.trace;
        let names = trace.counters.iter().map(|row| row.name).collect::<BTreeSet<_>>();
        let counters: BTreeSet<_> =
            names.into_iter().map(|name| trace.counter_names[name].to_string()).collect();
        if stats.launches == 0 {
            let why = "rocprofv3's files have no times of kernels or copies: add --kernel-trace";
            report.not_measured = Some(why.into());
        }
        let unread = unread_neighbours(files);
        // Advice on rocprofv3's options is wrong where what is lacking is in a file that was not read.
        let own =
            run.notes().into_iter().filter(|_| is_whole && unread.is_none()).map(String::from);
        own.chain(unread.clone()).chain(trace.notes.clone()).for_each(|it| report.add_note(it));
        if run.is_doubtful() {
            report.mark_all_incomplete();
        }
        let uses_gpu = stats.launches > 0 || !counters.is_empty() || run.has_launch_calls();
        let (guid, landmarks) = (trace.guid.clone(), run.landmarks());
        Self { files, place, report, guid, landmarks, counters, uses_gpu }
    }

    /// Whether it has neither GPU work nor ranges.
    pub(super) fn is_empty(&self) -> bool {
        !self.uses_gpu && self.landmarks.is_empty()
    }

    pub(super) fn path(&self) -> &'a Path {
        &self.files[0].path
    }
}

/// CSV files name no machine. rocprofv3 names their folder after it, unless it is given `-o`.
fn process_of(run: &Run, path: &Path) -> Process {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut names = path.iter().rev().map(|name| name.to_string_lossy());
    let (file, folder) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    let pid_in_name = || file.split_once('_')?.0.parse().ok();
    Process {
        host: run.trace.host.clone().unwrap_or_else(|| folder.to_string()),
        pid: run.trace.pid.or_else(pid_in_name).unwrap_or(0),
        rank: rank_in(&file).or_else(|| rank_in(&folder)),
        ranks: None,
        started_unix_ns: run.time.start,
        elapsed_ns: run.time.end - run.time.start,
    }
}

/// The 3 of `rank3` or `job_rank-3_results.db`.
fn rank_in(name: &str) -> Option<u32> {
    let name = name.to_ascii_lowercase();
    let (before, after) = name.rsplit_once("rank")?;
    let mut numbers =
        after.trim_start_matches(['_', '-', '.']).split(|c: char| !c.is_ascii_digit());
    numbers.next()?.parse().ok().filter(|_| !before.ends_with(char::is_alphabetic))
}

/// Says so if a CSV file was named without the ranges or kernels that lie beside it.
fn unread_neighbours(files: &[InputFile]) -> Option<String> {
    let file = files.iter().find(|it| it.is_named && it.format != Format::Csv(Table::Agents))?;
    let (prefix, _) =
        inputs::affixes(&file.path).filter(|_| matches!(file.format, Format::Csv(_)))?;
    let name = file.path.file_name()?.to_str()?;
    let tables = ["kernel_trace.csv", "marker_api_trace.csv", "hip_api_trace.csv"];
    let prefix = name.get(..prefix.len())?;
    let mut beside =
        tables.iter().map(|table| file.path.with_file_name(format!("{prefix}{table}")));
    let is_read = |path: &Path| files.iter().any(|it| it.path.file_name() == path.file_name());
    let unread = beside.find(|path| path.is_file() && !is_read(path))?;
    Some(format!("{} was not among the inputs: name the folder to read it too.", unread.display()))
}
