//! `summarize_path` on a directory as rocprofv3 writes it.

use std::path::Path;

use tempfile::TempDir;
use tracing_roctx::thread_trace::Summary;

use crate::thread_trace::fixtures::*;

const TRACE: &str = "my_host/41_9000_shader_engine_0_3.att";
const TABLE: &str = "stats_ui_output_agent_9000_dispatch_3.csv";
const KERNEL_TRACE: &str = "my_host/41_kernel_trace.csv";

/// A kernel trace in which dispatch 3 has `grid` work items in groups of 64.
fn kernel_trace(name: &str, grid: u64) -> String {
    format!(
        "\"Kind\",\"Agent_Id\",\"Dispatch_Id\",\"Kernel_Id\",\"Kernel_Name\",\"Workgroup_Size_X\",\
         \"Workgroup_Size_Y\",\"Workgroup_Size_Z\",\"Grid_Size_X\",\"Grid_Size_Y\",\"Grid_Size_Z\"\n\
         \"KERNEL_DISPATCH\",\"Agent 1\",2,3,\"warm_up\",64,1,1,64,1,1\n\
         \"KERNEL_DISPATCH\",\"Agent 1\",3,7,\"{name}\",64,1,1,{grid},1,1\n"
    )
}

fn output() -> TempDir {
    let out = tempfile::tempdir().unwrap();
    write(out.path(), TRACE, trace_bytes(SCRIPT));
    write(out.path(), TABLE, stats_csv());
    write(out.path(), KERNEL_TRACE, kernel_trace("größe{n=1, m=2}", 4096));
    out
}

fn read(path: impl AsRef<Path>) -> Summary {
    standin().summarize_path(path).unwrap()
}

#[test]
fn engines_are_summed_and_launches_kept_apart() {
    let out = output();
    for name in
        ["41_9000_shader_engine_10_3", "41_9000_shader_engine_2_3", "41_9000_shader_engine_0_12"]
    {
        write(out.path(), &format!("my_host/{name}.att"), trace_bytes(SCRIPT));
    }
    write(out.path(), "my_host/41_gfx1100_code_object_id_2.out", "not an ELF file");
    write(out.path(), "my_host/5_9001_shader_engine_0_3.att", trace_bytes(SCRIPT));
    write(out.path(), "renamed.att", trace_bytes(SCRIPT));
    write(out.path(), "._renamed.att", "a resource fork");
    std::os::unix::fs::symlink(out.path(), out.path().join("loop")).unwrap();

    let summary = read(&out);
    assert_eq!((summary.traces, summary.is_complete()), (6, true));
    let [named, later, other_process, ungrouped] = &summary.kernels[..] else {
        panic!("{summary}")
    };
    assert_eq!(named.name.as_deref(), Some("scale(float*, int)"));
    assert_eq!((named.span.as_deref(), named.dispatch), (Some("größe{n=1, m=2}"), Some(3)));
    assert_eq!((named.waves, figures(named.instructions)), (9, [21, 1143, 1080]));
    assert_eq!(figures(named.hotspots[0].cost), [3, 903, 900]);
    assert!(named.occupancy.iter().map(|it| it.shader_engine.unwrap()).eq([0, 2, 10]));
    assert_eq!((later.dispatch, later.addressed_instructions), (Some(12), 0));
    assert!(other_process.process.as_ref().unwrap().ends_with("my_host/5"));
    assert_eq!((&other_process.span, &ungrouped.process, ungrouped.waves), (&None, &None, 3));
    assert_one(&summary.notes[..1], &["no span for dispatch 12", "has no row"]);
    assert_one(&summary.notes[1..], &["id_2.out: not a GPU code object"]);
    assert_says(summary, &["  span       größe{n=1, m=2}\n  launch     dispatch 3 of "]);
}

#[test]
fn one_file_or_an_inner_folder_finds_what_belongs_to_it() {
    let out = output();
    let whole = read(&out);
    assert_eq!(read(out.path().join("my_host")), whole);
    write(out.path(), "my_host/41_9000_shader_engine_1_3.att", trace_bytes(SCRIPT));
    assert_eq!(read(out.path().join(TRACE)), whole);
    assert_eq!(read(write(out.path(), "any name", trace_bytes(SCRIPT))).kernels[0].waves, 3);
}

#[test]
fn bad_traces_are_named_and_the_others_read() {
    let out = output();
    let cut = trace_bytes(SCRIPT)[..300].to_vec();
    let bad = [Vec::new(), code_json().into(), trace_bytes(&format!("{SCRIPT}status 4")), cut];
    for (content, engine) in bad.iter().zip(0..) {
        write(out.path(), &format!("my_host/41_9000_shader_engine_{engine}_4.att"), content);
    }
    let summary = read(&out);
    for (engine, words) in
        ["empty", "not a thread trace", "corrupt", "cut short"].iter().enumerate()
    {
        assert_says(&summary.problems[engine], &[&format!("engine_{engine}_4.att: {words}")]);
    }
    let [good, damaged, ..] = &summary.kernels[..] else { panic!("{summary}") };
    assert_eq!((good.is_complete, damaged.is_complete, summary.traces), (true, false, 2));
    assert_eq!(damaged.instructions.hits, 7, "a refused trace adds nothing");
}

#[test]
fn nothing_to_read_is_an_error() {
    let out = tempfile::tempdir().unwrap();
    let error = |path: &Path| standin().summarize_path(path).unwrap_err();
    assert_says(error(out.path()), &[out.path().to_str().unwrap(), "no .att file"]);
    assert_says(error(&out.path().join("typo")), &["typo: No such file"]);
    assert_says(error(&write(out.path(), TRACE, "")), &["_0_3.att: empty"]);
}

