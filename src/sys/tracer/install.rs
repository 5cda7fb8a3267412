//! Finds the HIP runtime that the program uses, or will use.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::{Error, env, os};
use crate::sys::find::{self, library_path};
use crate::sys::{self, Library, Visibility, elf};

const STEM: &str = "libamdhip64.so";
const HSA_STEM: &str = "libhsa-runtime64.so";

/// A loaded HIP.
pub(crate) struct Hip {
    pub(super) library: Library,
    pub(super) major_version: Option<u32>,
    /// Whether this crate loaded it, before the program did.
    pub(crate) is_loaded_ahead: bool,
    version: Option<[u32; 2]>,
}

/// The HIP runtimes that a program without one could come to load.
pub(crate) struct Candidates {
    /// Each is a different file.
    pub(crate) files: Vec<PathBuf>,
    /// Whether the user or the executable names one of them, which is then the first.
    pub(crate) is_named: bool,
}

/// The file of the HIP that is in the process.
pub(crate) fn loaded() -> Option<PathBuf> {
    find::loaded(STEM)
}

pub(crate) fn candidates() -> Candidates {
    let executable = std::env::current_exe().unwrap_or_default();
    let roots = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"].into_iter().filter_map(env::path);
    let by_root = roots.flat_map(|root| first_hips([root.join("lib"), root.join("lib64")]));
    let by_loader = [first_hips(elf::run_path(&executable)), first_hips(library_path())].concat();
    let named: Vec<PathBuf> = by_root.chain(by_loader.iter().cloned()).collect();

    // The loader looks in its cache last.
    let cached = only_hips(find::cached_files());
    let is_cached = |file: &PathBuf| cached.iter().any(|it| sys::is_same_file(it, file));
    let installed = if by_loader.is_empty() { &cached[..] } else { &[] };

    // libtorch and Python's wheels keep a ROCm of their own beside their libraries.
    let torch = env::path("LIBTORCH").map(|root| root.join("lib/libtorch.so"));
    let libraries = sys::loaded_files().into_iter().chain([executable]);
    let bundled = libraries.chain(torch).chain(env::path("ORT_DYLIB_PATH")).flat_map(|library| {
        first_hips(elf::run_path(&library).into_iter().chain(library.parent().map(Path::to_owned)))
    });

    let bundled = bundled.filter(|file| !is_cached(file));
    let mut found: Vec<PathBuf> = named.iter().chain(installed).cloned().chain(bundled).collect();
    if found.is_empty() {
        found = first_hips(["/opt/rocm/lib".into()]);
    }
    let mut files: Vec<PathBuf> = Vec::new();
    for file in found {
        if file.is_file() && !files.iter().any(|known| sys::is_same_file(known, &file)) {
            files.push(file);
        }
    }
    Candidates { files, is_named: !named.is_empty() }
}

/// A loaded HIP that is not `hip`.
pub(crate) fn second_hip(hip: &Path) -> Option<PathBuf> {
    let is_other = |file: &PathBuf| file != hip && !sys::is_same_file(file, hip);
    sys::loaded_files().into_iter().find(|file| find::is_named(file, STEM) && is_other(file))
}

/// A loaded library that got `hip` only because that was loaded already, and the HIP it came with.
pub(crate) fn displaced_hip(hip: &Path) -> Option<(PathBuf, PathBuf)> {
    sys::loaded_files().into_iter().find_map(|library| {
        let own = first_hips(library_path().into_iter().chain(elf::run_path(&library)));
        let own = own.into_iter().next().filter(|own| !sys::is_same_file(own, hip))?;
        let needs_hip = elf::dynamic_strings(&library).iter().any(|name| name.starts_with(STEM));
        (needs_hip && library != hip).then_some((library, own))
    })
}

/// HIP's major and minor version, by its soname and its newest symbol version, such as `hip_7.2`.
///
/// The minor number is a lower bound. `hipRuntimeGetVersion` would start HIP, and a file's name is
/// no guide, as PyTorch's is a bare `libamdhip64.so`.
pub(crate) fn version_of(hip: &Path) -> Option<[u32; 2]> {
    let version = |name: &String| {
        let numbers = name.strip_prefix("hip_").or_else(|| name.strip_prefix(STEM)?.get(1..))?;
        let mut numbers = numbers.split('.').map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next().unwrap_or(Some(0))?])
    };
    elf::dynamic_strings(hip).iter().filter_map(version).max()
}

