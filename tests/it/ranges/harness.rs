//! Runs part of a test under a profiler, and reads back what that recorded.

use std::collections::HashMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use tracing_roctx::roctx::Call;
use tracing_roctx::{Recorder, RoctxLayer};
use tracing_subscriber::prelude::*;

use crate::support::gpu::simulator;
use crate::support::{Child, Run, c_library, required_path};

pub const SDK_NAME: &str = "librocprofiler-sdk-roctx.so.1";
pub const LEGACY_NAME: &str = "libroctx64.so.4";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    /// Our stand-in for rocprofv3 of ROCm 7.0, built to abort where that warns.
    StandIn,
    /// The same for ROCm 7.14, which stacks marks and accepts a second client.
    NewStandIn,
    /// The same, with the faults of ROCm 6.
    OldStandIn,
    /// `libroctx64`: AMD's if `TEST_LEGACY_ROCTX` names it, and otherwise a stand-in.
    Legacy,
    /// AMD's, from `TEST_ROCM_DIR`.
    Rocprofv3,
}

impl Tool {
    /// AMD's rocprofv3 if `TEST_ROCM_DIR` names one, and otherwise its stand-in.
    pub fn most_real() -> Self {
        if std::env::var_os("TEST_ROCM_DIR").is_some() { Self::Rocprofv3 } else { Self::StandIn }
    }
}

/// Makes a test of each function for every tool that can pause; with `and_legacy`, for all; with
/// `from_rocm_7`, for those that may abort over an open range.
macro_rules! under_each_tool {
    (and_legacy $($test:ident),* $(,)?) => {
        under_each_tool!($($test),*);
        under_each_tool!(@ libroctx64 { Tool::Legacy } $($test)*);
    };
    (from_rocm_7 $($test:ident),* $(,)?) => {
        under_each_tool!(@ rocprofv3 { Tool::most_real() } $($test)*);
        under_each_tool!(@ new_stand_in { Tool::NewStandIn } $($test)*);
    };
    ($($test:ident),* $(,)?) => {
        under_each_tool!(@ rocprofv3 { Tool::most_real() } $($test)*);
        under_each_tool!(@ old_stand_in { Tool::OldStandIn } $($test)*);
    };
    (@ $module:ident $tool:block $($test:ident)*) => {
        mod $module {
            use crate::ranges::harness::Tool;
            $(#[test] fn $test() { super::$test($tool) })*
        }
    };
}

pub fn stand_in(name: &str, flags: &[&str]) -> PathBuf {
    c_library("tests/standins/roctx/roctx.c", name, flags)
}

/// For `LD_PRELOAD`: roctx and the SDK. `version` is major × 10000 + minor × 100 + patch.
pub fn stand_ins(version: u32) -> String {
    let flag = format!("-DVERSION={version}");
    let sdk = c_library("tests/standins/roctx/sdk.c", "librocprofiler-sdk.so.1", &[&flag]);
    let name = if version < 10000 { "librocprofiler-sdk-roctx.so.0" } else { SDK_NAME };
    format!("{}:{}", sdk.display(), stand_in(name, &[]).display())
}

/// A function of a library that is loaded already.
///
/// # Safety
/// `F` must be its type.
pub unsafe fn loaded_function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller vouches for `F`.
    unsafe { *libloading::os::unix::Library::this().get(name).unwrap() }
}

pub struct Profile {
    tool: Tool,
    child: Child,
    options: Vec<&'static str>,
    output: tempfile::TempDir,
}

impl Profile {
    pub fn new(tool: Tool) -> Self {
        Self::case(tool, "only")
    }

    pub fn case(tool: Tool, name: impl Debug) -> Self {
        let output = tempfile::tempdir().unwrap();
        let child = Child::case(name).env("ROCTX_TEST_LOG", output.path().join("log"));
        let under_stand_in = |child: Child, version| {
            child.env("LD_PRELOAD", stand_ins(version)).env("ROCPROF_MARKER_API_TRACE", "1")
        };
        let child = match tool {
            Tool::StandIn => under_stand_in(child, 10000),
            Tool::NewStandIn => under_stand_in(child, 10302),
            Tool::OldStandIn => under_stand_in(child, 500),
            Tool::Legacy if std::env::var_os("TEST_LEGACY_ROCTX").is_none() => {
                let library = stand_in(LEGACY_NAME, &["-DLEGACY"]);
                child.env("LD_PRELOAD", library).env("ROCTRACER_DOMAIN", "roctx")
            }
            Tool::Legacy => {
                let real = required_path("TEST_LEGACY_ROCTX");
                let flags = [real.to_str().unwrap()];
                let listener =
                    c_library("tests/standins/roctx/listener.c", "liblistener.so", &flags);
                let preload = format!("{}:{}", real.display(), listener.display());
                child.env("LD_PRELOAD", preload).env("ROCTRACER_DOMAIN", "roctx")
            }
            Tool::Rocprofv3 => {
                child.env("LD_LIBRARY_PATH", required_path("TEST_ROCM_DIR").join("lib"))
            }
        };
        Self { tool, child, options: Vec::new(), output }
    }

