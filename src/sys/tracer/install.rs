//! Finds the HIP runtime that the program uses, or will use.

use std::path::{Path, PathBuf};

use crate::base::{Error, env};
use crate::sys::{Library, Visibility, find};

const STEM: &str = "libamdhip64.so";

/// A loaded HIP.
pub(crate) struct Hip {
    pub(super) library: Library,
    /// Goes by the file's name, as asking HIP would start it.
    pub(super) major_version: Option<u32>,
}

/// The file of the HIP that is in the process.
pub(crate) fn loaded() -> Option<PathBuf> {
    find::loaded(STEM)
}

/// Each different HIP that a program could get by the usual means.
pub(crate) fn candidates() -> Vec<PathBuf> {
    let roots = ["ROCM_PATH", "ROCM_HOME", "HIP_PATH"].into_iter().filter_map(env::path);
    let named =
        roots.filter_map(|root| ["lib", "lib64"].iter().find_map(|l| hip_in(&root.join(l))));
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let by_loader = match std::env::split_paths(&searched).find_map(|folder| hip_in(&folder)) {
        Some(file) => vec![file],
        None => in_loader_cache(&std::fs::read("/etc/ld.so.cache").unwrap_or_default()),
    };
    let mut files: Vec<PathBuf> = Vec::new();
    for file in named.chain(by_loader) {
        if let Ok(real) = file.canonicalize()
            && !files.iter().any(|known| known.canonicalize().is_ok_and(|known| known == real))
        {
            files.push(file);
        }
    }
    if files.is_empty() {
        files.extend(hip_in(Path::new("/opt/rocm/lib")));
    }
    files
}

fn hip_in(folder: &Path) -> Option<PathBuf> {
    let names = ["", ".8", ".7", ".6", ".5"].map(|version| format!("{STEM}{version}"));
    names.iter().map(|name| folder.join(name)).find(|file| file.is_absolute() && file.is_file())
}

/// The cache holds each library's path as a terminated string.
fn in_loader_cache(cache: &[u8]) -> Vec<PathBuf> {
    let strings = cache.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok());
    let is_hip = |path: &&str| {
        path.starts_with('/') && path.rsplit('/').next().is_some_and(|name| name.starts_with(STEM))
    };
    strings.filter(is_hip).map(PathBuf::from).collect()
}

impl Hip {
    /// Loads HIP, or keeps the loaded one from being unloaded. It does not start it.
    pub(crate) fn open(file: &Path) -> Result<Self, Error> {
        find::exactly(file, Visibility::Local, |library| {
            let [major_version, _] = find::version_of(library.path());
            Ok(Self { major_version, library })
        })
    }

    /// Where this HIP's own tracers are. Those of another version can crash it.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let file = self.library.path();
        let files = [Some(file.to_owned()), file.canonicalize().ok()].into_iter().flatten();
        let mut folders: Vec<PathBuf> = files.filter_map(|f| Some(f.parent()?.into())).collect();
        folders.retain(|folder| folder.is_absolute());
        folders.dedup();
        folders
    }

    pub(crate) fn is_version_6(&self) -> bool {
        self.major_version == Some(6)
    }

    /// Whether the HSA runtime below HIP links rocprofiler-register, which tells the SDK of it.
    pub(crate) fn has_register(&self) -> bool {
        let has_it = |hsa: Library| {
            // SAFETY: the address is not used. A library's handle also finds what it links.
            Ok(unsafe { hsa.symbol::<fn()>(c"rocprofiler_register_library_api_table") }.is_some())
        };
        find::loaded("libhsa-runtime64.so")
            .is_some_and(|hsa| find::exactly(&hsa, Visibility::Local, has_it).unwrap_or(false))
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
        assert_eq!(in_loader_cache(cache), expected.map(PathBuf::from));
    }
}
