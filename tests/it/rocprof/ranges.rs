//! Which span paths come of which ranges, and what is said of work that cannot be tied.

use tracing_roctx::activity::report::Report;

use super::{assert_times, folder_of, has_note, host_csv, kernel_csv, read};

fn report_of(kernels: &[[u64; 3]], host: &[(&str, [u64; 3])]) -> Report {
    let files =
        [("7_kernel_trace.csv", kernel_csv(kernels)), ("7_regions_trace.csv", host_csv(host))];
    read(folder_of(&files).path())
}

fn host_paths(report: &Report) -> Vec<String> {
    let mut paths = Vec::from_iter(report.host_spans.iter().map(|span| span.path.join("/")));
    paths.sort();
    paths
}

#[test]
fn a_kernel_belongs_to_the_range_of_its_launch_and_not_to_the_one_it_ran_in() {
    let host = [
        ("first", [1, 100, 200]),
        ("hipLaunchKernel", [2, 110, 150]),
        ("hsa_signal_store_screlease", [3, 120, 130]),
        ("second", [4, 200, 900]),
    ];
    let report = report_of(&[[3, 300, 340], [2, 400, 402]], &host);
    assert_times(&report, &[("first", 42)]);
    assert_eq!(report.total.max_wait_ns, 400 - 110);
}

#[test]
fn fields_are_neither_paths_nor_stored() {
    let host = [("step{user=ann n=1}", [1, 100, 200]), ("step{user=bob n=2}", [2, 300, 400])];
    let report = report_of(&[[1, 150, 160], [2, 350, 380]], &host);
    assert_times(&report, &[("step", 40)]);
    let slowest = &report.spans[0].occurrences.as_ref().unwrap().slowest[0];
    assert_eq!((slowest.index, slowest.gpu_ns, &*slowest.kernels[0].name), (1, 30, "work"));
    assert!(!report.to_json().contains("bob"));
}

#[test]
fn events_are_not_spans_even_as_empty_ranges() {
    for mark_ns in [0, 5] {
        let mark = |label, id, ns: u64| (label, [id, ns, ns + mark_ns]);
        let host = [
            mark("thread: main", 1, 10),
            ("step", [2, 100, 900_000]),
            ("hipLaunchKernel", [3, 110, 120]),
            mark("loss is 0.5", 4, 300),
            mark("loss is 0.4", 5, 400),
            ("load", [6, 1000, 800_000]),
            ("hipLaunchKernel", [7, 850_000, 850_010]),
        ];
        let report = report_of(&[[3, 130, 140], [7, 850_020, 850_030]], &host);
        assert_eq!(host_paths(&report), ["step/load"]);
        assert_eq!(report.host_spans[0].stalled_ns, Some(799_000));
        assert_eq!(report.spans[0].stalled_ns, Some(850_020 - 140 - 799_000));
    }
}

#[test]
fn a_pair_of_marks_is_a_range_unless_it_is_the_lifetime_of_a_span() {
    let host = [
        ("start #1: epoch", [1, 10, 10]),
        ("start #2: request{id=4}", [2, 20, 22]),
        ("request{id=4}", [3, 100, 200]),
        ("hipLaunchKernel", [4, 110, 120]),
        ("hipLaunchKernel", [5, 210, 220]),
        ("end #2: request{id=4}", [6, 300, 302]),
        ("end #1: epoch", [7, 400, 400]),
        ("start #3: never ended", [8, 500, 502]),
        ("hipLaunchKernel", [9, 510, 520]),
    ];
    let report = report_of(&[[4, 600, 601], [5, 610, 620], [9, 700, 800]], &host);
    assert_times(&report, &[("epoch", 11), ("epoch/request", 1)]);
    assert_eq!((host_paths(&report).len(), report.total.incomplete), (0, false));
}

#[test]
fn a_started_range_that_does_not_nest_takes_no_work() {
    for [start, end] in [[50, 150], [150, 250]] {
        let host = [
            ("step", [1, 100, 200]),
            ("start #1: io", [2, start, start]),
            ("end #1: io", [3, end, end]),
            ("hipLaunchKernel", [4, 120, 130]),
            ("hipLaunchKernel", [5, 160, 170]),
        ];
        let report = report_of(&[[4, 300, 301], [5, 310, 320]], &host);
        assert_times(&report, &[("step", 11)]);
        assert!(has_note(&report, "are not spans") && !report.total.incomplete);
    }
}

