//! What `examples/thread_trace.rs` prints, and how it ends.

use std::process::ExitCode;

use crate::support::Child;
use crate::thread_trace::fixtures::*;

#[path = "../../../examples/thread_trace.rs"]
#[expect(dead_code, reason = "its `main` only passes on the arguments")]
mod program;

#[test]
fn the_example_prints_totals_and_tells_an_incomplete_summary() {
    let child = Child::new().env("ROCPROF_ATT_LIBRARY_PATH", standin_file(LIBRARY, &[]));
    let Some(run) = child.run(|| {
        let run = |words: &[&str]| program::run(words.iter().map(Into::into));
        let out = tempfile::tempdir().unwrap();
        let file = write(out.path(), "7_9_shader_engine_0_1.att", trace_bytes(SCRIPT));
        write(out.path(), "stats_ui_output_agent_9_dispatch_1.csv", stats_csv());
        let empty = write(out.path(), "empty.att", "");
        let [folder, file, empty] = [out.path(), &file, &empty].map(|it| it.to_str().unwrap());
        assert_eq!(run(&["--top", "1", file]).unwrap(), ExitCode::SUCCESS);
        assert_eq!(run(&[folder]).unwrap(), ExitCode::from(2));
        assert_says(run(&[empty]).unwrap_err(), &["empty.att: empty"]);
        assert_says(run(&[file, "--top"]).unwrap_err(), &["--top needs"]);
        assert_says(run(&["--tpo", "3"]).unwrap_err(), &["\"--tpo\"", "usage:"]);
        assert_says(run(&[]).unwrap_err(), &["usage:"]);
    }) else {
        return;
    };
    assert_says(run.stdout, &["total        7      381    360", "and 4 more", "INCOMPLETE: "]);
}
