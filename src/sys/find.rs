//! Searches for AMD's libraries and loads them. The status lists every attempt.

use std::path::{Path, PathBuf};

use super::{Library, Visibility, elf, loaded_files};
use crate::base::status::{self, Attempt};
use crate::base::{Error, env};

/// The folder of any of these that is loaded is the install that the process uses.
const SIGNS_OF_INSTALL: [&str; 4] =
    ["libamdhip64.so", "librocprofiler-sdk.so", "libroctracer64.so", "libhsa-runtime64.so"];

/// A library to search for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted {
    /// The unversioned file name, such as `libroctx64.so`.
    pub(crate) stem: &'static str,
    /// The suffixes of its versioned names, best first. Runtime-only installs have no other names.
    pub(crate) versions: &'static [&'static str],
    pub(crate) visibility: Visibility,
}

impl Wanted {
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let versioned = self.versions.iter().map(|v| format!("{}.{v}", self.stem));
        versioned.chain([self.stem.to_owned()])
    }
}

/// The file of the copy that is in the process already.
pub(crate) fn loaded(stem: &str) -> Option<PathBuf> {
    loaded_files().into_iter().find(|path| is_named(path, stem))
}

/// The copy that is in the process already, which then stays loaded.
pub(crate) fn open_loaded(stem: &str) -> Option<Library> {
    Library::open(&loaded(stem)?, Visibility::Local).ok()
}

/// Whether the file's name is `stem`, with or without a version after it.
pub(crate) fn is_named(file: &Path, stem: &str) -> bool {
    let rest = file.file_name().and_then(|name| name.to_str()?.strip_prefix(stem));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The file that one of AMD's libraries would get if it opened `name`.
pub(crate) fn file_for(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return name.exists().then(|| name.into());
    }
    let own_folders = elf::run_path(&std::env::current_exe().unwrap_or_default());
    let folders = library_path().into_iter().chain(own_folders).chain(places());
    let in_folders = folders.filter(|it| !it.as_os_str().is_empty()).map(|it| it.join(name));
    let mut files = loaded_files().into_iter().chain(in_folders).chain(cached_files());
    files.find(|file| file.ends_with(name) && file.exists())
}

/// The folders in `LD_LIBRARY_PATH`.
pub(crate) fn library_path() -> Vec<PathBuf> {
    std::env::split_paths(&env::raw("LD_LIBRARY_PATH").unwrap_or_default()).collect()
}

/// The libraries that the loader's cache lists.
pub(crate) fn cached_files() -> Vec<PathBuf> {
    in_loader_cache(&std::fs::read("/etc/ld.so.cache").unwrap_or_default())
}

/// The cache holds each library's path as a terminated string.
pub(super) fn in_loader_cache(cache: &[u8]) -> Vec<PathBuf> {
    let strings = cache.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok());
    strings.filter(|text| text.starts_with('/')).map(PathBuf::from).collect()
}

/// The version of the rocprofiler-sdk that is in the process, which asking does not start.
pub(crate) fn sdk_version() -> Option<[u32; 3]> {
    type GetVersion = unsafe extern "C" fn(&mut u32, &mut u32, &mut u32) -> std::ffi::c_int;
    let sdk = open_loaded("librocprofiler-sdk.so")?;
    let [mut major, mut minor, mut patch] = [0; 3];
    // SAFETY: the type is that of the SDK's header, and the arguments are references.
    let status = unsafe {
        sdk.symbol::<GetVersion>(c"rocprofiler_get_version")?(&mut major, &mut minor, &mut patch)
    };
    (status == 0).then_some([major, minor, patch])
}

/// The first of `choices` that loads and binds: a loaded copy, else one from the best place.
pub(crate) fn anywhere<T>(
    choices: &[Wanted],
    bind: impl Fn(Library) -> Result<T, Error>,
) -> Result<T, Error> {
    in_places(choices, &places(), bind)
}

/// As [`anywhere`], but looking in `places` only. An empty path stands for the loader's search.
pub(crate) fn in_places<T>(
    choices: &[Wanted],
    places: &[PathBuf],
    bind: impl Fn(Library) -> Result<T, Error>,
) -> Result<T, Error> {
    if env::is_off() {
        return Err(Error::unavailable(env::why_off()));
    }
    for wanted in choices {
        if let Some(path) = loaded(wanted.stem) {
            // Even if this copy is of no use, a second one must not join it.
            return exactly(&path, wanted.visibility, bind);
        }
    }
    let mut broken = None;
    for place in places {
        for wanted in choices {
            for path in wanted.names().map(|name| place.join(name)) {
                match exactly(&path, wanted.visibility, &bind) {
                    Ok(bound) => return Ok(bound),
                    Err(error) if path.is_absolute() && path.exists() => {
                        broken.get_or_insert(error);
                    }
                    Err(_) => {}
                }
            }
        }
    }
    Err(broken.unwrap_or_else(|| {
        let stems: Vec<&str> = choices.iter().map(|wanted| wanted.stem).collect();
        Error::unavailable(format!(
            "{} was not found (tracing_roctx::status() lists the places tried)",
            stems.join(" or ")
        ))
    }))
}