#[test]
fn ranges_of_unknown_kind_that_do_not_nest_mark_the_figures() {
    let report = report_of(&[[1, 300, 310]], &[("a", [1, 100, 200]), ("b", [2, 150, 250])]);
    assert!(report.spans[0].total.incomplete && has_note(&report, "overlap without nesting"));
}

#[test]
fn work_that_cannot_be_tied_is_unattributed_with_the_option_to_add() {
    let kernels = [[2, 110, 120]];
    let untied = report_of(&kernels, &[("step", [1, 100, 200])]);
    assert_eq!((untied.unattributed.total.gpu_ns, untied.spans.len()), (10, 0));
    assert!(has_note(&untied, "before ROCm 7.0, so all is unattributed: add --hip-trace"));
    let alone = read(folder_of(&[("kernel_trace.csv", kernel_csv(&kernels))]).path());
    assert!(has_note(&alone, "--marker-trace") && has_note(&alone, "--memory-copy-trace"));
    let unlabelled = report_of(&kernels, &[("roctxThreadRangeA", [2, 100, 200])]);
    assert!(has_note(&unlabelled, "read the database"));
}

#[test]
fn a_pause_is_not_idle_time_and_marks_the_span_around_it() {
    let host = [
        ("run", [1, 10, 9000]),
        ("step", [2, 100, 200]),
        ("roctxProfilerPause", [3, 300, 301]),
        ("roctxProfilerResume", [4, 5000, 5001]),
        ("step", [5, 5100, 5200]),
    ];
    let report = report_of(&[[2, 150, 160], [2, 170, 180], [5, 5150, 5160]], &host);
    assert_eq!((report.total.idle_ns, report.devices[0].uncollected_ns), (10, 5150 - 180));
    let marked = ["run", "run/step"].map(|path| report.span(path).unwrap().total.incomplete);
    assert_eq!(marked, [true, false]);
}

#[test]
fn impossible_times_add_nothing_and_mark_their_span() {
    let host = [("good", [1, 100, 200]), ("bad", [2, 300, 400])];
    let report = report_of(&[[1, 150, 160], [2, 350, 340], [2, 0, 390], [2, 500, 505]], &host);
    assert_times(&report, &[("good", 10), ("bad", 5)]);
    let marked = ["good", "bad"].map(|path| report.span(path).unwrap().total.incomplete);
    assert_eq!((marked, report.stats.bad_times), ([false, true], 2));
}

#[test]
fn unescaped_quotes_in_a_label_do_not_move_the_numbers() {
    let report = report_of(&[[1, 150, 160]], &[(r#"open("a", "b", 3)"#, [1, 100, 200])]);
    assert_eq!((report.spans[0].total.gpu_ns, report.spans[0].cpu_ns), (10, 100));
    assert!(report.spans[0].name().ends_with(r#", "b", 3)"#), "{report}");
}

#[test]
fn deep_and_numbered_ranges_stay_within_the_limits() {
    let deep = Vec::from_iter((1..=5000).map(|id| ("f", [id, id, 20_000 - id])));
    let report = report_of(&[[5000, 30_000, 30_010]], &deep);
    let innermost = report.spans.last().unwrap();
    assert_eq!((innermost.path.len(), innermost.entries, innermost.own_gpu_ns), (64, 1, 10));

    let labels = Vec::from_iter(
        (1..=9000).map(|id| (format!("iteration {id}"), [id, id * 10, id * 10 + 5])),
    );
    let host = Vec::from_iter(labels.iter().map(|(label, row)| (&**label, *row)));
    let report = report_of(&Vec::from_iter(labels.iter().map(|it| it.1)), &host);
    assert_eq!((report.spans.len(), report.total.gpu_ns), (4097, 45_000));
}

#[test]
fn ranges_that_a_launching_thread_repeats_give_work_and_no_entries() {
    let own = host_csv(&[("step", [1, 100, 200])]).replace(",7,7,", ",7,8,");
    let repeated = host_csv(&[
        ("repeats the ranges of other threads", [2, 110, 112]),
        ("step", [3, 120, 130]),
        ("step", [4, 220, 230]),
    ]);
    let kernels = kernel_csv(&[[3, 300, 310], [4, 400, 420]]);
    let files = [("kernel_trace.csv", kernels), ("regions_trace.csv", own + &repeated)];
    let report = read(folder_of(&files).path());
    assert_times(&report, &[("step", 30)]);
    let step = &report.spans[0];
    assert_eq!((step.entries, step.cpu_ns, step.occurrences.is_some()), (1, 100, false));
    assert!(has_note(&report, "burn or cubecl"));
}
