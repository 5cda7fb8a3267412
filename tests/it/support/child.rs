//! Runs part of a test in a process of its own, and builds the C stand-ins.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const CASE: &str = "TEST_CHILD_CASE";

/// The calling test, run again in a child process.
///
/// The child goes through the test from its start, skips the bodies of other cases, runs the body
/// of its own, and ends with it. `run` gives `None` there, so a test reads:
/// `let Some(run) = Child::new().env(..).run(|| { .. }) else { return };`
/// (`continue` in a loop over cases).
pub struct Child {
    case: String,
    wrapper: Vec<std::ffi::OsString>,
    env: Vec<(String, std::ffi::OsString)>,
    timeout: Duration,
}

pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub fn in_child() -> bool {
    std::env::var_os(CASE).is_some()
}

impl Child {
    pub fn new() -> Self {
        Self::case("only")
    }

    /// For a test with several children: `name` tells them apart.
    pub fn case(name: impl std::fmt::Debug) -> Self {
        Self {
            case: format!("{name:?}"),
            wrapper: Vec::new(),
            env: Vec::new(),
            timeout: Duration::from_secs(300),
        }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Adds words in front of the child's command line.
    pub fn under(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.wrapper.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// After this long the child counts as hung.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs `body` in the child, which must succeed.
    pub fn run(&self, body: impl FnOnce()) -> Option<Run> {
        let run = self.run_unchecked(body)?;
        let Run { status, stdout, stderr } = &run;
        assert!(status.success(), "case {}: {status}\n{stdout}\n{stderr}", self.case);
        Some(run)
    }

    pub fn run_unchecked(&self, body: impl FnOnce()) -> Option<Run> {
        if let Ok(case) = std::env::var(CASE) {
            if case == self.case {
                println!("\n{CASE} reached");
                body();
            }
            return None;
        }
        let run = self.spawn();
        let reached = run.stdout.contains(&format!("{CASE} reached"));
        assert!(reached, "case {} never ran:\n{}\n{}", self.case, run.stdout, run.stderr);
        Some(run)
    }

    fn spawn(&self) -> Run {
        let test = std::thread::current().name().expect("a test's own thread").to_owned();
        let mut words = self.wrapper.clone();
        // Such as `valgrind -q --error-exitcode=9`.
        let checker = std::env::var("TEST_CHILD_PREFIX").unwrap_or_default();
        words.extend(checker.split_whitespace().map(Into::into));
        words.push(std::env::current_exe().unwrap().into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        command.args([&test, "--exact", "--include-ignored", "--nocapture", "--test-threads=1"]);
        for (name, _) in std::env::vars_os() {
            let ours = [
                "TRACING_ROCTX",
                "ROC",
                "HIP_",
                "RUST_LOG",
                "CUDA_VISIBLE_DEVICES",
                "GPU_DEVICE_ORDINAL",
                "GLOG_",
                "HSA_TOOLS",
            ];
            if ours.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned()).env(CASE, &self.case);

        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::null());
        command.stdout(outputs[0].try_clone().unwrap());
        command.stderr(outputs[1].try_clone().unwrap());
        let mut child = command.spawn().unwrap_or_else(|e| panic!("{:?}: {e}", words[0]));
        let deadline = Instant::now() + self.timeout;
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let hung = child.try_wait().unwrap().is_none();
        let _ = child.kill();
        let status = child.wait().unwrap();
        let [stdout, stderr] = outputs.map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        assert!(!hung, "case {} hung:\n{stdout}\n{stderr}", self.case);
        Run { status, stdout, stderr }
    }
}

impl Run {
    /// The crate's own lines on stderr.
    pub fn warnings(&self) -> Vec<&str> {
        // rocprofv3's log can leave the end of a colour at the start of the next line.
        let lines = self.stderr.lines().map(|line| line.trim_start_matches("\x1b[m"));
        lines.filter_map(|line| line.strip_prefix("tracing-roctx: ")).collect()
    }

    #[track_caller]
    pub fn assert_one_warning(&self, parts: &[&str]) {
        let warnings = self.warnings();
        assert_eq!(warnings.len(), 1, "{}", self.stderr);
        for part in parts {
            assert!(warnings[0].contains(part), "no {part:?} in {:?}", warnings[0]);
        }
    }
}

pub fn repo_path(relative: &str) -> PathBuf {
    // The packages in `integrations` and `examples/apps` use this file too.
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.find(|it| it.join("tests/simgpu").is_dir()).unwrap().join(relative)
}

/// A path from a variable that an ignored test needs. Missing, it fails the test.
pub fn required_path(variable: &str) -> PathBuf {
    let value = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
    let path = PathBuf::from(value);
    assert!(path.exists(), "{variable}: there is no {}", path.display());
    path
}

/// Builds `source` (relative to the repository) as the shared library `name`, alone in its folder.
pub fn c_library(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let source = repo_path(source);
    let mut hasher = DefaultHasher::new();
    (&source, name, flags).hash(&mut hasher);
    let mut siblings: Vec<_> = source.parent().unwrap().read_dir().unwrap().flatten().collect();
    siblings.sort_by_key(|entry| entry.file_name());
    for entry in siblings {
        std::fs::read(entry.path()).ok().hash(&mut hasher);
    }
    let root = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = root.join(format!("c-{:016x}", hasher.finish()));
    if !folder.exists() {
        let staging = tempfile::tempdir_in(root).unwrap();
        let output = Command::new("cc")
            .args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread"])
            .arg(format!("-Wl,-soname,{name}"))
            .arg("-o")
            .arg(staging.path().join(name))
            .arg(&source)
            .args(flags)
            .arg("-ldl")
            .output()
            .expect("a C compiler named cc");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        // If this fails, another test was first.
        let _ = std::fs::rename(staging.path(), &folder);
    }
    folder.join(name)
}
