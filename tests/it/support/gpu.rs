//! Runs part of a test on simulated GPUs, and compares events with the simulator's own log.

#[path = "../../../examples/hip/mod.rs"]
pub mod hip;

use std::ffi::OsStr;
use std::fmt::Debug;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};

pub use super::events::{Event, Events};
use hip::{Hip, Kernel, Module, Stream};

use crate::support::{Child, Run, c_library, repo_path, required_path};

/// Which tracer reports HIP's work. The stand-ins need `TEST_HIP_DIR`, the real ones `TEST_ROCM_DIR`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Roctracer,
    Sdk,
    RealRoctracer,
    RealSdk,
}

impl Source {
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
            required_path("TEST_ROCM_DIR")
        } else {
            install_with(&[stand_in_roctracer(), stand_in_sdk(10000)])
        }
    }

    /// Whether the install's runtimes link rocprofiler-register, as AMD's packages do. Only then
    /// is the SDK chosen by itself, and only then does it see HIP's calls.
    pub fn is_registered(self) -> bool {
        const REGISTER: &[u8] = b"librocprofiler-register.so";
        // A library's needs come early in its file.
        let mut start = Vec::new();
        let hsa = File::open(self.install().join("lib/libhsa-runtime64.so.1")).unwrap();
        hsa.take(1 << 18).read_to_end(&mut start).unwrap();
        start.windows(REGISTER.len()).any(|window| window == REGISTER)
    }
}

pub fn stand_in_roctracer() -> PathBuf {
    c_library("tests/standins/tracers/roctracer.c", "libroctracer64.so.4", &[])
}

/// `version` is major × 10000 + minor × 100.
pub fn stand_in_sdk(version: u32) -> PathBuf {
    let hip = required_path("TEST_HIP_DIR");
    let flags: [&str; 4] = [
        &*format!("-DVERSION={version}"),
        &*repo_path("tests/standins/tracers/sdk_hsa.c").display().to_string(),
        &*format!("-I{}/include", hip.display()),
        &*format!("{}/lib/libhsa-runtime64.so.1", hip.display()),
    ];
    let name = format!("librocprofiler-sdk.so.{}", (version / 10000).min(1));
    c_library("tests/standins/tracers/sdk.c", &name, &flags)
}

/// For `HSA_TOOLS_LIB`: connects a runtime that lacks rocprofiler-register to the SDK.
pub fn bridge() -> PathBuf {
    c_library("tests/standins/tracers/bridge.c", "libbridge.so", &[])
}

/// An install made of links: the real HIP, and `libraries` beside it.
pub fn install_with(libraries: &[PathBuf]) -> PathBuf {
    let hip = required_path("TEST_HIP_DIR").join("lib");
    let root = scratch("rocm", (&hip, libraries));
    if !root.exists() {
        let staging = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        let lib = staging.path().join("lib");
        std::fs::create_dir(&lib).unwrap();
        let of_hip = hip.read_dir().unwrap().map(|entry| entry.unwrap().path());
        for file in libraries.iter().cloned().chain(of_hip) {
            let link = lib.join(file.file_name().unwrap());
            if !link.exists() {
                std::os::unix::fs::symlink(&file, link).unwrap();
            }
        }
        // If this fails, another test was first.
        let _ = std::fs::rename(staging.path(), &root);
    }
    root
}

/// Other tests never see a part of it.
pub fn write_whole(path: &Path, bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new_in(path.parent().unwrap()).unwrap();
    std::fs::write(&file, bytes).unwrap();
    file.persist(path).unwrap();
}

pub fn scratch(prefix: &str, key: impl Hash) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{prefix}-{:016x}", hasher.finish()))
}

/// A [`Child`] on the simulator.
pub struct Sim {
    child: Child,
    log: tempfile::TempPath,
}

impl Sim {
    pub fn new(source: Source) -> Self {
        Self::case(source, "only")
    }

    /// For a test with several children: `name` tells them apart.
    pub fn case(source: Source, name: impl Debug) -> Self {
        let sim = Self::bare((source, name)).env("ROCM_PATH", source.install());
        let sim = sim.env("TRACING_ROCTX_BACKEND", source.name());
        let needs_bridge = source.is_sdk() && !source.is_registered();
        if needs_bridge { sim.env("HSA_TOOLS_LIB", bridge()) } else { sim }
    }

