//! One program on the simulated GPU, measured live and by AMD's rocprofv3.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use tracing::{info, info_span};
use tracing_roctx::activity::report::Report;
use tracing_roctx::{ActivityLayer, RoctxLayer};
use tracing_subscriber::prelude::*;

use super::{gpu_times, has_note, read};
use crate::support::gpu::hip::Route;
use crate::support::gpu::{Gpu, Sim, Source, bridge};
use crate::support::{in_child, required_path};

/// Has nested spans with fields, events, a second thread, copies, a fill and a graph.
fn program() {
    let _exit = tracing_roctx::exit_guard();
    let (activity, guard) = ActivityLayer::new();
    let ranges = RoctxLayer::new().with_fields(true).with_lifetime_ranges(true);
    tracing_subscriber::registry().with(ranges).with(activity).init();
    let gpu = Gpu::open();
    let (stream, host, device) =
        (gpu.stream(), gpu.pinned_memory(1 << 20), gpu.device_memory(1 << 20));
    // HIP's start-up kernels run here, outside all spans.
    gpu.work_on(stream, 1);
    gpu.wait_for_device();
    let graph = gpu.capture(stream, || (1..=3).for_each(|micros| gpu.work_on(stream, micros)));
    for n in 1..=3 {
        let _step = info_span!("step", n).entered();
        info_span!("load").in_scope(|| gpu.copy_blocking(host, device, Route::HostToDevice));
        info_span!("forward").in_scope(|| {
            info!(n, "cache miss");
            gpu.work_on(stream, 100 * n);
            info_span!("attention", head = "a b").in_scope(|| gpu.work_on(stream, 70));
            gpu.zero(device, stream);
        });
        info_span!("decode").in_scope(|| gpu.replay(graph, stream));
        gpu.work_on(stream, 5);
        info_span!("wait").in_scope(|| gpu.wait_for(stream));
    }
    let worker = move || info_span!("worker").in_scope(|| gpu.work_on(stream, 40));
    std::thread::spawn(worker).join().unwrap();
    gpu.wait_for_device();
    drop(guard);
}

fn profile(folder: &Path, options: &[&str]) {
    let rocm = required_path("TEST_ROCM_DIR");
    let mut sim =
        Sim::bare(options).env("ROCM_PATH", &rocm).env("LD_LIBRARY_PATH", rocm.join("lib"));
    if !Source::RealSdk.is_registered() {
        sim = sim.env("HSA_TOOLS_LIB", bridge());
    }
    sim.under([rocm.join("bin/rocprofv3")])
        .under(["--marker-trace", "--kernel-trace", "--memory-copy-trace"])
        .under(options)
        .under(["-f", "csv", "json"])
        // With HSA's calls, a strict build aborts over an empty argument as it writes the database.
        .under((!options.contains(&"--hsa-trace")).then_some("rocpd"))
        .under(["-o", "run", "-d", folder.to_str().unwrap(), "--"])
        .run(program);
}

/// The database, the JSON, the CSV files, and those of `rocpd convert`.
fn each_format(folder: &Path) -> [Report; 4] {
    let [database, json, converted] =
        ["run_results.db", "run_results.json", "converted"].map(|it| folder.join(it));
    let mut convert = Command::new(required_path("TEST_ROCM_DIR").join("bin/rocpd"));
    convert.args(["convert", "-f", "csv", "-i"]).arg(&database).arg("-d").arg(&converted);
    assert!(convert.output().unwrap().status.success());
    let files = folder.read_dir().unwrap().map(|it| it.unwrap().path());
    let csv = files.filter(|file| file.extension().is_some_and(|it| it == "csv"));
    let csv = tracing_roctx::activity::report::Reader::new().read(csv).unwrap();
    [read(database), read(json), csv, read(converted)]
}

/// By path: the entries, and the GPU time of the slowest occurrence.
fn occurrences(report: &Report) -> BTreeMap<String, (u64, Option<u64>)> {
    let spans = report.spans.iter();
    spans
        .map(|it| (it.path.join("/"), (it.entries, it.occurrences.as_ref().map(|it| it.max_ns))))
        .collect()
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_gives_the_live_gpu_time_per_span_in_every_format() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("live.json");
    Sim::case(Source::RealSdk, "live").env("TRACING_ROCTX_REPORT", &saved).run(program);
    // Only a HIP that links rocprofiler-register shows its calls.
    let cases: &[&[&str]] = match Source::RealSdk.is_registered() {
        true => &[&[], &["--hip-trace"]],
        false => &[&[]],
    };
    for (index, options) in cases.iter().enumerate() {
        let output = folder.path().join(index.to_string());
        profile(&output, options);
        if in_child() {
            continue;
        }
        let live = Report::load(&saved).unwrap();
        assert_eq!(gpu_times(&live)["step/forward/attention"], 210_000);
        let reports = each_format(&output);
        for report in reports.iter().chain([&read(&output)]) {
            assert_eq!(gpu_times(report), gpu_times(&live), "{options:?}\n{report}\n{live}");
            assert_eq!(occurrences(report), occurrences(&live), "{options:?}");
            assert_eq!(report.total.idle_ns, reports[0].total.idle_ns);
            assert_eq!(report.devices[0].pci_address, live.devices[0].pci_address);
            assert_eq!((report.processes.len(), report.total.incomplete), (1, false), "{report}");
            assert_eq!(has_note(report, "--hip-trace"), options.is_empty(), "{report}");
            let calls = |report: &Report| report.span("step").unwrap().total.blocking_calls;
            assert_eq!(calls(report), calls(&live).filter(|_| !options.is_empty()));
        }
        for report in &reports[..2] {
            let load = report.span("step/load").unwrap();
            assert_eq!(load.total.bytes, 3 << 20);
            assert!(load.calls.iter().all(|call| call.bytes == Some(3 << 20)), "{:?}", load.calls);
        }
    }
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_ties_work_through_the_hsa_call_that_launched_it() {
    let folder = tempfile::tempdir().unwrap();
    profile(folder.path(), &["--hip-trace", "--hsa-trace"]);
    if !in_child() {
        for report in [read(folder.path().join("run_results.json")), read(folder.path())] {
            let times = gpu_times(&report);
            let known = ["step/forward/attention", "step/decode", "worker"].map(|it| times[it]);
            assert_eq!(known, [210_000, 18_000, 40_000]);
            assert_eq!(report.total.waits, report.total.operations());
        }
    }
}