/// Loads one file, or one bare name through the loader's search.
pub(crate) fn exactly<T>(
    path: &Path,
    visibility: Visibility,
    bind: impl FnOnce(Library) -> Result<T, Error>,
) -> Result<T, Error> {
    if env::is_off() {
        return Err(Error::unavailable(env::why_off()));
    }
    let outcome = if is_truncated(path) {
        Err("the file is cut short".into())
    } else if path.components().count() > 1 && elf::is_for_another_architecture(path) {
        Err("it was built for another architecture".into())
    } else {
        Library::open(path, visibility).and_then(|library| bind(library).map_err(|e| e.to_string()))
    };
    let outcome = outcome.map_err(|error| {
        let rest = error.strip_prefix(&*path.to_string_lossy());
        rest.map_or(&*error, |rest| rest.trim_start_matches([':', ' '])).to_owned()
    });
    status::tried(Attempt { path: path.to_owned(), error: outcome.as_ref().err().cloned() });
    outcome.map_err(|error| Error::unavailable(format!("{}: {error}", path.display())))
}

/// For a bare name, it checks the file that `LD_LIBRARY_PATH` leads to.
fn is_truncated(path: &Path) -> bool {
    if path.components().count() > 1 {
        return elf::is_truncated(path);
    }
    let mut files = library_path().into_iter().map(|folder| folder.join(path));
    files.find(|file| file.exists()).is_some_and(|file| elf::is_truncated(&file))
}

/// The folders to look in, best first. An empty path stands for the loader's own search.
pub(crate) fn places() -> Vec<PathBuf> {
    let in_use =
        SIGNS_OF_INSTALL.iter().filter_map(|stem| Some(loaded(stem)?.parent()?.to_owned()));
    let named = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"].into_iter().filter_map(named_install);
    let all =
        in_use.chain(named.flat_map(|root| library_folders(&root))).chain([PathBuf::new()]).chain(
            installs_under(Path::new("/opt")).into_iter().flat_map(|root| library_folders(&root)),
        );
    let mut places = Vec::new();
    for place in all {
        if !places.contains(&place) {
            places.push(place);
        }
    }
    places
}

fn named_install(variable: &str) -> Option<PathBuf> {
    let root = env::path(variable)?;
    if root.is_relative() {
        let root = root.display();
        status::note(format!("{variable}={root} is ignored: it must be an absolute path"));
        return None;
    }
    Some(root)
}

fn library_folders(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let lib64 = Some(root.join("lib64")).filter(|folder| folder.is_dir());
    [root.join("lib")].into_iter().chain(lib64)
}

/// `rocm`, then `rocm/core-X.Y` and `rocm-X.Y.Z`, each newest first.
fn installs_under(opt: &Path) -> Vec<PathBuf> {
    let current = opt.join("rocm");
    let cores = newest_first(&current, "core-");
    [vec![current], cores, newest_first(opt, "rocm-")].concat()
}

fn newest_first(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let mut found: Vec<(Vec<u32>, PathBuf)> = entries
        .filter_map(|entry| {
            let name = entry.file_name();
            let numbers = name.to_str()?.strip_prefix(prefix)?.split(['.', '-']);
            let version: Vec<u32> = numbers.map_while(|part| part.parse().ok()).collect();
            (!version.is_empty()).then(|| (version, entry.path()))
        })
        .collect();
    found.sort_by(|a, b| b.cmp(a));
    found.into_iter().map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn installs_are_ordered_by_number() {
        let opt = tempfile::tempdir().unwrap();
        let expected =
            ["rocm", "rocm/core-7.13", "rocm/core-7.9", "rocm-10.0.0", "rocm-7.2.4", "rocm-6.4.1"];
        for name in expected.iter().chain(&["rocm-docs", "cuda-12"]) {
            std::fs::create_dir_all(opt.path().join(name)).unwrap();
        }
        assert_eq!(installs_under(opt.path()), expected.map(|name| opt.path().join(name)));
    }
}
