//! Starts a subject's process, and gives it a kernel to launch.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tracing::info_span;
use tracing_roctx::activity::{Builder, Guard};
use tracing_subscriber::prelude::*;

use crate::hip::{Hip, Kernel, Stream};

pub const FLAG: &str = "--subject";
pub const STEP_LAUNCHES: u64 = 100;
const CODE_VARIABLE: &str = "BENCH_CODE";

pub struct Setup {
    measurement: &'static str,
    pub tracer: &'static str,
    pub folder: TempDir,
}

impl Setup {
    /// The kernel is compiled here, as that would be a large part of a short run.
    pub fn new(measurement: &'static str, tracer: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        let code = Hip::open().compile(r#"extern "C" __global__ void work() {}"#);
        std::fs::write(folder.path().join("code"), code).unwrap();
        Self { measurement, tracer, folder }
    }

    /// `wrapper` is a program that runs the subject, with its arguments.
    pub fn command(&self, wrapper: &[&str], subject: &str) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper).arg(std::env::current_exe().unwrap());
        command.args([FLAG, self.measurement, subject]).current_dir(&self.folder);
        command.env("TRACING_ROCTX_BACKEND", self.tracer);
        command.env(CODE_VARIABLE, self.folder.path().join("code"));
        command
    }
}

pub fn rocm() -> PathBuf {
    std::env::var_os("ROCM_PATH").expect("ROCM_PATH").into()
}

pub fn tracer() -> String {
    std::env::var("TRACING_ROCTX_BACKEND").unwrap()
}

pub fn install(builder: Builder) -> Guard {
    let (layer, guard) = builder.build();
    tracing_subscriber::registry().with(layer).init();
    let status = tracing_roctx::status();
    assert_eq!(status.gpu_source(), Some(&*tracer()), "{status}");
    guard
}

pub struct Gpu {
    pub hip: &'static Hip,
    pub kernel: Kernel,
    pub stream: Stream,
}

impl Gpu {
    pub fn open() -> Self {
        let code = std::fs::read(Path::new(&std::env::var_os(CODE_VARIABLE).unwrap())).unwrap();
        let hip = Hip::open();
        Self { hip, kernel: hip.kernel(hip.load(code), "work"), stream: hip.stream() }
    }

    fn launch(&self, count: u64) {
        (0..count).for_each(|_| self.hip.launch(self.kernel, 1, self.stream));
    }

    /// Ten spans of ten launches, and a wait for them.
    pub fn step(&self, number: u64) {
        let _step = info_span!("step", tenant = number % 3).entered();
        (0..10).for_each(|_| info_span!("layer").in_scope(|| self.launch(STEP_LAUNCHES / 10)));
        self.hip.wait_for(self.stream);
    }
}