#[test]
fn fewer_instructions_than_rocprofv3_counted_are_noticed() {
    let out = output();
    write(out.path(), TABLE, stats_csv().replace("\"s_endpgm\",0", "\"s_endpgm\",5"));
    let summary = read(&out);
    assert_one(&summary.problems, &["hold 7 instructions, but rocprofv3 counted 12"]);
    assert!(!summary.kernels[0].is_complete);
    assert!(read(out.path().join(TRACE)).is_complete(), "one engine of several was asked for");
}

#[test]
fn a_bad_table_costs_only_addresses() {
    let out = output();
    write(out.path(), TABLE, stats_csv().replace("65534", "100"));
    let summary = read(&out);
    assert_one(&summary.notes, &["read without text", "_0_3.att"]);
    assert_eq!((summary.is_complete(), summary.kernels[0].instructions.hits), (true, 7));

    write(out.path(), TABLE, "something else");
    write(out.path(), "ui_output_agent_9000_dispatch_3/code.json", code_json());
    let summary = read(&out);
    assert_one(&summary.notes, &[TABLE, "no header row"]);
    assert_eq!(summary.kernels[0].addressed_instructions, 7);
}

#[test]
fn a_table_that_two_processes_could_have_written_is_not_used() {
    let out = output();
    write(out.path(), "other_host/41_9000_shader_engine_0_3.att", trace_bytes(SCRIPT));
    let summary = read(&out);
    assert!(summary.kernels.iter().map(|it| it.addressed_instructions).eq([0, 0]));
    assert_says(&summary.notes[0], &[TABLE, "may be another process's"]);
}

#[test]
fn a_kernels_own_name_is_no_span() {
    let out = output();
    for (name, is_span) in [
        ("scale(float*, int)", false),
        ("void scale(float *, int)", false),
        ("_Z5scalePfi.kd", false),
        ("scale", true),
        ("step(2)", true),
    ] {
        write(out.path(), KERNEL_TRACE, kernel_trace(name, 4096));
        assert_eq!(read(&out).kernels[0].span.as_deref(), is_span.then_some(name));
    }
}

#[test]
fn a_span_is_never_guessed() {
    let one_more = |id| format!("{SCRIPT}occupancy {id} 0x1700 950 0 0 0 1\noccupancy 0 0 960");
    let twice = kernel_trace("a", 4096) + "x,x,3,7,b,64,1,1,64,1,1\n";
    for (script, csv, words) in [
        (one_more(2), kernel_trace("a", 4096), "several kernels"),
        (SCRIPT.into(), kernel_trace("a", 64), "more waves than that one launch"),
        (SCRIPT.into(), twice, "41_kernel_trace.csv: line 4: a second, different row"),
    ] {
        let out = output();
        write(out.path(), TRACE, trace_bytes(&script));
        write(out.path(), KERNEL_TRACE, csv);
        let summary = read(&out);
        assert!(summary.kernels.iter().all(|kernel| kernel.span.is_none()));
        assert_one(&summary.notes, &[words]);
    }
    let out = output();
    write(out.path(), TRACE, trace_bytes(&one_more(0)));
    assert!(read(&out).kernels.iter().map(|it| it.span.is_some()).eq([true, false]));
}

#[test]
fn a_spreadsheet_changes_nothing_in_the_kernel_trace() {
    let out = output();
    let expected = read(&out);
    for (form, bytes) in
        crate::thread_trace::tables::saved_again(&kernel_trace("größe{n=1, m=2}", 4096))
    {
        write(out.path(), KERNEL_TRACE, bytes);
        assert_eq!(read(&out), expected, "{form}");
    }
    write(out.path(), KERNEL_TRACE, latin_1(&kernel_trace("größe", 4096)));
    assert_eq!(read(&out).kernels[0].span.as_deref(), Some("gr\u{fffd}\u{fffd}e"));
}

#[test]
fn a_damaged_kernel_trace_or_code_object_never_changes_the_totals() {
    let (out, decoder, mut random) = (output(), standin(), fastrand::Rng::with_seed(3));
    write(out.path(), TABLE, stats_csv().replace("2,5632,\";", "9,9,\";"));
    let (csv, elf) = (kernel_trace("a", 4096), code_object("gfx1100"));
    let (mut spans, mut names) = (0, 0);
    for _ in 0..500 {
        write(out.path(), KERNEL_TRACE, mutated(&mut random, csv.as_bytes()));
        write(out.path(), "my_host/41_gfx1100_code_object_id_2.out", mutated(&mut random, &elf));
        let kernel = decoder.summarize_path(&out).unwrap().kernels.remove(0);
        assert_eq!(figures(kernel.instructions), [7, 381, 360]);
        spans += u32::from(kernel.span.is_some());
        names += u32::from(kernel.name.is_some());
    }
    assert!((1..500).contains(&spans) && (1..500).contains(&names), "{spans} {names}");
}

#[test]
fn progress_comes_for_each_trace_and_within_a_long_one() {
    let out = tempfile::tempdir().unwrap();
    let long = trace_bytes(&"inst 6 0 1 0\nrepeat 100000\nwave\n".repeat(6));
    write(out.path(), "a.att", &long);
    write(out.path(), "b.att", trace_bytes(""));
    let mut seen = Vec::new();
    let summary = standin().summarize_path_with_progress(&out, |it| {
        assert_eq!((it.files, it.bytes), (2, long.len() as u64 + 32));
        assert!(it.file.ends_with(["a.att", "b.att"][it.files_done]));
        seen.push((it.bytes_done as usize, it.instructions));
    });
    assert_eq!(summary.unwrap().traces, 2);
    assert_eq!(seen, [(0, 0), (0, 300_000), (0, 600_000), (long.len(), 600_000)]);
}
