//! Which of rocprofv3's files belong together, going by their names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::code::CodeFile;
use crate::base::Error;

#[derive(Default)]
pub(super) struct Listing {
    /// By the path and name prefix that a process's files share.
    pub(super) processes: BTreeMap<PathBuf, Process>,
    /// Traces whose names are not rocprofv3's.
    pub(super) ungrouped: Vec<TraceFile>,
    /// Folders that could not be listed.
    pub(super) problems: Vec<String>,
}

#[derive(Default)]
pub(super) struct Process {
    /// By dispatch and agent.
    pub(super) launches: BTreeMap<(u64, u64), LaunchFiles>,
    /// By id.
    pub(super) code_objects: BTreeMap<u64, CodeFile>,
    pub(super) kernel_trace: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct LaunchFiles {
    pub(super) traces: Vec<TraceFile>,
    /// rocprofv3's tables of its instructions, best first.
    pub(super) tables: Vec<PathBuf>,
    /// Whether another process may have written the same tables, whose names have no prefix.
    pub(super) shares_tables: bool,
}

pub(super) struct TraceFile {
    pub(super) path: PathBuf,
    pub(super) shader_engine: Option<u32>,
    pub(super) bytes: u64,
}

impl Listing {
    /// Everything under `root`. Links to folders are not followed, as they can form a loop.
    pub(super) fn of_folder(root: &Path) -> Result<Self, Error> {
        let mut listing = Self::default();
        let mut folders = vec![(root.to_owned(), 0)];
        while let Some((folder, depth)) = folders.pop() {
            match listing.add_folder(&folder, depth) {
                Ok(inner) => folders.extend(inner.into_iter().map(|path| (path, depth + 1))),
                Err(error) if depth == 0 => return Err(error),
                Err(error) => listing.problems.push(error.to_string()),
            }
        }
        listing.ungrouped.sort_by(|a, b| a.path.cmp(&b.path));
        listing.mark_shared_tables();
        Ok(listing)
    }

    /// One trace, and the other files of its launch.
    pub(super) fn of_file(file: &Path) -> Self {
        let mut listing = Self::default();
        // A trace can be read even if its folder cannot be listed.
        let _ = listing.add_folder(file.parent().unwrap_or(file), 0);
        listing.mark_shared_tables();
        listing.ungrouped.clear();
        for process in listing.processes.values_mut() {
            process.launches.retain(|_, launch| {
                launch.traces.retain(|trace| trace.path.file_name() == file.file_name());
                !launch.traces.is_empty()
            });
        }
        if listing.traces().next().is_none() {
            listing.ungrouped.push(TraceFile::new(file.to_owned(), None));
        }
        listing
    }

    pub(super) fn traces(&self) -> impl Iterator<Item = &TraceFile> {
        let launches = self.processes.values().flat_map(|process| process.launches.values());
        launches.flat_map(|launch| &launch.traces).chain(&self.ungrouped)
    }

    /// Adds the files of `folder`, and returns its subfolders.
    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<Vec<PathBuf>, Error> {
        let failed =
            |error: std::io::Error| Error::failed(error.to_string()).about(folder.display());
        let mut inner = Vec::new();
        // A bare file name has an empty parent, which only the dot turns into a folder.
        for entry in folder.join(".").read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let path = folder.join(entry.file_name());
            let name = entry.file_name().to_string_lossy().into_owned();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                inner.push(path);
            } else if name.starts_with("._") {
                // macOS leaves one of these beside each file that it copies.
            } else if let Some((prefix, agent, engine, dispatch)) = parse_trace_name(&name) {
                let launch = self.process(folder, prefix).launches.entry((dispatch, agent));
                let launch = launch.or_insert_with(|| LaunchFiles {
                    tables: find_tables(folder, depth, agent, dispatch),
                    ..LaunchFiles::default()
                });
                launch.traces.push(TraceFile::new(path, Some(engine)));
                launch.traces.sort_by_key(|trace| trace.shader_engine);
            } else if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("att")) {
                self.ungrouped.push(TraceFile::new(path, None));
            } else if let Some((prefix, target, id)) = parse_code_object_name(&name) {
                self.process(folder, prefix).code_objects.insert(id, CodeFile::new(path, target));
            } else if let Some(prefix) = name.strip_suffix("_kernel_trace.csv") {
                self.process(folder, prefix).kernel_trace = Some(path);
            }
        }
        Ok(inner)
    }

    fn process(&mut self, folder: &Path, prefix: &str) -> &mut Process {
        self.processes.entry(folder.join(prefix)).or_default()
    }

    fn mark_shared_tables(&mut self) {
        let mut users: BTreeMap<PathBuf, Vec<&mut LaunchFiles>> = BTreeMap::new();
        for launch in self.processes.values_mut().flat_map(|it| it.launches.values_mut()) {
            if let Some(table) = launch.tables.first().and_then(|it| it.canonicalize().ok()) {
                users.entry(table).or_default().push(launch);
            }
        }
        for launch in users.into_values().filter(|users| users.len() > 1).flatten() {
            launch.shares_tables = true;
        }
    }
}

impl TraceFile {
    fn new(path: PathBuf, shader_engine: Option<u32>) -> Self {
        Self { bytes: path.metadata().map_or(0, |file| file.len()), path, shader_engine }
    }
}

/// rocprofv3 writes tables to its `-d` folder, which by default is one above the traces.
fn find_tables(folder: &Path, depth: usize, agent: u64, dispatch: u64) -> Vec<PathBuf> {
    let name = format!("ui_output_agent_{agent}_dispatch_{dispatch}");
    let upwards = std::iter::successors(Some(folder.to_owned()), |folder| {
        let parent = folder.file_name().and(folder.parent());
        Some(parent.map_or_else(|| folder.join(".."), Path::to_owned))
    });
    let mut found = upwards.take(depth.max(1) + 1).map(|folder| {
        let files =
            [folder.join(format!("stats_{name}.csv")), folder.join(&name).join("code.json")];
        files.into_iter().filter(|file| file.exists()).collect::<Vec<_>>()
    });
    found.find(|files| !files.is_empty()).unwrap_or_default()
}

/// `<prefix>_<agent>_shader_engine_<engine>_<dispatch>.att`
fn parse_trace_name(name: &str) -> Option<(&str, u64, u32, u64)> {
    let (start, end) = name.strip_suffix(".att")?.rsplit_once("_shader_engine_")?;
    let ((prefix, agent), (engine, dispatch)) = (start.rsplit_once('_')?, end.split_once('_')?);
    Some((prefix, agent.parse().ok()?, engine.parse().ok()?, dispatch.parse().ok()?))
}

/// `<prefix>_<target>_code_object_id_<id>.out`
fn parse_code_object_name(name: &str) -> Option<(&str, &str, u64)> {
    let (start, id) = name.strip_suffix(".out")?.rsplit_once("_code_object_id_")?;
    let (prefix, target) = start.rsplit_once('_')?;
    Some((prefix, target, id.parse().ok()?))
}
