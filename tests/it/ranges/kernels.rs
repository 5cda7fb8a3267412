//! Ranges and kernels together, in AMD's rocprofv3 on the simulated GPU.

use tracing::{info, info_span};

use crate::ranges::harness::{files_ending, install};
use crate::support::gpu::{Gpu, Sim, bridge};
use crate::support::required_path;

/// The kernels' names in order, without HIP's own.
fn kernel_names(options: &[&str], capture: &str, body: impl FnOnce(Gpu)) -> Option<Vec<String>> {
    let (rocm, output) = (required_path("TEST_ROCM_DIR"), tempfile::tempdir().unwrap());
    Sim::bare("only")
        .env("ROCM_PATH", &rocm)
        .env("LD_LIBRARY_PATH", rocm.join("lib"))
        .env("HSA_TOOLS_LIB", bridge())
        .env("TRACING_ROCTX_CAPTURE", capture)
        .under([rocm.join("bin/rocprofv3")])
        .under(options)
        .under(["--kernel-trace", "--kernel-rename", "--output-format", "csv", "-o", "run", "-d"])
        .under([output.path().to_str().unwrap(), "--"])
        .run(|| {
            install(|layer| layer.with_fields(true).with_thread_names(true));
            let gpu = Gpu::open();
            body(gpu);
            gpu.wait_for_device();
        })?;
    let mut table =
        csv::Reader::from_path(&files_ending(output.path(), "kernel_trace.csv")[0]).unwrap();
    let headers = table.headers().unwrap().clone();
    let column = |name| headers.iter().position(|header| header == name).unwrap();
    let mut rows: Vec<_> = table.records().map(Result::unwrap).collect();
    rows.sort_by_key(|row| row[column("Dispatch_Id")].parse::<u64>().unwrap());
    let ours = rows.iter().filter(|row| &row[column("Grid_Size_X")] != "26624");
    Some(ours.map(|row| row[column("Kernel_Name")].to_owned()).collect())
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_renames_kernels_by_span_and_never_by_event() {
    for options in [&[][..], &["--marker-trace"]] {
        let Some(names) = kernel_names(options, "", |gpu| {
            info_span!("matmul").in_scope(|| {
                info!("cache miss");
                gpu.work(10);
            });
            gpu.work(10);
            let (a, _b) = (info_span!("a").entered(), info_span!("b").entered());
            drop(a);
            gpu.work(10);
        }) else {
            return;
        };
        assert_eq!(names, ["matmul", "work", "b"]);
    }
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_records_only_the_kernels_of_a_window() {
    for options in [&["--marker-trace"][..], &["--marker-trace", "--selected-regions"]] {
        let Some(names) = kernel_names(options, "step:skip=100,take=5", |gpu| {
            (0..1000).for_each(|n| info_span!("step", n).in_scope(|| gpu.work(10)));
        }) else {
            return;
        };
        assert_eq!(names, (100..105).map(|n| format!("step{{n={n}}}")).collect::<Vec<_>>());
    }
}
