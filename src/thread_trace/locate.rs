//! Finds the decoder library.

use std::path::{Path, PathBuf};

use crate::base::{Error, env};
use crate::sys::Visibility;
use crate::sys::decoder::Api;
use crate::sys::find::{self, Wanted};

const VARIABLE: &str = "ROCPROF_ATT_LIBRARY_PATH";

const DECODER: Wanted = Wanted {
    stem: "librocprof-trace-decoder.so",
    versions: &["0", "0.2", "0.2.2", "0.1"],
    visibility: Visibility::Local,
};

pub(super) fn anywhere() -> Result<Api, Error> {
    let named = env::path(VARIABLE).unwrap_or_default();
    if let Some(file) = std::env::split_paths(&named).find_map(|place| library_at(&place)) {
        return open(&file);
    }
    find::anywhere(&[DECODER], Api::bind).map_err(|error| {
        if named.as_os_str().is_empty() {
            return with_remedy(error);
        }
        with_remedy(error.about(format!("{VARIABLE}={} has no decoder", named.display())))
    })
}

pub(super) fn at(place: &Path) -> Result<Api, Error> {
    let missing = || Error::unavailable(format!("no {} at {}", DECODER.stem, place.display()));
    open(&library_at(place).ok_or_else(|| with_remedy(missing()))?)
}

fn open(file: &Path) -> Result<Api, Error> {
    find::exactly(file, DECODER.visibility, Api::bind).map_err(with_remedy)
}

/// `place` if it is a file, or else the newest version of the library in that folder.
fn library_at(place: &Path) -> Option<PathBuf> {
    // This refuses an empty path, which would otherwise stand for the current folder.
    let place = std::path::absolute(place).ok()?;
    if place.is_file() {
        return Some(place);
    }
    let version = |file: &Path| -> Option<Vec<u32>> {
        let suffix = file.file_name()?.to_str()?.strip_prefix(DECODER.stem)?;
        suffix.split('.').skip(1).map(|number| number.parse().ok()).collect()
    };
    let files = place.read_dir().ok()?.flatten().map(|entry| entry.path());
    let versions = files.filter(|file| file.is_file()).filter_map(|it| Some((version(&it)?, it)));
    // The name without a version wins, as that is the one that rocprofv3 loads.
    versions.max_by_key(|(version, _)| (version.is_empty(), version.clone())).map(|(_, file)| file)
}

fn with_remedy(error: Error) -> Error {
    if env::is_off() {
        return Error::unavailable(env::why_off());
    }
    Error::unavailable(format!(
        "{error}. The decoder is part of ROCm 7.13 and later. For an older ROCm, get it from \
         https://github.com/ROCm/rocprof-trace-decoder/releases and set {VARIABLE} to its folder"
    ))
}
