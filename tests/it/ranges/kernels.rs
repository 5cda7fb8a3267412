//! Ranges and kernels together, in AMD's rocprofv3 on the simulated GPU.

use std::collections::HashMap;
use std::path::Path;
use std::sync::mpsc;

use tracing::{info, info_span};

use crate::ranges::harness::{Row, Trace, files_ending, install, rows_of_csv};
use crate::support::gpu::{Gpu, Sim, Source, bridge, repeats};
use crate::support::{in_child, required_path};

/// Runs `body` under rocprofv3. Gives the ranges, and a row for each kernel that is not HIP's own.
fn profile(options: &[&str], capture: &str, body: impl FnOnce(Gpu)) -> Option<(Trace, Vec<Row>)> {
    let (rocm, output) = (required_path("TEST_ROCM_DIR"), tempfile::tempdir().unwrap());
    let mut sim =
        Sim::bare("only").env("ROCM_PATH", &rocm).env("LD_LIBRARY_PATH", rocm.join("lib"));
    if !Source::RealSdk.is_registered() {
        sim = sim.env("HSA_TOOLS_LIB", bridge());
    }
    let run = sim
        .env("TRACING_ROCTX_CAPTURE", capture)
        .under([rocm.join("bin/rocprofv3")])
        .under(options)
        .under(["--kernel-trace", "--output-format", "csv", "-o", "run", "-d"])
        .under([output.path().to_str().unwrap(), "--"])
        .run(|| {
            let _guard = tracing_roctx::exit_guard();
            install(|layer| layer.with_fields(true).with_thread_names(true));
            let gpu = Gpu::open();
            body(gpu);
            gpu.wait_for_device();
        })?;
    let (rows, kernels) = (rows_of_csv(output.path()), kernels(output.path()));
    Some((Trace { run, rows, log: String::new(), output }, kernels))
}

/// In the order of their launches.
fn kernels(folder: &Path) -> Vec<Row> {
    let mut table = csv::Reader::from_path(&files_ending(folder, "kernel_trace.csv")[0]).unwrap();
    let mut rows: Vec<HashMap<String, String>> = table.deserialize().map(Result::unwrap).collect();
    rows.retain(|row| row["Grid_Size_X"] != "26624");
    rows.sort_by_key(|row| row["Dispatch_Id"].parse::<u64>().unwrap());
    let kernels = rows.iter().map(|row| {
        let [start, end, thread] =
            ["Start_Timestamp", "End_Timestamp", "Thread_Id"].map(|it| row[it].parse().unwrap());
        Row { start, end, thread, label: row["Kernel_Name"].clone() }
    });
    kernels.collect()
}

fn kernel_names(options: &[&str], capture: &str, body: impl FnOnce(Gpu)) -> Option<Vec<String>> {
    let (_, kernels) = profile(&[options, &["--kernel-rename"]].concat(), capture, body)?;
    Some(kernels.into_iter().map(|kernel| kernel.label).collect())
}

#[test]
#[ignore = "needs AMD's rocprofv3 in TEST_ROCM_DIR"]
fn amd_build_nests_a_worker_pools_kernels_in_their_ranges() {
    const WORKERS: usize = 4;
    const JOBS_EACH: usize = 3;
    for _ in 0..if in_child() { 1 } else { repeats(1) } {
        let Some((mut trace, kernels)) = profile(&["--marker-trace"], "", |gpu| {
            let (done, results) = mpsc::channel();
            for done in vec![done; WORKERS] {
                let (jobs, queue) = mpsc::channel();
                let worker = std::thread::Builder::new().name("pool".into()).spawn(move || {
                    let (_worker, stream) = (info_span!("worker").entered(), gpu.stream());
                    for () in queue {
                        info_span!("job").in_scope(|| {
                            for step in [info_span!("forward"), info_span!("backward")] {
                                let _step = step.enter();
                                gpu.work_on(stream, 100);
                                gpu.wait_for(stream);
                            }
                        });
                        done.send(()).unwrap();
                    }
                });
                worker.unwrap();
                (0..JOBS_EACH).for_each(|_| jobs.send(()).unwrap());
                // The worker is still waiting for jobs, inside its span, as the program ends.
                std::mem::forget(jobs);
            }
            assert_eq!(results.iter().take(WORKERS * JOBS_EACH).count(), WORKERS * JOBS_EACH);
        }) else {
            continue;
        };
        trace.rows.extend(kernels);
        trace.rows.sort();
        let jobs = ["job(forward(work) backward(work))"; JOBS_EACH].join(" ");
        assert_eq!(trace.outlines(), vec![format!("*thread: pool worker({jobs})"); WORKERS]);
        assert_eq!(trace.run.warnings(), [""; 0]);
    }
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
