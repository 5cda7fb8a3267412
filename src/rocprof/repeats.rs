//! Keeps each process once, whatever files have it.
//!
//! One run can be in several formats and in a saved report, and a forked child's files repeat its
//! parent's rows. Names cannot tell these from other runs, but the times of their work can.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::mem::discriminant;
use std::path::Path;

use super::inputs::InputFile;
use super::summary::Summary;
use crate::base::Error;
use crate::report::{Process, Report};

/// Keeps the fullest of the runs that share work, and only runs that use a GPU if any does.
pub(super) fn distinct_runs<'a>(
    mut runs: Vec<Summary<'a>>,
    notes: &mut Vec<String>,
) -> Vec<Summary<'a>> {
    let any_uses_gpu = runs.iter().any(|run| run.uses_gpu);
    let is_idle = |run: &mut Summary<'_>| !run.uses_gpu && (any_uses_gpu || run.is_empty());
    let idle = Vec::from_iter(runs.extract_if(.., is_idle));
    notes.extend(idle.first().map(|first| {
        let path = first.path().display();
        format!("Processes without GPU work are left out, such as that of {path}.")
    }));
    runs.sort_by_key(|Summary { report, files, .. }| {
        let in_spans = report.stats.delivered - report.stats.unattributed;
        (Reverse((report.stats.delivered, in_spans, report.total.waits)), files[0].format)
    });
    let (mut guids, mut landmarks) = (HashMap::new(), HashMap::new());
    runs.retain(|run| {
        // rocprofv3's own CSV files differ from converted ones in having no guid.
        let form = (discriminant(&run.files[0].format), run.guid.is_empty());
        let by_guid = guids.get(&run.guid).filter(|_| !run.guid.is_empty());
        let kept = by_guid.or_else(|| run.landmarks.iter().find_map(|it| landmarks.get(it)));
        let Some(&(kept, kept_form)): Option<&(&Path, _)> = kept else {
            guids.insert(run.guid.clone(), (run.path(), form));
            landmarks.extend(run.landmarks.iter().map(|&it| (it, (run.path(), form))));
            return true;
        };
        // Several formats of one run are usual, and need no word.
        if form == kept_form {
            let (left_out, kept) = (run.path().display(), kept.display());
            notes.push(format!("{left_out} is of the same run as {kept}, which counts once."));
        }
        false
    });
    runs.sort_by_key(|run| (run.report.processes[0].rank, run.path(), run.place));
    runs
}

/// Leaves out the saved reports of processes that `runs` or a larger report has.
///
/// # Errors
/// Two reports that the caller named share a process, or two share only some of theirs.
pub(super) fn distinct_reports(
    saved: Vec<(&InputFile, Report)>,
    runs: &[Summary<'_>],
    notes: &mut Vec<String>,
) -> Result<Vec<Report>, Error> {
    // The host is left out, as the formats of one run differ in it.
    let start_of = |process: &Process| (process.pid, process.started_unix_ns);
    let profiled = HashSet::<_>::from_iter(runs.iter().map(|it| start_of(&it.report.processes[0])));
    let mut saved = Vec::from_iter(saved.into_iter().enumerate());
    saved.sort_by_key(|(_, (file, report))| (!file.is_named, Reverse(report.processes.len())));
    let (mut seen, mut kept) = (HashSet::new(), Vec::new());
    for (place, (file, report)) in saved {
        let identity = |process: &Process| (start_of(process), process.host.clone());
        let is_known = |process: &&Process| {
            // Under rocprofv3, `ActivityLayer` saves a report that says that it measured nothing.
            let stood_aside =
                report.not_measured.is_some() && profiled.iter().any(|it| it.0 == process.pid);
            stood_aside
                || profiled.contains(&start_of(process))
                || seen.contains(&identity(process))
        };
        let (path, known) =
            (file.path.display(), Vec::from_iter(report.processes.iter().filter(is_known)));
        match known[..] {
            [] => {
                seen.extend(report.processes.iter().map(identity));
                kept.push((place, report));
            }
            _ if known.len() == report.processes.len() && !(file.is_named && runs.is_empty()) => {
                notes.push(format!("{path} is left out, as other inputs have its processes."));
            }
            [twice, ..] => {
                let cause =
                    format!("{twice} is in another input too, so its work would count twice");
                return Err(Error::invalid(cause).about(path));
            }
        }
    }
    kept.sort_by_key(|(place, _)| *place);
    Ok(kept.into_iter().map(|(_, report)| report).collect())
}
