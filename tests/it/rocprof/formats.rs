//! Every format, and every way of saving a CSV file, gives the same figures.

use std::collections::BTreeMap;

use tracing_roctx::activity::report::Report;

use super::made_up::{Figures, MadeUp};
use super::{assert_times, folder_of, has_note, host_csv, kernel_csv, read, timeline_of};

fn figures(report: &Report) -> BTreeMap<String, Figures> {
    let spans = report.spans.iter().map(|span| {
        let occurrences = span.occurrences.as_ref().unwrap();
        assert_eq!((occurrences.count, occurrences.gpu_ns), (span.entries, span.total.gpu_ns));
        let figures = Figures {
            gpu_ns: span.total.gpu_ns,
            kernels: span.total.kernels,
            entries: span.entries,
            max_gpu_ns: occurrences.max_ns,
            blocking_calls: span.total.blocking_calls.unwrap_or(0),
        };
        (span.path.join("/"), figures)
    });
    spans.collect()
}

#[test]
fn random_runs_give_their_known_figures_in_every_format() {
    for (seed, has_hip_trace) in (0..12).flat_map(|seed| [(seed, false), (seed, true)]) {
        let (run, folder) = (MadeUp::new(seed, has_hip_trace), tempfile::tempdir().unwrap());
        let paths =
            ["csv", "converted", "1_results.json", "1_results.db"].map(|it| folder.path().join(it));
        run.write_csv(&paths[0], "1");
        MadeUp::write_converted(&[&run], &paths[1]);
        run.write_json(&paths[2]);
        run.write_database(&paths[3]);
        // The last has all four, which are one run.
        for path in paths.iter().map(|it| &**it).chain([folder.path()]) {
            let (report, case) = (read(path), format!("seed {seed}, {}", path.display()));
            assert_eq!(figures(&report), run.figures, "{case}");
            assert_eq!((report.total.gpu_ns, report.processes.len()), (run.gpu_ns, 1), "{case}");
            assert!(!report.total.incomplete, "{case}");
            // What only the HIP trace tells is absent without it, and not 0.
            assert_eq!(report.total.waits, report.total.operations() * u64::from(has_hip_trace));
            assert_eq!(report.total.blocked_ns.is_some(), has_hip_trace);
            assert_eq!(has_note(&report, "--hip-trace"), !has_hip_trace, "{report}");
            let spans = report.spans.iter().chain(&report.host_spans).chain([&report.unattributed]);
            let stalled_ns: u64 = spans.filter_map(|span| span.stalled_ns).sum();
            assert_eq!(stalled_ns, report.total.idle_ns * u64::from(has_hip_trace), "{case}");
        }
        let [csv, json, database] = [0, 2, 3].map(|at| read(&paths[at]).total);
        assert_eq!((csv.bytes, csv.unsized_copies), (0, csv.copies));
        assert_eq!([json.bytes, database.bytes], [4096 * csv.copies; 2]);
    }
}

#[test]
fn a_converted_file_holds_several_processes_whose_ids_are_the_same() {
    let (runs, folder) = ([1, 2].map(|seed| MadeUp::new(seed, true)), tempfile::tempdir().unwrap());
    MadeUp::write_converted(&[&runs[0], &runs[1]], folder.path());
    let report = read(folder.path());
    assert_eq!(Vec::from_iter(report.processes.iter().map(|it| it.pid)), [200, 300]);
    for span in &report.spans {
        let both = runs.iter().filter_map(|run| run.figures.get(&span.path.join("/")));
        assert_eq!(span.total.gpu_ns, both.map(|it| it.gpu_ns).sum::<u64>());
    }
    let events = timeline_of(folder.path());
    let kernels = events.iter().filter(|event| event["cat"] == "kernel");
    assert_eq!(kernels.count() as u64, report.total.kernels);
}

