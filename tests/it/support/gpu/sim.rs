//! A child process that has simulated GPUs.

use std::ffi::{OsStr, OsString};
use std::fmt::Debug;
use std::time::Duration;

use super::install::{Source, bridge, has_real_hip};
use super::truth::{Truth, read_log};
use crate::support::child::{Child, Run, repo_path};

/// The words in front of a command line that give the program simulated GPUs.
pub fn simulator() -> Vec<OsString> {
    let shell: &[_] =
        if has_real_hip() { &["bash"] } else { &["env", "SIMGPU_FILES_ONLY=1", "bash"] };
    shell.iter().map(Into::into).chain([repo_path("tests/simgpu/run").into()]).collect()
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
        let child = Child::case(name).under(simulator());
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

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { child: self.child.timeout(timeout), ..self }
    }

    pub fn run(&self, body: impl FnOnce()) -> Option<Run> {
        self.fresh().run(body)
    }

    pub fn run_unchecked(&self, body: impl FnOnce()) -> Option<Run> {
        self.fresh().run_unchecked(body)
    }

    /// What the GPUs did in the last run. The child itself calls `truth`.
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
