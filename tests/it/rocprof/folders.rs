//! Folders of many processes, formats and counter passes.

use std::path::Path;

use tracing_roctx::activity::report::{Reader, Report};

use super::made_up::MadeUp;
use super::{assert_times, folder_of, has_note, host_csv, kernel_csv, read};

fn step_at(start_ns: u64, gpu_ns: u64) -> [String; 2] {
    let kernels = kernel_csv(&[[1, start_ns + 10, start_ns + 10 + gpu_ns]]);
    [kernels, host_csv(&[("step", [1, start_ns, start_ns + 5])])]
}

#[test]
fn ranks_with_the_same_pid_are_merged_and_other_files_are_skipped() {
    let ([kernels_0, ranges_0], [kernels_1, ranges_1]) = (step_at(1000, 30), step_at(1000, 500));
    let folder = folder_of(&[
        ("rank0/7_kernel_trace.csv", &*kernels_0),
        ("rank0/7_marker_api_trace.csv", &ranges_0),
        ("rank0/7_kernel_stats.csv", "Name,Calls\nwork,1\n"),
        ("node2/rank_1_kernel_trace.csv", &kernels_1),
        ("node2/rank_1_marker_api_trace.csv", &ranges_1),
        ("node2/launcher_marker_api_trace.csv", &host_csv(&[("wait", [1, 5, 6])])),
        ("losses.csv", "step,loss\n1,0.5\n"),
        ("config.json", "{\"layers\": 3}"),
        ("notes.txt", ""),
        ("1/2/3/4/5/6/7/8/9/kernel_trace.csv", &kernel_csv(&[[1, 5, 6]])),
    ]);
    std::os::unix::fs::symlink(folder.path(), folder.path().join("loop")).unwrap();
    let report = read(folder.path());
    assert_times(&report, &[("step", 530)]);
    assert!(report.total.gpu_ns == 530 && has_note(&report, "over 8 deep"), "{report}");
    let slowest = &report.processes[report.spans[0].slowest.unwrap().process];
    assert_eq!((slowest.to_string(), report.processes.len()), ("rank 1 on node2".into(), 2));
    assert!(!report.total.incomplete && report.not_measured.is_none(), "{report}");
}

#[test]
fn a_forked_childs_repeated_rows_count_once() {
    let parent = kernel_csv(&[[1, 100, 110], [2, 200, 230]]);
    let child = kernel_csv(&[[1, 100, 110]]);
    let report =
        read(folder_of(&[("9_kernel_trace.csv", parent), ("10_kernel_trace.csv", child)]).path());
    assert_eq!((report.total.gpu_ns, report.processes[0].pid), (40, 9));
    assert!(has_note(&report, "10_kernel_trace.csv is of the same run as"), "{report}");
}

#[test]
fn two_runs_under_one_name_in_different_formats_both_count() {
    let (runs, folder) = ([1, 2].map(|seed| MadeUp::new(seed, true)), tempfile::tempdir().unwrap());
    runs[0].write_csv(folder.path(), "app");
    runs[1].write_database(&folder.path().join("app_results.db"));
    assert_eq!(read(folder.path()).total.gpu_ns, runs[0].gpu_ns + runs[1].gpu_ns);
}

#[test]
fn a_file_that_an_earlier_run_left_ties_nothing() {
    let [kernels, ranges] = step_at(1000, 30);
    let earlier = host_csv(&[("hipDeviceSynchronize", [1, 100, 200])]).replace(",7,7,", ",5,5,");
    let files = [
        ("o_kernel_trace.csv", kernels),
        ("o_marker_api_trace.csv", ranges),
        ("o_hip_api_trace.csv", earlier),
    ];
    let report = read(folder_of(&files).path());
    assert_times(&report, &[("step", 30)]);
    assert_eq!((report.total.blocking_calls, report.processes[0].pid), (None, 7));
    assert!(has_note(&report, "of another process"), "{report}");
}

#[test]
fn copies_from_long_before_the_run_are_left_out_or_doubted() {
    const LATER: u64 = 100_000_000_000;
    let copies = "Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,\
                  End_Timestamp\nMEMORY_COPY_HOST_TO_DEVICE,0,1,1,1000,1300\n";
    for (launch, count, note) in [("hipLaunchKernel", 0, "are left out"), ("step", 1, "may be of")]
    {
        let folder = folder_of(&[
            ("o_kernel_trace.csv", &*kernel_csv(&[[1, LATER + 10, LATER + 20]])),
            ("o_regions_trace.csv", &host_csv(&[(launch, [1, LATER, LATER + 5])])),
            ("o_memory_copy_trace.csv", copies),
        ]);
        let report = read(folder.path());
        assert_eq!(report.total.copies, report.unattributed.total.copies);
        assert!(report.total.copies == count && has_note(&report, note), "{report}");
    }
}