#[test]
fn a_file_that_went_through_a_spreadsheet_reads_the_same() {
    let kernels = kernel_csv(&[[1, 5_000_100, 5_000_400], [2, 5_000_500, 5_000_510]]);
    let ranges =
        host_csv(&[("a;b|c", [2, 5_000_020, 5_000_030]), ("é", [1, 5_000_000, 5_000_090])]);
    let by_line = |text: &str, change: fn(&str) -> String| {
        String::from_iter(text.lines().map(|it| change(it) + "\n"))
    };
    type Form<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let forms: [Form<'_>; 12] = [
        &|text| format!("\u{feff}{text}").into(),
        &|text| text.replace('\n', "\r\n").into(),
        &|text| text.replace('\n', "\r").into(),
        &|text| format!("sep=;\n{}", text.replace(',', ";")).into(),
        &|text| text.replace(',', "\t").into(),
        &|text| text.trim_end().into(),
        &|text| text.replace('\n', "\n,,,,,,\n\n").into(),
        &|text| format!("Trace of Monday, second try\n\n{text}").into(),
        &|text| {
            text.replace("_Timestamp", " TIMESTAMP")
                .replace("Correlation_Id", "correlation_id")
                .into()
        },
        &|text| by_line(text, |line| Vec::from_iter(line.rsplit(',')).join(",")).into(),
        &|text| text.replace(",5000", ",5 000 ").into(),
        &|text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for (index, form) in forms.iter().enumerate() {
        println!("form {index}");
        let files = [("Kernels.CSV", form(&kernels)), ("ranges (1).csv", form(&ranges))];
        assert_times(&read(folder_of(&files).path()), &[("é", 310), ("é/a;b|c", 10)]);
    }
}

const COUNTERS: &str = "Correlation_Id;Dispatch_Id;Agent_Id;Kernel_Name;Counter_Name;Counter_Value";

#[test]
fn counters_without_times_are_kept_and_no_time_is_claimed() {
    let text = format!("{COUNTERS}\n1;1;1;work;FETCH_SIZE;10,5\n2;2;1;work;FETCH_SIZE;1,00E+01\n");
    let report = read(folder_of(&[("7_counter_collection.csv", text)]).path());
    let counter = &report.unattributed.operations[0].counters[0];
    assert_eq!((counter.sum, counter.dispatches, report.total.gpu_ns), (20.5, 2, 0));
    assert!(report.not_measured.unwrap().contains("--kernel-trace"));
}

#[test]
fn the_instances_of_a_counter_in_json_are_one_dispatch() {
    let size = r#"{"x":1,"y":1,"z":1}"#;
    let value =
        |id: u8, value: f64| format!(r#"{{"counter_id":{{"handle":{id}}},"value":{value}}}"#);
    let values = [value(3, 1.5), value(4, 7.0), value(3, 2.0)].join(",");
    let json = format!(
        r#"{{"rocprofiler-sdk-tool":[{{
        "counters":[{{"id":{{"handle":3}},"name":"SQ_WAVES"}},{{"id":{{"handle":4}},"name":"TCC_HIT"}}],
        "kernel_symbols":[{{"kernel_id":9,"formatted_kernel_name":"_Z4workPf.kd"}}],
        "callback_records":{{"counter_collection":[{{"thread_id":7,"records":[{values}],
        "dispatch_data":{{"correlation_id":{{"internal":1}},"start_timestamp":100,"end_timestamp":130,
        "dispatch_info":{{"agent_id":{{"handle":1}},"queue_id":{{"handle":1}},"kernel_id":9,
        "private_segment_size":0,"group_segment_size":0,"workgroup_size":{size},"grid_size":{size}}}}}}}]}}}}]}}"#
    );
    let report = read(folder_of(&[("7_results.json", json)]).path());
    let [kernel] = &report.unattributed.operations[..] else { panic!("{report}") };
    assert_eq!((&*kernel.name, kernel.count, kernel.gpu_ns), ("work(float*)", 1, 30));
    let counters =
        Vec::from_iter(kernel.counters.iter().map(|it| (&*it.name, it.sum, it.dispatches)));
    assert_eq!(counters, [("SQ_WAVES", 3.5, 1), ("TCC_HIT", 7.0, 1)]);
}

#[test]
fn gpus_that_are_counted_by_type_get_their_nodes() {
    let agents = "Logical_Node_Id,Agent_Type,Domain,Location_Id,Product_Name\n\
                  0,CPU,0,0,EPYC\n2,GPU,0,1280,First\n3,GPU,1,29953,Second\n";
    let kernels = kernel_csv(&[[1, 100, 200]]).replace("Agent 1", "GPU 1");
    let report =
        read(folder_of(&[("agent_info.csv", agents), ("kernel_trace.csv", &kernels)]).path());
    let device = &report.devices[0];
    assert_eq!((device.node, device.product.as_deref()), (Some(3), Some("Second")));
    assert_eq!(device.pci_address.as_deref(), Some("0001:75:00.1"));
}

#[test]
fn a_batch_of_copies_has_its_time_once() {
    let header = "Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
    let text = header.to_owned() + &"MEMORY_COPY_DEVICE_TO_DEVICE,1,2,5,1000,1300\n".repeat(3);
    let total = read(folder_of(&[("memory_copy_trace.csv", text)]).path()).total;
    assert_eq!((total.copies, total.gpu_ns, total.estimates), (3, 300, 3));
}