    pub fn env(self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { child: self.child.env(name, value), ..self }
    }

    /// An option of rocprofv3. A stand-in gets the variable that it would set.
    pub fn option(mut self, words: &'static str) -> Self {
        self.options.extend(words.split(' '));
        let option = words.split(' ').next().unwrap();
        let variable = format!("ROCPROF{}", option[1..].replace('-', "_").to_uppercase());
        if self.tool == Tool::Rocprofv3 { self } else { self.env(&variable, "1") }
    }

    /// Runs `body` in a child process, which must succeed.
    pub fn run(self, body: impl FnOnce()) -> Option<Trace> {
        let trace = self.run_unchecked(body)?;
        let Run { status, stdout, stderr } = &trace.run;
        assert!(status.success(), "{status}\n{stdout}\n{stderr}");
        Some(trace)
    }

    pub fn run_unchecked(self, body: impl FnOnce()) -> Option<Trace> {
        let Self { tool, mut child, options, output } = self;
        if tool == Tool::Rocprofv3 {
            // A strict build cannot start without a GPU.
            child = child
                .under(simulator())
                .under([required_path("TEST_ROCM_DIR").join("bin/rocprofv3")])
                .under(options)
                .under(["--marker-trace", "--output-format", "csv", "json", "rocpd"])
                .under(["-o", "%pid%", "-d", output.path().to_str().unwrap(), "--"]);
        }
        let run = child.run_unchecked(body)?;
        let log = std::fs::read_to_string(output.path().join("log")).unwrap_or_default();
        let rows =
            if tool == Tool::Rocprofv3 { rows_of_csv(output.path()) } else { rows_of_log(&log) };
        Some(Trace { run, rows: join_mark_pairs(rows), log, output })
    }
}

/// A finished range, or a mark. Under a stand-in, time is the count of calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub start: u64,
    pub end: u64,
    pub thread: u64,
    pub label: String,
}

pub struct Trace {
    pub run: Run,
    /// By start.
    pub rows: Vec<Row>,
    /// Every call, except under rocprofv3.
    pub log: String,
    pub output: tempfile::TempDir,
}

impl Trace {
    pub fn labelled(&self, start: &str) -> Vec<&Row> {
        self.rows.iter().filter(|row| row.label.starts_with(start)).collect()
    }

    pub fn labels(&self, start: &str) -> Vec<&str> {
        self.labelled(start).into_iter().map(|row| &*row.label).collect()
    }

    /// Each thread's rows as `outer(inner *mark) next`, in the order that threads first appear.
    /// It fails on ranges that cross.
    pub fn outlines(&self) -> Vec<String> {
        let mut threads: Vec<u64> = Vec::new();
        for row in &self.rows {
            threads.extend((!threads.contains(&row.thread)).then_some(row.thread));
        }
        let of = |thread| self.rows.iter().filter(|row| row.thread == thread).collect::<Vec<_>>();
        threads.into_iter().map(|thread| outline(&of(thread))).collect()
    }
}

fn outline(mut rows: &[&Row]) -> String {
    let mut parts = Vec::new();
    while let [first, rest @ ..] = rows {
        let (inside, after) = rest.split_at(rest.partition_point(|row| row.start < first.end));
        assert!(inside.iter().all(|row| row.end <= first.end), "a range crosses {first:?}");
        parts.push(match inside {
            _ if first.start == first.end => format!("*{}", first.label),
            [] => first.label.clone(),
            _ => format!("{}({})", first.label, outline(inside)),
        });
        rows = after;
    }
    parts.join(" ")
}

fn rows_of_log(log: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    let (mut stacks, mut started) = (HashMap::<u64, Vec<Row>>::new(), HashMap::new());
    for (time, line) in (1..).zip(log.lines()) {
        let [thread, call, text] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let thread = thread.parse().unwrap();
        let row = |label: &str| Row { start: time, end: time, thread, label: label.into() };
        let ended = |begun: Row| Row { end: time, ..begun };
        match call {
            "mark" => rows.push(row(text)),
            "push" => stacks.entry(thread).or_default().push(row(text)),
            // A forked child pops what its parent pushed, and a late profiler misses pushes.
            "pop" => rows.extend(stacks.entry(thread).or_default().pop().map(ended)),
            "start" => {
                let (id, label) = text.split_once(' ').unwrap();
                started.insert(id, row(label));
            }
            "stop" => rows.push(ended(started.remove(text).expect("one stop for each start"))),
            _ => {}
        }
    }
    rows.sort();
    rows
}