#[test]
fn one_named_file_is_read_alone_and_says_what_is_beside_it() {
    let [kernels, ranges] = step_at(1000, 30);
    let folder =
        folder_of(&[("App_kernel_trace.csv", kernels), ("App_marker_api_trace.csv", ranges)]);
    let files =
        ["App_kernel_trace.csv", "App_marker_api_trace.csv"].map(|it| folder.path().join(it));
    let alone = read(&files[0]);
    assert!(alone.spans.is_empty() && has_note(&alone, "App_marker_api_trace.csv was not among"));
    let twice = Reader::new().read([&*files[1], &files[0], folder.path()]).unwrap();
    assert_eq!(twice, read(folder.path()));
}

#[test]
fn saved_reports_join_the_files_unless_they_were_made_from_them() {
    let (runs, folder) = ([1, 2].map(|seed| MadeUp::new(seed, true)), tempfile::tempdir().unwrap());
    let at = |name: &str| folder.path().join(name);
    runs[0].write_csv(&at("all"), "a");
    runs[1].write_csv(&at("other"), "b");
    read(at("other")).save(at("all/b.json")).unwrap();
    let both = read(at("all"));
    assert_eq!(both.total.gpu_ns, runs[0].gpu_ns + runs[1].gpu_ns);
    both.save(at("all/merged.json")).unwrap();
    assert_eq!(read(folder.path()).total, both.total);

    let error = Reader::new().read([at("all/b.json"), at("all/merged.json")]).unwrap_err();
    assert!(error.to_string().contains("b.json: pid 300 on other is in another input"), "{error}");
    let error =
        Reader::new().with_timeline(at("x.trace.json")).read([at("all/b.json")]).unwrap_err();
    assert!(error.to_string().contains("has no timeline") && !at("x.trace.json").exists());
}

/// One dispatch in `step/inner`, with two counters.
fn write_pass(folder: &Path, prefix: &str, start_ns: u64, counters: [&str; 2]) {
    let mut text = "Correlation_Id,Dispatch_Id,Agent_Id,Process_Id,Thread_Id,Kernel_Name,\
                    Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n"
        .to_owned();
    for name in counters {
        text += &format!("2,1,Agent 1,7,7,work,{name},4.0,{start_ns},{}\n", start_ns + 100);
    }
    let ranges =
        [("step", [1, start_ns - 9, start_ns]), ("inner", [2, start_ns - 8, start_ns - 1])];
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(format!("{prefix}_counter_collection.csv")), text).unwrap();
    std::fs::write(folder.join(format!("{prefix}_marker_api_trace.csv")), host_csv(&ranges))
        .unwrap();
}

fn counters<'a>(report: &'a Report, path: &str) -> Vec<(&'a str, f64, u64)> {
    report
        .span(path)
        .unwrap()
        .counters
        .iter()
        .map(|it| (&*it.name, it.sum, it.dispatches))
        .collect()
}

#[test]
fn counter_passes_add_their_counters_and_ranks_their_time_too() {
    for passes in [["pmc_1", "pmc_2"], ["pass_1", "pass_2"], ["first", "second"]] {
        let folder = tempfile::tempdir().unwrap();
        for (rank, start_ns) in [("a", 1000), ("b", 2000)] {
            write_pass(&folder.path().join(passes[0]), rank, start_ns, ["CYCLES", "WAVES"]);
            write_pass(&folder.path().join(passes[1]), rank, start_ns + 5000, ["CYCLES", "HITS"]);
        }
        let report = read(folder.path());
        assert_times(&report, &[("step", 200), ("step/inner", 200)]);
        for path in ["step", "step/inner"] {
            assert_eq!(counters(&report, path), ["CYCLES", "HITS", "WAVES"].map(|it| (it, 8.0, 2)));
        }
        assert_eq!(report.spans[1].operations[0].counters, report.spans[1].counters);
        assert!(has_note(&report, "several runs") && has_note(&report, "one at a time"));
    }
}

#[test]
fn counters_beside_their_own_kernel_trace_add_no_kernels() {
    let folder = folder_of(&[("a_kernel_trace.csv", kernel_csv(&[[2, 1000, 1100]]))]);
    write_pass(folder.path(), "a", 1000, ["CYCLES", "WAVES"]);
    let report = read(folder.path());
    assert_eq!((report.total.kernels, counters(&report, "step").len()), (1, 2));
}

#[test]
fn progress_only_grows_within_a_file_and_ends_at_one() {
    let rows =
        Vec::from_iter((1..30_000).map(|id| [id, 1_000_000_000_000 + id, 2_000_000_000_000]));
    let folder = folder_of(&[("kernel_trace.csv", kernel_csv(&rows))]);
    let mut shares = Vec::new();
    Reader::new().with_progress(|_, share| shares.push(share)).read([folder.path()]).unwrap();
    assert!(shares.is_sorted() && shares[0] > 0.0 && shares[0] < 0.9, "{shares:?}");
    assert_eq!(shares.last(), Some(&1.0));
}
