//! What `hotspots` prints, and how it ends.

use super::program::{assert_says, ends_with, program, refuses};
use crate::thread_trace::fixtures::{LIBRARY, SCRIPT, standin_file, stats_csv, trace_bytes, write};

#[test]
fn it_prints_totals_and_tells_an_incomplete_summary() {
    let out = tempfile::tempdir().unwrap();
    let file = "7_9_shader_engine_0_1.att";
    write(out.path(), file, trace_bytes(SCRIPT));
    write(out.path(), "stats_ui_output_agent_9_dispatch_1.csv", stats_csv());
    write(out.path(), "empty.att", "");
    let hotspots = |words: &[&str]| {
        let mut command = program([&["hotspots"], words].concat());
        command.current_dir(&out).env("ROCPROF_ATT_LIBRARY_PATH", standin_file(LIBRARY, &[]));
        command
    };
    let one = ends_with(0, &mut hotspots(&["--top", "1", file]));
    assert_says(&one.stdout, &["total        7      381    360", "and 4 more"]);
    assert_says(&ends_with(2, &mut hotspots(&["."])).stdout, &["INCOMPLETE: "]);
    refuses(&mut hotspots(&["empty.att"]), &["empty.att: empty"]);
    refuses(&mut hotspots(&[file, "--top"]), &["a value is required for '--top"]);
    refuses(&mut hotspots(&["--tpo", "3"]), &["'--tpo'", "Usage:"]);
    refuses(&mut hotspots(&[]), &["Usage:"]);
}
