//! `diff`, and the exit codes that a CI job acts on.

use std::process::Command;

use tempfile::TempDir;

use super::program::{assert_says, ends_with, program, refuses};
use super::traces::write_trace;

/// `same` is a longer run of `old`, and in `slow` the span `forward` takes 10% more.
fn runs() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, steps, ns) in [("old", 50, 400_000), ("same", 80, 400_000), ("slow", 50, 440_000)] {
        write_trace(&folder.path().join(name), steps, ns);
    }
    folder
}

fn diff(folder: &TempDir, words: &str) -> Command {
    let mut command = program(["diff"].into_iter().chain(words.split(' ')));
    command.current_dir(folder);
    command
}

#[test]
fn it_fails_only_above_the_threshold() {
    let runs = runs();
    ends_with(0, program(["show", "old", "-o", "old.json"]).current_dir(&runs));
    for (words, code) in [
        ("old slow", 0),
        ("old same --fail-above 5%", 0),
        ("old slow --fail-above 15%", 0),
        ("slow old --fail-above 5%", 0),
        ("old slow --fail-above 5%", 1),
        ("old.json slow --fail-above 5", 1),
        ("old slow --fail-above 0.5% --span step/forward", 1),
    ] {
        assert_says(&ends_with(code, &mut diff(&runs, words)).stdout, &["forward"]);
    }
}

#[test]
fn a_regression_keeps_its_exit_code_in_every_format_and_on_a_closed_pipe() {
    let runs = runs();
    for (format, part) in [("table", "matmul"), ("markdown", "| "), ("json", "\"verdict\"")] {
        let run = ends_with(1, diff(&runs, "old slow --fail-above 5% --format").arg(format));
        assert_says(&run.stdout, &[part]);
        assert_says(&run.stderr, &["--fail-above"]);
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    ends_with(1, diff(&runs, "old slow --fail-above 5%").stdout(writer));
}

#[test]
fn it_refuses_to_pass_what_is_incomplete_or_was_not_measured() {
    let runs = runs();
    ends_with(0, program(["run", "-o", "no-layer.json", "true"]).current_dir(&runs));
    std::fs::write(runs.path().join("same/8_results.db"), "").unwrap();
    for words in ["old no-layer.json --fail-above 5%", "old same --fail-above 5%"] {
        assert_says(&ends_with(2, &mut diff(&runs, words)).stderr, &["cannot be judged"]);
    }
}

#[test]
fn bad_input_is_named_and_ends_with_2() {
    let runs = runs();
    for (words, why) in [
        ("old nothing.json", "nothing.json"),
        ("old slow --fail-above 0.05", "0.05% or 5%"),
        ("old slow --fail-above -5%", "such as 5%"),
        ("old slow --fail-above NaN", "such as 5%"),
        ("old slow --format svg", "table, markdown or json"),
        ("old", "<NEW>"),
    ] {
        refuses(&mut diff(&runs, words), &[why]);
    }
}
