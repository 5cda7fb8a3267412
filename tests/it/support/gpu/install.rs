//! Puts together the ROCm install that a test runs on, from AMD's libraries and the stand-ins.

use std::path::{Path, PathBuf};

use crate::support::cache::scratch;
use crate::support::child::{c_library, repo_path, required_path};

/// Which tracer reports HIP's work. The first two are stand-ins; the others need `TEST_ROCM_DIR`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Roctracer,
    Sdk,
    RealRoctracer,
    RealSdk,
}

impl Source {
    /// AMD's own tracer of this kind if `TEST_ROCM_DIR` is set, or else the stand-in.
    pub fn most_real(self) -> Self {
        match (std::env::var_os("TEST_ROCM_DIR"), self.is_sdk()) {
            (None, _) => self.stand_in(),
            (Some(_), true) => Self::RealSdk,
            (Some(_), false) => Self::RealRoctracer,
        }
    }

    /// As [`Self::most_real`], but fails rather than run on the stand-in HIP.
    pub fn on_real_hip(self) -> Self {
        required_path("TEST_HIP_DIR");
        self.most_real()
    }

    pub fn stand_in(self) -> Self {
        if self.is_sdk() { Self::Sdk } else { Self::Roctracer }
    }

    pub fn is_sdk(self) -> bool {
        matches!(self, Self::Sdk | Self::RealSdk)
    }

    pub fn is_real(self) -> bool {
        matches!(self, Self::RealRoctracer | Self::RealSdk)
    }

    /// As in `TRACING_ROCTX_BACKEND` and the status.
    pub fn name(self) -> &'static str {
        if self.is_sdk() { "sdk" } else { "roctracer" }
    }

    /// An install that has both tracers.
    pub fn install(self) -> PathBuf {
        if self.is_real() {
            return required_path("TEST_ROCM_DIR");
        }
        let mut libraries = vec![stand_in_roctracer(), stand_in_sdk(10000)];
        libraries.extend((!has_real_hip()).then(registered_stand_in_hsa));
        install_with(&libraries)
    }

    /// Whether the install's runtimes link rocprofiler-register, as AMD's packages do. Only then
    /// is the SDK chosen by itself, and only then does it see HIP's calls.
    pub fn is_registered(self) -> bool {
        let hsa = std::fs::read(self.install().join("lib/libhsa-runtime64.so.1")).unwrap();
        String::from_utf8_lossy(&hsa).contains("rocprofiler_register_library_api_table")
    }
}

/// Whether tests run on AMD's HIP, and not on the stand-in.
pub fn has_real_hip() -> bool {
    ["TEST_HIP_DIR", "TEST_ROCM_DIR"].iter().any(|name| std::env::var_os(name).is_some())
}

pub fn stand_in_roctracer() -> PathBuf {
    c_library("tests/standins/tracers/roctracer.c", "libroctracer64.so.4", &[])
}

/// `version` is major × 10000 + minor × 100.
pub fn stand_in_sdk(version: u32) -> PathBuf {
    let mut flags = vec![format!("-DVERSION={version}")];
    if has_real_hip() {
        let hip = required_path("TEST_HIP_DIR");
        flags.push(text(&repo_path("tests/standins/tracers/sdk_hsa.c")));
        flags.push(format!("-I{}/include", hip.display()));
        flags.push(format!("{}/lib/libhsa-runtime64.so.1", hip.display()));
    } else {
        flags.push(text(&repo_path("tests/standins/tracers/sdk_hip.c")));
    }
    let name = format!("librocprofiler-sdk.so.{}", (version / 10000).min(1));
    c_library("tests/standins/tracers/sdk.c", &name, &Vec::from_iter(flags.iter().map(|it| &**it)))
}

/// For `HSA_TOOLS_LIB`: connects a runtime that lacks rocprofiler-register to the SDK.
pub fn bridge() -> PathBuf {
    c_library("tests/standins/tracers/bridge.c", "libbridge.so", &[])
}

/// For [`install_with`] on the stand-in HIP: makes it link rocprofiler-register.
pub fn registered_stand_in_hsa() -> PathBuf {
    c_library("tests/standins/hip/hsa.c", "libhsa-runtime64.so.1", &["-DREGISTERED"])
}

/// The files of HIP, hiprtc and the HSA runtime, none of which links rocprofiler-register.
fn hip_libraries() -> Vec<PathBuf> {
    if has_real_hip() {
        let folder = required_path("TEST_HIP_DIR").join("lib");
        return folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    }
    let hsa = c_library("tests/standins/hip/hsa.c", "libhsa-runtime64.so.1", &[]);
    let sources =
        ["allocations", "capture", "gpu", "graphs", "kernels", "memory", "replay", "streams"];
    let mut flags =
        Vec::from(sources.map(|it| text(&repo_path(&format!("tests/standins/hip/{it}.c")))));
    flags.extend([text(&hsa), format!("-Wl,-rpath,$ORIGIN:{}", hsa.parent().unwrap().display())]);
    let flags = Vec::from_iter(flags.iter().map(|it| &**it));
    let hip = c_library("tests/standins/hip/calls.c", "libamdhip64.so.6", &flags);
    vec![hip, hsa, c_library("tests/standins/hip/hiprtc.c", "libhiprtc.so.6", &[])]
}

/// An install made of links: `libraries`, and beside them those of HIP's that they do not replace.
pub fn install_with(libraries: &[PathBuf]) -> PathBuf {
    let files = [libraries, &hip_libraries()].concat();
    let root = scratch("rocm", &files);
    if !root.exists() {
        let staging = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        let lib = staging.path().join("lib");
        std::fs::create_dir(&lib).unwrap();
        let link = |target: &Path, name: &Path| {
            if !lib.join(name).exists() {
                std::os::unix::fs::symlink(target, lib.join(name)).unwrap();
            }
        };
        files.iter().for_each(|file| link(file, file.file_name().unwrap().as_ref()));
        // Programs open these by the name without a version, which the stand-ins lack.
        for name in ["libamdhip64.so.6", "libhiprtc.so.6", "libhsa-runtime64.so.1"].map(Path::new) {
            link(name, &name.with_extension(""));
        }
        // If this fails, another test was first.
        let _ = std::fs::rename(staging.path(), &root);
    }
    root
}

fn text(path: &Path) -> String {
    path.to_str().unwrap().into()
}
