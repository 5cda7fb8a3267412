//! No report is lost, whatever happens to the path or the process.

use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tracing::info_span;
use tracing_roctx::ActivityLayer;
use tracing_roctx::activity::report::Report;

use crate::report::{names_in, start};
use crate::support::Run;
use crate::support::gpu::{Gpu, Sim, Source};

pub const VARIABLE: &str = "TRACING_ROCTX_REPORT";

/// A file's name for each form of output.
pub fn forms() -> Vec<&'static str> {
    let flame_graph = cfg!(feature = "flamegraph").then_some("gpu.svg");
    ["gpu.txt", "gpu.json", "gpu.trace.json"].into_iter().chain(flame_graph).collect()
}

pub fn tables(run: &Run) -> usize {
    run.stderr.lines().filter(|line| line.starts_with("GPU time:")).count()
}

#[test]
fn a_dash_is_stderr() {
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, "-").run(|| drop(start())) else {
        return;
    };
    assert_eq!(tables(&run), 1, "{}", run.stderr);
}

#[test]
fn a_path_that_cannot_be_written_is_named_and_the_table_is_printed_once() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "").unwrap();
    std::fs::create_dir(folder.path().join("folder.json")).unwrap();
    std::os::unix::fs::symlink("/dev/full", folder.path().join("full.trace.json")).unwrap();
    for (name, cause) in [
        ("file/sub/gpu.json", "Not a directory"),
        ("file/gpu.trace.json", "Not a directory"),
        ("folder.json", "Is a directory"),
        ("full.trace.json", "No space left"),
    ] {
        for also in ["", ":-"] {
            let list = format!("{}/{name}{also}", folder.path().display());
            let child = Sim::case(Source::Roctracer, (name, also)).env(VARIABLE, list);
            let Some(run) = child.run(|| drop(start())) else { continue };
            let named = run.warnings().into_iter().filter(|line| line.contains(name));
            assert_eq!(
                named.map(|line| line.contains(cause)).collect::<Vec<_>>(),
                [true],
                "{}",
                run.stderr
            );
            assert_eq!(tables(&run), 1, "{}", run.stderr);
        }
    }
    assert_eq!(names_in(folder.path()), ["file", "folder.json", "full.trace.json"]);
}

#[test]
fn an_unknown_extension_gets_the_table_and_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.xlsx");
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, &path).run(|| drop(start())) else {
        return;
    };
    assert!(run.stderr.contains("gpu.xlsx will hold a table: use .txt"), "{}", run.stderr);
    assert!(std::fs::read_to_string(path).unwrap().starts_with("GPU time:"));
}

#[test]
fn the_variable_takes_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["gpu.md", "gpu.csv", "gpu.folded", "gpu.pprof", "gpu.pb.gz"];
    let list = std::env::join_paths(names.map(|name| folder.path().join(name))).unwrap();
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, list).run(|| {
        let (_guard, gpu) = (start(), Gpu::open());
        info_span!("step").in_scope(|| gpu.work(100));
        gpu.wait_for_device();
    }) else {
        return;
    };
    assert_eq!((run.warnings(), tables(&run)), (vec![], 0));
    let [markdown, csv, folded, pprof, compressed] =
        names.map(|name| std::fs::read(folder.path().join(name)).unwrap());
    assert!(
        markdown.starts_with("### GPU time: 100 µs".as_bytes()) && csv.starts_with(b"type,span,")
    );
    assert_eq!(String::from_utf8(folded).unwrap(), "step;work 100000\n");
    let mut decompressed = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&compressed[..]), &mut decompressed).unwrap();
    assert_eq!(decompressed, pprof);
}

#[test]
fn a_flame_graph_is_written_or_its_feature_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.SVG");
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, &path).run(|| drop(start())) else {
        return;
    };
    if cfg!(feature = "flamegraph") {
        assert!(std::fs::read_to_string(path).unwrap().contains("</svg>"));
    } else {
        assert!(run.stderr.contains("`flamegraph` feature") && tables(&run) == 1, "{}", run.stderr);
    }
}

#[test]
fn links_and_pipes_are_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, pipe] = ["file.json", "link.json", "pipe.json"].map(|n| folder.path().join(n));
    std::fs::write(&file, "old").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    Report::default().save(&link).unwrap();
    assert!(link.is_symlink() && Report::load(&file).is_ok());

    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| Report::load(&pipe));
        Report::default().save(&pipe).unwrap();
        reader.join().unwrap().unwrap();
    });
    assert!(pipe.metadata().unwrap().file_type().is_fifo());
}

#[test]
fn a_process_does_not_take_the_file_of_one_that_is_running() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.json");
    // As a running process holds it.
    let lock = std::fs::File::create(folder.path().join(".gpu.json.lock")).unwrap();
    // SAFETY: the descriptor is open.
    assert_eq!(unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX) }, 0);
    std::fs::write(&path, "theirs").unwrap();
    let Some(run) = Sim::new(Source::Roctracer).env(VARIABLE, &path).run(|| {
        // Two layers of one process must keep apart too.
        let _second = ActivityLayer::new();
        drop(start());
    }) else {
        return;
    };

    assert!(run.stderr.contains("another report is being written to"), "{}", run.stderr);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "theirs");
    let mut names = names_in(folder.path());
    names.retain(|name| !name.contains("gpu.json"));
    let process = &Report::load(folder.path().join(&names[0])).unwrap().processes[0];
    let stem = format!("gpu.{}-{}", process.host, process.pid);
    assert_eq!(names, [format!("{stem}-2.json"), format!("{stem}.json")]);
}

#[test]
fn a_reader_never_sees_half_a_report() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("gpu.json");
    let report = Report::load(crate::report::saved::fixture()).unwrap();
    report.save(&path).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..100).for_each(|_| report.save(&path).unwrap()));
        while !writer.is_finished() {
            assert_eq!(Report::load(&path).unwrap(), report);
        }
    });
    assert_eq!(names_in(folder.path()), ["gpu.json"]);
}

/// Does ten kernels in each of two rounds, and dies of `signal` once the files have them.
fn serve_until_killed(folder: &Path, signal: i32) {
    let _guard = start();
    let gpu = Gpu::open();
    for kernels in [10, 20] {
        info_span!("request").in_scope(|| (0..10).for_each(|_| gpu.work(100)));
        gpu.wait_for_device();
        let is_saved =
            || Report::load(folder.join("gpu.json")).is_ok_and(|it| it.total.kernels == kernels);
        let is_traced = || {
            crate::report::timeline::events(&folder.join("gpu.trace.json"))
                .iter()
                .filter(|event| event["cat"] == "kernel")
                .count() as u64
                == kernels
        };
        while !(is_saved() && is_traced()) {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    // SAFETY: the call has no preconditions.
    unsafe { libc::raise(signal) };
}

#[test]
fn a_server_that_dies_of_a_signal_leaves_its_files_and_frees_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let list = format!("{0}/gpu.json:{0}/gpu.trace.json", folder.path().display());
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let sim = Sim::case(Source::Roctracer, signal).env(VARIABLE, &list);
        let Some(run) = sim.env("FOLDER", folder.path()).run_unchecked(|| {
            serve_until_killed(&PathBuf::from(std::env::var_os("FOLDER").unwrap()), signal);
        }) else {
            continue;
        };
        assert_eq!((run.status.signal(), run.warnings()), (Some(signal), vec![]), "{}", run.stderr);
        let path = folder.path().join("gpu.json");
        assert_eq!(Report::load(&path).unwrap().span("request").unwrap().total.gpu_ns, 2_000_000);
        std::fs::remove_file(path).unwrap();
    }
}