    /// With no install named and no tracer chosen.
    pub fn bare(name: impl Debug) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let child = Child::case(name).under(["bash".into(), repo_path("tests/simgpu/run")]);
        Self { child: child.env("SIMGPU_LOG", &log), log }
    }

    pub fn gpus(self, count: u32) -> Self {
        self.env("SIMGPU_COUNT", count.to_string())
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        Self { child: self.child.env(name, value), ..self }
    }

    pub fn under(self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { child: self.child.under(words), ..self }
    }

    pub fn run(&self, body: impl FnOnce()) -> Option<Run> {
        self.fresh().run(body)
    }

    pub fn run_unchecked(&self, body: impl FnOnce()) -> Option<Run> {
        self.fresh().run_unchecked(body)
    }

    /// What the GPUs did in the last run. The child itself calls [`truth`].
    pub fn truth(&self) -> Vec<Truth> {
        read_log(&self.log)
    }

    fn fresh(&self) -> &Child {
        std::fs::write(&self.log, "").unwrap();
        &self.child
    }
}

/// How often to repeat a case that a race could spoil: `TEST_REPEATS`, or else `usual`.
pub fn repeats(usual: usize) -> usize {
    std::env::var("TEST_REPEATS").map_or(usual, |count| count.parse().expect("TEST_REPEATS"))
}

/// One line of the simulator's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Truth {
    /// HIP does fills and some copies with kernels.
    pub is_kernel: bool,
    /// Counted over all GPUs, visible or not.
    pub gpu: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Work-items or bytes.
    pub size: u64,
}

/// What the GPUs have done so far, without the kernels that HIP runs as it starts.
pub fn truth() -> Vec<Truth> {
    read_log(Path::new(&std::env::var_os("SIMGPU_LOG").expect("a child on the simulator")))
}

pub fn read_log(path: &Path) -> Vec<Truth> {
    const START_UP_ITEMS: u64 = 26_624;
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [gpu, start_ns, end_ns, size] = [1, 3, 4, 5].map(|at| words[at].parse().unwrap());
        let is_kernel = words[0] == "kernel";
        Truth { is_kernel, gpu, start_ns, duration_ns: end_ns - start_ns, size }
    });
    lines.filter(|line| !(line.is_kernel && line.size == START_UP_ITEMS)).collect()
}

/// Asserts that `ops` are all that the GPUs did, each with its exact duration.
#[track_caller]
pub fn assert_equal_to_truth(ops: &[Event]) {
    let mut seen: Vec<u64> = ops.iter().map(|op| op.number("duration_ns")).collect();
    let mut real: Vec<u64> = truth().iter().map(|line| line.duration_ns).collect();
    seen.sort_unstable();
    real.sort_unstable();
    assert_eq!(seen.len(), real.len(), "operations reported and done");
    assert_eq!(seen.iter().zip(&real).find(|(seen, real)| seen != real), None);
}

/// The stand-ins spoil the records of the kernels in the last two lines.
const KERNELS: &str = r#"
#define KERNEL(name) extern "C" __global__ void name() {}
namespace demo { template <int N> __global__ void tile() {} template __global__ void tile<4>(); }
KERNEL(work) KERNEL(other)
KERNEL(no_id) KERNEL(unknown_id) KERNEL(nameless) KERNEL(withheld) KERNEL(dropped)
KERNEL(no_end) KERNEL(no_times) KERNEL(backwards) KERNEL(instant)
"#;

/// HIP with the tests' kernels loaded on one device.
#[derive(Clone, Copy)]
pub struct Gpu {
    hip: &'static Hip,
    module: Module,
    work: Kernel,
}

impl Gpu {
    pub fn open() -> Self {
        Self::on_device(0)
    }

    /// Also makes that device this thread's current one.
    pub fn on_device(ordinal: i32) -> Self {
        let hip = Hip::open();
        hip.set_device(ordinal);
        // Compiling takes a second, so the children share the result.
        let cache = scratch("kernels", KERNELS);
        let code = std::fs::read(&cache).unwrap_or_else(|_| {
            let code = hip.compile(KERNELS);
            write_whole(&cache, &code);
            code
        });
        let module = hip.load(code);
        Self { hip, module, work: hip.kernel(module, "work") }
    }

    pub fn named(&self, symbol: &str) -> Kernel {
        self.hip.kernel(self.module, symbol)
    }

    /// Launches `work` on the default stream, to take exactly `micros` µs.
    pub fn work(&self, micros: u32) {
        self.work_on(Stream::DEFAULT, micros);
    }

    pub fn work_on(&self, stream: Stream, micros: u32) {
        self.hip.launch(self.work, micros, stream);
    }

    /// Keeps later work on `stream` from starting until the result is dropped.
    pub fn hold(&self, stream: Stream) -> impl Sized + use<> {
        let (release, released) = std::sync::mpsc::channel::<()>();
        self.hip.host_step(stream, move || _ = released.recv());
        release
    }
}

impl std::ops::Deref for Gpu {
    type Target = Hip;

    fn deref(&self) -> &Hip {
        self.hip
    }
}
