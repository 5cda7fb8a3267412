//! Starts the program, and checks how it ended.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::LazyLock;

use crate::support::Run;
use crate::support::gpu::{self, Source};

/// Cargo builds the program for these tests, and puts it beside their folder.
pub static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let tests = std::env::current_exe().unwrap();
    tests.parent().unwrap().with_file_name("tracing-roctx").to_str().unwrap().into()
});

/// The program with these arguments, and none of the user's settings.
pub fn program(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let mut command = clean(PROGRAM.as_ref());
    command.args(arguments);
    command
}

/// As [`program`], on a simulated GPU with an install that has both tracers.
pub fn on_gpu(source: Source, arguments: &[&str]) -> Command {
    let simulator = gpu::simulator();
    let mut command = clean(&simulator[0]);
    command.args(&simulator[1..]).arg(&*PROGRAM).args(arguments).env("ROCM_PATH", source.install());
    command.envs((!source.is_registered()).then(|| ("HSA_TOOLS_LIB", gpu::bridge())));
    command
}

fn clean(program: &OsStr) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(["PATH", "TMPDIR"].iter().flat_map(|it| Some((it, std::env::var_os(it)?))));
    command
}

/// Runs the command, which must end with `code`.
#[track_caller]
pub fn ends_with(code: i32, command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{stdout}\n{stderr}");
    Run { status: output.status, stdout, stderr }
}

/// Runs the command, which must refuse its input with a message that has all of `parts`.
#[track_caller]
pub fn refuses(command: &mut Command, parts: &[&str]) {
    let run = ends_with(2, command);
    assert_says(&run.stderr, parts);
    assert_eq!(run.stdout, "");
}

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