/// Makes one row of the marks `start #7: label` and `end #7: label`. A start alone gives none.
fn join_mark_pairs(marks_and_ranges: Vec<Row>) -> Vec<Row> {
    let (mut rows, mut started) = (Vec::new(), HashMap::new());
    for row in marks_and_ranges {
        if let Some(name) = row.label.strip_prefix("start #") {
            assert!(started.insert(name.to_owned(), row.clone()).is_none(), "a second start");
        } else if let Some(name) = row.label.strip_prefix("end #") {
            let label = name.split_once(": ").unwrap().1.into();
            rows.push(Row { end: row.end, label, ..started.remove(name).expect("a start") });
        } else {
            rows.push(row);
        }
    }
    rows.sort();
    rows
}

pub fn files_ending(folder: &Path, end: &str) -> Vec<PathBuf> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.to_str().unwrap().ends_with(end)).collect()
}

pub fn rows_of_csv(folder: &Path) -> Vec<Row> {
    let mut rows = Vec::new();
    for file in files_ending(folder, "marker_api_trace.csv") {
        for record in csv::Reader::from_path(file).unwrap().records().map(Result::unwrap) {
            let [thread, start, end] = [3, 5, 6].map(|column| record[column].parse().unwrap());
            if !record[1].starts_with("roctx") {
                rows.push(Row { start, end, thread, label: record[1].into() });
            }
        }
    }
    rows.sort();
    // A forked child repeats its parent's rows.
    rows.dedup();
    rows
}

/// Installs a layer that names no threads as the global subscriber.
pub fn install(options: impl FnOnce(RoctxLayer) -> RoctxLayer) {
    tracing_subscriber::registry().with(options(RoctxLayer::new().with_thread_names(false))).init();
}

/// A layer that names no threads, on a new recorder.
pub fn recorded() -> (RoctxLayer, Recorder) {
    let recorder = Recorder::new();
    (RoctxLayer::new().with_recorder(recorder.clone()).with_thread_names(false), recorder)
}

/// The calls that `body` causes, as `+pushed *mark -`.
pub fn calls_of(options: impl FnOnce(RoctxLayer) -> RoctxLayer, body: impl FnOnce()) -> String {
    let (layer, recorder) = recorded();
    // With one subscriber alive, tracing asks only the thread that meets a callsite first.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    tracing::subscriber::with_default(tracing_subscriber::registry().with(options(layer)), body);
    spelled(&recorder.calls())
}

pub fn spelled(calls: &[Call]) -> String {
    let words = calls.iter().map(|call| match call {
        Call::Push(label) => format!("+{label}"),
        Call::Pop => "-".into(),
        Call::Mark(label) => format!("*{label}"),
        other => format!("{other:?}"),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// Returns the greatest depth, having checked that no pop lacks a push and none is missing.
#[track_caller]
pub fn assert_balanced(calls: &[Call]) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    for call in calls {
        match call {
            Call::Push(_) => depth += 1,
            Call::Pop => depth = depth.checked_sub(1).expect("a pop with no push on this thread"),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    assert_eq!(depth, 0, "ranges left open");
    deepest
}

/// Runs `body` inside `main`, as a program's set-up does. Tests run on threads of their own while
/// the main thread sleeps, so a signal takes `body` there.
pub fn on_main_thread(body: fn()) {
    static BODY: Mutex<Option<fn()>> = Mutex::new(None);
    extern "C" fn run_body(_: libc::c_int) {
        BODY.lock().unwrap().take().unwrap()();
    }
    let main = std::process::id();
    // SAFETY: the call takes no arguments.
    if unsafe { libc::gettid() } as u32 == main {
        return body();
    }
    wait_until_asleep(main);
    *BODY.lock().unwrap() = Some(body);
    // SAFETY: the main thread is waiting for this one, and holds no lock that `body` needs.
    unsafe {
        libc::signal(libc::SIGUSR2, run_body as *const () as usize);
        libc::syscall(libc::SYS_tgkill, main, main, libc::SIGUSR2);
    }
    while BODY.lock().unwrap().is_some() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn wait_until_asleep(thread_id: u32) {
    let path = format!("/proc/self/task/{thread_id}/stat");
    while !std::fs::read_to_string(&path).unwrap().contains(") S ") {
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub fn on_thread<R: Send>(name: &str, body: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name(name.into())
            .spawn_scoped(scope, body)
            .unwrap()
            .join()
            .unwrap()
    })
}
