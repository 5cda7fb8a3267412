//! `run --rocprof`, on AMD's rocprofv3 and on scripts that take the options of its versions.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tracing_roctx::activity::Report;
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

use super::program::{PROGRAM, assert_says, ends_with, program, refuses};
use super::run::train;
use super::traces::{RANGES, write_trace};
use crate::support::gpu::{Gpu, Sim, Source, bridge};
use crate::support::{Run, required_path};

/// An install whose rocprofv3 prints its arguments, and gives the files of `$FILES` as its own.
fn install(has_version: bool) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let script = format!(
        r#"#!/bin/sh
        [ "$1" != --version ] || exit {}
        echo "$@"
        while [ "$1" != -- ]; do folder=$1; shift; done
        [ -z "$FILES" ] || cp "$FILES"/*.csv "$folder"
        shift; exec "$@""#,
        if has_version { 0 } else { 2 }
    );
    // Another process writes it: a child that a test forks meanwhile could keep it open, and so busy.
    let (file, write) =
        (root.path().join("bin/rocprofv3"), r#"mkdir bin; echo "$0" >bin/rocprofv3"#);
    ends_with(0, std::process::Command::new("sh").args(["-c", write, &script]).current_dir(&root));
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)).unwrap();
    root
}

#[test]
fn each_version_gets_its_flags_and_each_run_a_new_folder() {
    let out = tempfile::tempdir().unwrap();
    write_trace(&out.path().join("files"), 10, 400_000);
    for (has_version, format, folder) in [(false, "csv", "run-1"), (true, "json", "run-2")] {
        let root = install(has_version);
        let words = ["run", "--rocprof", "--rocprof-arg", "--stats", "-o", "gpu.json", "--"];
        let mut run = program(words);
        run.args(["sh", "-c", "exit 5"]).current_dir(&out).env("ROCM_PATH", root.path());
        let run = ends_with(5, run.env("FILES", "files"));
        let flags = format!(
            "--marker-trace --kernel-trace --memory-copy-trace --hip-runtime-trace \
             --output-format {format} --stats -d {}/rocprof/{folder} -- sh -c exit 5\n",
            out.path().canonicalize().unwrap().display()
        );
        assert_says(&run.stdout, &[&flags, "GPU time: "]);
        assert_says(&run.stderr, &[&format!("files are in rocprof/{folder}")]);
        let saved = Report::load(out.path().join("gpu.json")).unwrap();
        assert_eq!(saved.span("step").unwrap().total.gpu_ns, 5_000_000);
    }
}

#[test]
fn it_says_what_is_missing() {
    let (out, root) = (tempfile::tempdir().unwrap(), install(true));
    let run = |name: &str| {
        let mut command = program(["run", "--rocprof", "--", name]);
        command.current_dir(&out).env("ROCM_PATH", root.path());
        command
    };
    refuses(&mut run("./nothing"), &["cannot run ./nothing"]);
    assert_says(&ends_with(0, &mut run("true")).stderr, &["rocprofv3 wrote no files"]);
    write_trace(&out.path().join("files"), 10, 400_000);
    std::fs::remove_file(out.path().join("files").join(RANGES)).unwrap();
    let no_ranges = ends_with(0, run("true").env("FILES", "files"));
    assert_says(&no_ranges.stderr, &["If it has no RoctxLayer"]);
    if !Path::new("/opt/rocm").exists() {
        refuses(
            run("/bin/true").env_remove("ROCM_PATH").env("PATH", ""),
            &["rocprofv3 was not found"],
        );
    }
}

#[test]
fn a_second_signal_ends_a_profiler_that_hangs_and_its_files_are_still_read() {
    let (out, root) = (tempfile::tempdir().unwrap(), install(true));
    write_trace(&out.path().join("files"), 10, 400_000);
    // The script sends `run` the signals itself, and ignores them as a hung rocprofv3 does.
    let script = "trap '' TERM; for i in $(seq 100); do kill $PPID; sleep .3; done";
    let mut run = program(["run", "--rocprof", "-o", "gpu.json", "sh", "-c", script]);
    run.current_dir(&out).env("ROCM_PATH", root.path()).env("FILES", "files");
    assert_says(&ends_with(128 + libc::SIGKILL, &mut run).stderr, &["send the signal again"]);
    let total = Report::load(out.path().join("gpu.json")).unwrap().total;
    assert_eq!((total.gpu_ns, total.incomplete), (5_000_000, true));
}

fn under_amds_rocprofv3(out: &Path, body: impl FnOnce()) -> Option<Run> {
    let mut sim = Sim::bare("only").env("ROCM_PATH", required_path("TEST_ROCM_DIR"));
    if !Source::RealSdk.is_registered() {
        sim = sim.env("HSA_TOOLS_LIB", bridge());
    }
    sim.under(["env", "-C", out.to_str().unwrap(), &PROGRAM, "run", "--rocprof"])
        .under(["-o", "gpu.json", "-o", "gpu.trace.json", "--"])
        .run(body)
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_gives_its_files_and_the_report_in_one_run() {
    let out = tempfile::tempdir().unwrap();
    let Some(run) = under_amds_rocprofv3(out.path(), || {
        let (_exit, (layer, _guard)) = (tracing_roctx::exit_guard(), ActivityLayer::new());
        tracing_subscriber::registry().with(layer).with(RoctxLayer::new()).init();
        train(Gpu::open());
    }) else {
        return;
    };
    assert_says(&run.stderr, &["stands aside", "tracing-roctx run --rocprof", "_results.json"]);
    assert_says(&run.stdout, &["forward", "1.50 ms"]);
    let saved = Report::load(out.path().join("gpu.json")).unwrap();
    for report in [saved, Report::from_rocprof(out.path().join("rocprof/run-1")).unwrap()] {
        let gpu_ns = ["step", "step/forward"].map(|path| report.span(path).unwrap().total.gpu_ns);
        assert_eq!(gpu_ns, [1_500_000, 600_000]);
    }
    assert_says(&std::fs::read_to_string(out.path().join("gpu.trace.json")).unwrap(), &["forward"]);
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_shows_the_kernels_of_a_program_with_no_layer() {
    let out = tempfile::tempdir().unwrap();
    let Some(run) = under_amds_rocprofv3(out.path(), || train(Gpu::open())) else { return };
    assert_says(&run.stdout, &["(unattributed)", "work"]);
    assert_says(&run.stderr, &["If it has no RoctxLayer"]);
}

/// rocprofv3 reads the name at exit, and a strict build will not put an empty one in its database.
#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_keeps_the_trace_when_a_kernels_name_is_gone_at_exit() {
    let out = tempfile::tempdir().unwrap();
    let Some(run) = under_amds_rocprofv3(out.path(), || {
        train(Gpu::open());
        type GetFunction = unsafe extern "C" fn(&mut usize, usize, *const std::ffi::c_char) -> i32;
        let file = required_path("TEST_ROCM_DIR").join("lib/libamdhip64.so");
        // SAFETY: that is the function's type, and it refuses a null module.
        let status = unsafe {
            let hip = libloading::Library::new(file).unwrap();
            hip.get::<GetFunction>("hipModuleGetFunction").unwrap()(&mut 0, 0, c"".as_ptr())
        };
        assert_ne!(status, 0);
    }) else {
        return;
    };
    assert_says(&run.stdout, &["(unattributed)", "work"]);
}
