//! Finds the files among the inputs, tells their formats, and groups those of one process.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::files::csv::Table;
use super::files::database;
use crate::base::{Error, text};

/// How far below an input folders are searched.
const MAX_DEPTH: usize = 8;

/// Files and folders that are looked at.
const MAX_ENTRIES: usize = 200_000;

const MAX_FILE_BYTES: u64 = 64 << 30;

/// How much of a file tells its format.
const START_BYTES: u64 = 16 * 1024;

/// What follows the prefix in the name of a CSV file that is read.
const TABLES: [(&str, Table); 9] = [
    ("agent_info", Table::Agents),
    ("kernel_trace", Table::Kernels),
    ("counter_collection", Table::Counters),
    ("memory_copy_trace", Table::Copies),
    ("marker_api_trace", Table::Host),
    ("hip_api_trace", Table::Host),
    ("hsa_api_trace", Table::Host),
    ("rccl_api_trace", Table::Host),
    ("regions_trace", Table::Host),
];

/// How the names of rocprofv3's other files end, which a shell's `*` includes.
const UNUSED_ENDINGS: [&str; 9] = [
    "_stats.csv",
    "memory_allocation_trace.csv",
    "scratch_memory_trace.csv",
    "graph_launch_trace.csv",
    "hip_event_trace.csv",
    "spm_counter_collection_trace.csv",
    "_config.json",
    ".pftrace",
    ".otf2",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Format {
    Database,
    Json,
    Csv(Table),
    SavedReport,
}

pub(super) struct InputFile {
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    pub(super) format: Format,
    /// The caller named it, and not only its folder.
    pub(super) is_named: bool,
}

#[derive(Default)]
pub(super) struct Inputs {
    /// Each is one file, or the CSV files of one prefix in the order of reading.
    pub(super) groups: Vec<Vec<InputFile>>,
    /// Why each damaged file cannot be read.
    pub(super) damaged: Vec<Error>,
    pub(super) notes: Vec<String>,
}

pub(super) fn find(paths: &[PathBuf]) -> Result<Inputs, Error> {
    let mut search = Search::default();
    for path in paths {
        let found = fs::metadata(path).map_err(|error| failed(path, &error))?;
        if found.is_dir() {
            search.add_folder(path, 0)?;
        } else if found.is_file() {
            search.add_file(path, found.len(), true);
        } else {
            // A pipe can be read only once, and only a saved report is read in one pass.
            let format = Format::SavedReport;
            search.files.push(InputFile { path: path.clone(), bytes: 0, format, is_named: true });
        }
    }
    let notes = Vec::from_iter(search.too_deep.map(|folder| {
        format!("Folders over {MAX_DEPTH} deep were not searched, such as {}.", folder.display())
    }));
    Ok(Inputs { groups: group(search.files), damaged: search.damaged, notes })
}

pub(super) fn failed(path: &Path, error: &io::Error) -> Error {
    Error::failed(error.to_string()).about(path.display())
}

#[derive(Default)]
struct Search {
    files: Vec<InputFile>,
    damaged: Vec<Error>,
    /// What was reached already, perhaps by another name.
    seen: HashSet<PathBuf>,
    entries: usize,
    too_deep: Option<PathBuf>,
}

impl Search {
    fn is_new(&mut self, path: &Path) -> bool {
        self.seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.into()))
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<(), Error> {
        if !self.is_new(folder) {
            return Ok(());
        }
        if depth > MAX_DEPTH {
            self.too_deep.get_or_insert_with(|| folder.into());
            return Ok(());
        }
        let entries = fs::read_dir(folder).and_then(|entries| {
            entries.take(MAX_ENTRIES + 1).map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()
        });
        let mut paths = entries
            .inspect_err(|error| self.damaged.push(failed(folder, error)))
            .unwrap_or_default();
        self.entries += paths.len();
        if self.entries > MAX_ENTRIES {
            let cause = format!("the inputs have more than the limit of {MAX_ENTRIES} files");
            return Err(Error::invalid(cause).about(folder.display()));
        }
        paths.sort();
        for path in paths.iter().filter(|path| !name_of(path).starts_with('.')) {
            match fs::metadata(path) {
                Ok(found) if found.is_dir() => self.add_folder(path, depth + 1)?,
                Ok(found) if found.is_file() => self.add_file(path, found.len(), false),
                Err(error) if format_by_name(&name_of(path)).is_some() => {
                    self.damaged.push(failed(path, &error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, bytes: u64, is_named: bool) {
        let name = name_of(path);
        let may_be_ours = [".csv", ".tsv", ".json", ".db"].iter().any(|it| name.ends_with(it));
        if UNUSED_ENDINGS.iter().any(|it| name.ends_with(it)) || !(is_named || may_be_ours) {
            return;
        }
        // An empty `.json` may be all that a killed process left of its report.
        let is_expected =
            is_named || format_by_name(&name).is_some() || (bytes == 0 && name.ends_with(".json"));
        match format_of(path, bytes) {
            // A saved report that is named twice is refused when it is merged.
            Ok(format) if self.is_new(path) || (is_named && format == Format::SavedReport) => {
                self.files.push(InputFile { path: path.into(), bytes, format, is_named });
            }
            Err(error) if is_expected => self.damaged.push(error.about(path.display())),
            _ => {}
        }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// What a file with one of rocprofv3's names should be.
fn format_by_name(name: &str) -> Option<Format> {
    match name.rsplit_once('.')? {
        (stem, "db") if stem.ends_with("_results") => Some(Format::Database),
        (stem, "json") if stem.ends_with("_results") => Some(Format::Json),
        (stem, "csv") => TABLES.iter().find(|it| stem.ends_with(it.0)).map(|it| Format::Csv(it.1)),
        _ => None,
    }
}

fn format_of(path: &Path, bytes: u64) -> Result<Format, Error> {
    let mut start = Vec::new();
    File::open(path)
        .and_then(|file| file.take(START_BYTES).read_to_end(&mut start))
        .map_err(|error| Error::failed(error.to_string()))?;
    let decoded = text::decode(&start);
    let is_json = decoded.trim_start().starts_with('{');
    let format = if start.starts_with(b"SQLite format 3\0") {
        if database::is_foreign(path) {
            return Err(Error::invalid(
                "it is a database, but not rocprofv3's: it has no rocpd_metadata",
            ));
        }
        Some(Format::Database)
    } else if is_json && decoded.contains("\"tracing-roctx-report\"") {
        Some(Format::SavedReport)
    } else if is_json && decoded.contains("\"rocprofiler-sdk-tool\"") {
        Some(Format::Json)
    } else if is_json {
        // With its keys sorted, a saved report may name its format late.
        let is_sorted_report = decoded.contains("\"devices\"") && decoded.contains("\"busy_ns\"");
        is_sorted_report.then_some(Format::SavedReport)
    } else {
        Table::of_header(&decoded).map(Format::Csv)
    };
    let cause = match format.or_else(|| format_by_name(&name_of(path))) {
        _ if decoded.trim().is_empty() => "the file is empty",
        _ if start.starts_with(b"\x1f\x8b") => "the file is compressed: unpack it first",
        Some(_) if bytes > MAX_FILE_BYTES => "the file is larger than the limit of 64 GiB",
        // If only its name is right, its reader says what is wrong with it.
        Some(format) => return Ok(format),
        None => "it is neither a saved report nor the database, JSON or CSV trace of rocprofv3",
    };
    Err(Error::invalid(cause))
}

/// What the CSV files of one process have in common: the name around the table's. `None` if the
/// file was renamed.
pub(super) fn affixes(path: &Path) -> Option<(String, String)> {
    let stem = path.file_stem()?.to_string_lossy().to_ascii_lowercase();
    let (prefix, suffix) = TABLES.iter().find_map(|(table, _)| stem.rsplit_once(table))?;
    Some((prefix.into(), suffix.into()))
}

fn group(files: Vec<InputFile>) -> Vec<Vec<InputFile>> {
    let (mut groups, mut by_prefix) = (Vec::new(), BTreeMap::<_, Vec<InputFile>>::new());
    for file in files {
        if matches!(file.format, Format::Csv(_)) {
            let folder = Path::new(".").join(file.path.parent().unwrap_or(Path::new("")));
            let folder = fs::canonicalize(&folder).unwrap_or(folder);
            by_prefix.entry((folder, affixes(&file.path))).or_default().push(file);
        } else {
            groups.push(vec![file]);
        }
    }
    for mut files in by_prefix.into_values() {
        files.sort_by_key(|file| file.format);
        // Renamed files are of one process, unless a table of GPU work is there twice.
        let is_repeat = |pair: &[InputFile]| {
            pair[0].format == pair[1].format && pair[0].format != Format::Csv(Table::Host)
        };
        if files.windows(2).any(is_repeat) {
            groups.extend(files.into_iter().map(|file| vec![file]));
        } else {
            groups.push(files);
        }
    }
    groups.sort_by(|a, b| a[0].path.cmp(&b[0].path));
    groups
}