/// The files of HIP in the first of `folders` that has any.
fn first_hips(folders: impl IntoIterator<Item = PathBuf>) -> Vec<PathBuf> {
    let names = ["", ".8", ".7", ".6", ".5"].map(|version| format!("{STEM}{version}"));
    let hips_in = |folder: PathBuf| -> Vec<PathBuf> {
        names.iter().map(|name| folder.join(name)).filter(|file| file.is_file()).collect()
    };
    let absolute = folders.into_iter().filter(|folder| folder.is_absolute());
    absolute.map(hips_in).find(|files| !files.is_empty()).unwrap_or_default()
}

fn only_hips(files: Vec<PathBuf>) -> Vec<PathBuf> {
    files.into_iter().filter(|path| find::is_named(path, STEM)).collect()
}

impl Hip {
    /// Loads HIP, or keeps the loaded one from being unloaded. It does not start it.
    pub(crate) fn open(file: &Path) -> Result<Self, Error> {
        let is_loaded_ahead = loaded().is_none();
        let open = || find::exactly(file, Visibility::Local, Ok);
        let library = if is_loaded_ahead { sys::environment::restoring(open) } else { open() }?;
        if is_loaded_ahead {
            LOADING_THREAD.store(os::thread_id(), Relaxed);
            os::at_exit(reset_exiting_thread);
        }
        let version = version_of(library.path());
        Ok(Self {
            library,
            major_version: version.map(|[major, _]| major),
            is_loaded_ahead,
            version,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        self.library.path()
    }

    /// Where this HIP's own tracers are. Those of another version can crash it.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let files = [Some(self.path().to_owned()), self.path().canonicalize().ok()];
        let mut folders: Vec<PathBuf> =
            files.into_iter().filter_map(|file| Some(file?.parent()?.into())).collect();
        folders.retain(|folder| folder.is_absolute());
        folders.dedup();
        folders
    }

    pub(crate) fn is_version_6(&self) -> bool {
        self.major_version == Some(6)
    }

    /// Whether this is ROCm 7.2, or a preview of the same age: its HSA is older than 1.21.
    pub(crate) fn is_rocm_7_2(&self) -> bool {
        let hsa_minor_version = || {
            // HSA tells its version only once started, but its file has it as text.
            let file = std::fs::read(find::loaded(HSA_STEM)?).ok()?;
            let prefix = b"ROCR BUILD ID: \"1.";
            let at = file.windows(prefix.len()).position(|text| text == prefix)? + prefix.len();
            str::from_utf8(file[at..].split(|&byte| byte == b'.').next()?).ok()?.parse::<u32>().ok()
        };
        self.version >= Some([7, 2]) && hsa_minor_version().is_some_and(|minor| minor < 21)
    }

    /// Whether the HSA runtime below HIP links rocprofiler-register, which tells the SDK of it.
    pub(crate) fn has_register(&self) -> bool {
        let hsa = find::open_loaded(HSA_STEM);
        let runtime = hsa.as_ref().unwrap_or(&self.library);
        // SAFETY: the address is not used. A library's handle also finds what it links.
        unsafe { runtime.symbol::<fn()>(c"rocprofiler_register_library_api_table") }.is_some()
    }
}

static LOADING_THREAD: AtomicU64 = AtomicU64::new(0);

/// Keeps HIP from crashing at exit because this crate chose the thread that loaded it.
///
/// On any other thread, HIP 6.3 frees the thread's state as `exit` begins, keeps the pointer in a
/// thread-local, and follows it in a destructor. A thread that never called HIP is safe.
extern "C" fn reset_exiting_thread() {
    if let Some(hip) = loaded().filter(|_| os::thread_id() != LOADING_THREAD.load(Relaxed)) {
        // SAFETY: `exit` runs the thread's destructors before its handlers, and does not return.
        unsafe { sys::reset_thread_locals(&hip) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_cache_gives_only_paths_of_hip() {
        let cache = b"glibc-ld.so.cache1.1\xff\0libamdhip64.so.6\0/opt/a/libamdhip64.so.6\0\
            /opt/libamdhip64.so.d/libc.so.6\0/usr/lib/libamdhip64.so\0";
        let expected = ["/opt/a/libamdhip64.so.6", "/usr/lib/libamdhip64.so"];
        assert_eq!(only_hips(find::in_loader_cache(cache)), expected.map(PathBuf::from));
    }
}
