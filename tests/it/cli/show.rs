//! `show`: its inputs, its formats and where they go.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use tracing_roctx::activity::Report;

use super::program::{assert_says, ends_with, program, refuses};
use super::traces::write_trace;
use crate::support::repo_path;

/// A folder whose `out` has ten steps of 500 µs.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("out"), 10, 400_000);
    fs::copy(repo_path("tests/fixtures/version-1.json"), folder.path().join("ranks.json")).unwrap();
    folder
}

fn show(folder: &TempDir, words: &[&str]) -> Command {
    let mut command = program([&["show"], words].concat());
    command.current_dir(folder);
    command
}

#[test]
fn each_format_goes_to_stdout_or_to_the_file_of_its_extension() {
    let folder = folder();
    for (format, file, part) in [
        ("table", "gpu.txt", "5.00 ms"),
        ("markdown", "gpu.md", "| 5.00 ms |"),
        ("json", "gpu.json", "tracing-roctx-report"),
        ("csv", "gpu.csv", "\"matmul\",10,4000000,"),
        ("folded", "gpu.folded", "step;forward;matmul 4000000"),
        ("svg", "gpu.svg", "</svg>"),
        ("pprof", "gpu.pprof", "matmul"),
        ("timeline", "gpu.trace.json", "matmul"),
    ] {
        let printed = ends_with(0, &mut show(&folder, &["out", "--all", "--format", format]));
        assert_says(&printed.stdout, &[part]);
        assert_eq!(printed.stderr, "");
        assert_eq!(ends_with(0, &mut show(&folder, &["out", "-o", file])).stdout, "");
        let saved = fs::read(folder.path().join(file)).unwrap();
        let saved = String::from_utf8_lossy(&saved);
        assert_says(&saved, &[part]);
        // A timeline's wrapping depends on the file's ending.
        assert!(format == "timeline" || saved == printed.stdout, "{format}");
    }
    ends_with(0, &mut show(&folder, &["out", "-o", "any.name", "--format", "JSON"]));
    assert_eq!(Report::load(folder.path().join("any.name")).unwrap().total.gpu_ns, 5_000_000);
}

#[test]
fn inputs_of_both_kinds_are_merged_and_narrowed() {
    let folder = folder();
    let report = |words: &[&str]| {
        let run = ends_with(0, show(&folder, words).args(["--format", "json"]));
        Report::from_json(run.stdout).unwrap()
    };
    let (saved, both) = (report(&["ranks.json"]), report(&["ranks.json", "out"]));
    assert_eq!(both.total.gpu_ns, saved.total.gpu_ns + 5_000_000);
    assert_eq!(both.processes.len(), saved.processes.len() + 1);
    let stdin = fs::File::open(folder.path().join("ranks.json")).unwrap();
    let piped = ends_with(0, show(&folder, &["-", "--format", "json"]).stdin(stdin));
    assert_eq!(Report::from_json(piped.stdout).unwrap().total, saved.total);
    assert_eq!(report(&["out", "--span", "step/forward"]).total.gpu_ns, 4_000_000);
}

#[test]
fn bad_input_is_named_and_ends_with_2() {
    let folder = folder();
    let saved = fs::read(folder.path().join("ranks.json")).unwrap();
    for (name, content) in
        [("empty.db", &b""[..]), ("cut.json", &saved[..900]), ("photo.png", b"\x89PNG\r\n\x1a\n")]
    {
        fs::write(folder.path().join(name), content).unwrap();
        refuses(&mut show(&folder, &[name]), &[name]);
    }
    for (words, why) in [
        (&["nothing.db"][..], "nothing.db"),
        (&["ranks.json", "--span", "stpe"], "ranks.json: there is no span \"stpe\""),
        (&["out", "--format", "xml"], "markdown"),
        (&["out", "-o", "gpu.xlsx"], "gpu.xlsx"),
        (&["ranks.json", "--format", "timeline"], "timeline"),
        (&["out", "--format", "timeline", "--span", "step"], "--span"),
        (&["out", "ranks.json", "-o", "./ranks.json"], "would be overwritten"),
        (&[], "<INPUT>"),
    ] {
        refuses(&mut show(&folder, words), &[why]);
    }
    assert_eq!(fs::read(folder.path().join("ranks.json")).unwrap(), saved);
}

#[test]
fn a_damaged_file_among_many_is_named_also_when_the_result_goes_to_a_file() {
    let folder = folder();
    fs::write(folder.path().join("out/8_results.db"), "").unwrap();
    let run = ends_with(0, &mut show(&folder, &["out", "-o", "gpu.json"]));
    assert_says(&run.stderr, &["incomplete", "8_results.db"]);
    assert!(Report::load(folder.path().join("gpu.json")).unwrap().total.incomplete);
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not() {
    let folder = folder();
    for words in [&["out"][..], &["out", "-f", "svg"], &["out", "-f", "timeline"], &["--help"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(ends_with(0, show(&folder, words).stdout(writer)).stderr, "", "{words:?}");
    }
    let full = fs::File::create("/dev/full").unwrap();
    refuses(show(&folder, &["out"]).stdout(full), &["No space left"]);
}

#[test]
fn every_command_has_help_with_examples() {
    for command in [&[][..], &["doctor"], &["run"], &["show"], &["diff"], &["hotspots"]] {
        let help = ends_with(0, program(command).arg("--help")).stdout;
        let example = format!("  tracing-roctx {}", command.concat());
        assert_says(help.split_once("Examples:").unwrap().1, &[&example]);
        assert!(!help.contains('\x1b'), "colour in a pipe");
    }
}
