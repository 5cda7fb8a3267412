//! Files that are cut, foreign, empty or past a limit.

use tracing_roctx::activity::report::Report;

use super::made_up::MadeUp;
use super::{KERNELS, assert_times, folder_of, has_note, host_csv, kernel_csv, read};

#[track_caller]
fn assert_refused(name: &str, content: impl AsRef<[u8]>, cause: &str) {
    let folder = folder_of(&[(name, content)]);
    let error = Report::from_rocprof(folder.path().join(name)).unwrap_err();
    let text = error.to_string();
    assert!(error.is_invalid() && text.contains(name) && text.contains(cause), "{text}");
}

#[test]
fn a_bad_file_gets_an_error_that_names_it_and_the_cause() {
    let good = kernel_csv(&[[1, 1_230_000_000_000_001, 1_230_000_000_000_501]]);
    let name = "7_kernel_trace.csv";
    assert_refused(name, "", "is empty");
    assert_refused("7_results.db", "", "is empty");
    assert_refused(name, format!("{KERNELS}\n"), "no rows");
    assert_refused(name, &good[..30], "no header row with Kernel_Name");
    assert_refused(name, &good[..good.len() - 25], "line 2: the row is cut short");
    let rounded = good.replace("1230000000000001", "1.23E+15").replace('\n', "\r\n\r\n");
    assert_refused(
        name,
        rounded,
        "line 3: Start_Timestamp is \"1.23E+15\", not a whole number. A spreadsheet",
    );
    assert_refused(name, good.replace("Agent 1", "Agent"), "Agent_Id is \"Agent\"");
    assert_refused(name, good.replace(",work,", ",work,x,"), "more fields than the header");
    assert_refused(name, good.replace("Kind", "end timestamp"), "more than one column");
    assert_refused(name, format!("{good}\"{}", "x".repeat(5 << 20)), "limit of 4 MiB");
    assert_refused("losses.csv", "step,loss\n1,0.5\n", "neither a saved report nor");
    assert_refused("config.json", "{\"layers\": 3}", "neither a saved report nor");
    assert_refused("7_results.json.gz", [0x1f, 0x8b, 8, 0], "unpack it first");
    assert_refused(
        "7_results.json",
        "{\"rocprofiler-sdk-tool\": 3}",
        "not the JSON that rocprofv3 writes",
    );
    assert_refused("7_results.json", "{\"rocprofiler-sdk-tool\": [{}]}", "no kernels, copies");
    assert_refused("7_results.db", "text", "not a database");
}

#[test]
fn a_missing_path_a_foreign_database_and_a_huge_file_are_refused() {
    let folder = folder_of(&[("notes.txt", "hello")]);
    let error_of =
        |name: &str| Report::from_rocprof(folder.path().join(name)).unwrap_err().to_string();
    assert!(error_of("missing").contains("missing: No such file"));
    assert!(error_of("").contains("found no saved report"));
    let database = rusqlite::Connection::open(folder.path().join("shop.db")).unwrap();
    database.execute_batch("CREATE TABLE kernels (name)").unwrap();
    assert!(error_of("shop.db").contains("shop.db: it is a database, but not rocprofv3's"));
    // In a folder, it is just an unrelated file.
    assert!(error_of("").contains("found no saved report"));
    let huge = std::fs::File::create(folder.path().join("7_results.json")).unwrap();
    huge.set_len(65 << 30).unwrap();
    assert!(error_of("7_results.json").contains("limit of 64 GiB"));
}

#[test]
fn a_file_cut_anywhere_but_between_rows_is_refused() {
    let (run, folder) = (MadeUp::new(3, true), tempfile::tempdir().unwrap());
    run.write_csv(folder.path(), "7");
    run.write_json(&folder.path().join("7_results.json"));
    run.write_database(&folder.path().join("7_results.db"));
    for file in Vec::from_iter(folder.path().read_dir().unwrap().map(|it| it.unwrap().path())) {
        let whole = std::fs::read(&file).unwrap();
        let is_csv = file.extension().unwrap() == "csv";
        for length in
            (0..whole.len()).step_by(whole.len() / 40).chain(whole.len() - 20..whole.len())
        {
            if !(is_csv && whole[length.saturating_sub(1)..=length].contains(&b'\n')) {
                std::fs::write(&file, &whole[..length]).unwrap();
                let result = Report::from_rocprof(&file).map(|report| report.total);
                let error = result.expect_err(&format!("{length} bytes of {}", file.display()));
                assert!(error.to_string().contains(file.to_str().unwrap()), "{error}");
            }
        }
    }
}

#[test]
fn a_damaged_file_among_many_is_named_and_marks_the_result() {
    let cut = kernel_csv(&[[1, 500, 600], [1, 700, 800]]);
    for (name, content) in [
        ("8_kernel_trace.csv", &cut[..cut.len() - 7]),
        ("7_hip_api_trace.csv", &(host_csv(&[("hipFree", [5, 110, 120])]) + "HIP")),
        ("8_results.json", "{\"rocprofiler-sdk-tool\":[{"),
        ("8_results.db", ""),
        ("gpu-8.json", "{\"format\":\"tracing-roctx-report\",\"version\":1,"),
    ] {
        let report = read(
            folder_of(&[
                ("7_kernel_trace.csv", &*kernel_csv(&[[1, 150, 160]])),
                ("7_marker_api_trace.csv", &host_csv(&[("step", [1, 100, 200])])),
                (name, content),
            ])
            .path(),
        );
        assert_times(&report, &[("step", 10)]);
        assert_eq!((report.total.gpu_ns, report.total.blocking_calls), (10, None));
        assert!(report.spans[0].total.incomplete && has_note(&report, name), "{report}");
        assert_eq!(has_note(&report, "--hip-trace"), name != "7_hip_api_trace.csv");
    }
}

#[test]
fn reading_a_database_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("7_results.db");
    MadeUp::new(1, true).write_database(&file);
    let before = std::fs::read(&file).unwrap();
    read(&file);
    assert_eq!(
        (std::fs::read(&file).unwrap(), folder.path().read_dir().unwrap().count()),
        (before, 1)
    );
}
