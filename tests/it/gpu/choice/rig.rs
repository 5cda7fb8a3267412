//! The installs and checks that these tests share.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tracing::info_span;
use tracing_roctx::status;

use crate::gpu::Traced;
use crate::support::gpu::{self, Sim, Source};
use crate::support::{c_library, required_path};

/// Makes a test of each `fn(Source)` that gets the most real SDK.
macro_rules! on_the_sdk {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use super::$case as case;
            on!(sdk, Sdk.most_real());
        }
    )+};
}
pub(super) use on_the_sdk;

/// Checks which tracer is in use, and that a kernel arrives through it.
pub fn assert_works_with(name: &str, traced: &Traced) {
    assert_eq!(status().gpu_source(), Some(name), "{}", status());
    info_span!("a").in_scope(|| traced.gpu.work(3));
    traced.finish();
    traced.assert_all(&[("a", &[3])]);
}

#[track_caller]
pub fn assert_status_has(text: &str) {
    assert!(status().to_string().contains(text), "no {text:?} in {}", status());
}

/// As with AMD's packages: both tracers, a runtime that links the register, and no backend named.
pub fn as_packaged(source: Source, name: impl Debug) -> Sim {
    if source.is_registered() {
        Sim::bare(name).env("ROCM_PATH", source.install())
    } else {
        with_register(name, &tracers(source))
    }
}

/// With no backend named, and a runtime that seems to link rocprofiler-register.
pub fn with_register(name: impl Debug, tracers: &[PathBuf]) -> Sim {
    if !gpu::has_real_hip() {
        let install = gpu::install_with(&[tracers, &[gpu::registered_stand_in_hsa()]].concat());
        return Sim::bare(name).env("ROCM_PATH", install);
    }
    // HSA links libdrm. This one adds the symbol, and links the real one under another name.
    let renamed = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libDRM.so.2");
    if !renamed.exists() {
        let mut real =
            std::fs::read(required_path("TEST_HIP_DIR").join("lib/libdrm.so.2")).unwrap();
        let at = real.windows(12).position(|name| name == b"libdrm.so.2\0").unwrap();
        real[at..][..6].copy_from_slice(b"libDRM");
        gpu::write_whole(&renamed, &real);
    }
    let register = library("libdrm.so.2", REGISTER, &[renamed.to_str().unwrap()]);
    let install = gpu::install_with(&[tracers, &[register, renamed]].concat());
    Sim::bare(name).env("ROCM_PATH", install).env("HSA_TOOLS_LIB", gpu::bridge())
}

/// The symbol by which a runtime is known to link rocprofiler-register.
pub const REGISTER: &str = "rocprofiler_register_library_api_table";

/// A library that has `symbol` and nothing else, and links what `flags` name.
pub fn library(name: &str, symbol: &str, flags: &[&str]) -> PathBuf {
    let symbol = format!("-DSYMBOL=\"{symbol}\"");
    let flags = [&[&*symbol, "-Wl,--no-as-needed"], flags].concat();
    c_library("tests/standins/installs/symbol.c", name, &flags)
}

/// The SDK, and then roctracer.
pub fn tracers(source: Source) -> [PathBuf; 2] {
    ["librocprofiler-sdk.so.1", "libroctracer64.so.4"]
        .map(|it| source.install().join("lib").join(it))
}

/// Loads a library for good, as a program would.
pub fn open(file: impl AsRef<Path>) -> &'static Library {
    // SAFETY: the tests open only AMD's libraries and their own.
    Box::leak(Box::new(
        unsafe { Library::open(Some(file.as_ref()), RTLD_NOW | RTLD_GLOBAL) }.unwrap(),
    ))
}

/// A library of the install that the child runs on.
pub fn installed(name: &str) -> PathBuf {
    required_path("ROCM_PATH").join("lib").join(name)
}

pub fn set_variable(name: &str, value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: HIP has not started, and the crate's threads read variables only through `std`.
    unsafe { std::env::set_var(name, value) };
}

/// The example that is a shared library with a copy of the crate.
pub fn plugin() -> PathBuf {
    let tests = std::env::current_exe().unwrap();
    let file = tests.ancestors().nth(2).unwrap().join("examples/libplugin.so");
    assert!(file.exists(), "run `cargo build --example plugin` first");
    file
}
