//! Runs part of a test under AMD's rocprofv3, and finds the ranges around each kernel's launch.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use tracing_roctx::RoctxLayer;
use tracing_subscriber::prelude::*;

use crate::support::gpu::{Sim, Source, bridge};
use crate::support::required_path;

/// Each run compiles its kernels anew.
pub const PATIENCE: Duration = Duration::from_secs(1800);

type Row = HashMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kernel {
    /// Span names, joined by `/`.
    pub path: String,
    pub name: String,
    pub duration_ns: u64,
}

/// The kernels of `body`, on two GPUs, without HIP's own.
pub fn profile(case: &str, body: impl FnOnce()) -> Option<Vec<Kernel>> {
    let (rocm, output) = (required_path("TEST_ROCM_DIR"), tempfile::tempdir().unwrap());
    let mut sim = Sim::bare(case).env("ROCM_PATH", &rocm).env("LD_LIBRARY_PATH", rocm.join("lib"));
    if !Source::RealSdk.is_registered() {
        sim = sim.env("HSA_TOOLS_LIB", bridge());
    }
    let run = sim
        .gpus(2)
        .timeout(PATIENCE)
        .under([rocm.join("bin/rocprofv3")])
        .under(["--marker-trace", "--kernel-trace", "--output-format", "csv", "-o", "run", "-d"])
        .under([output.path().to_str().unwrap(), "--"])
        .run(|| {
            let _guard = tracing_roctx::exit_guard();
            let subscriber = tracing_subscriber::registry().with(RoctxLayer::new());
            subscriber.with(tracing_roctx_burn::layer([0, 1])).init();
            body();
        })?;
    assert_eq!(run.warnings(), [""; 0]);

    let ranges = rows(&output.path().join("run_marker_api_trace.csv"));
    let mut kernels = rows(&output.path().join("run_kernel_trace.csv"));
    kernels.retain(|row| !row["Kernel_Name"].starts_with("__amd_rocclr"));
    let kernel = |row: &Row| {
        let (start, end) = times(row);
        Kernel {
            path: path(row, &ranges),
            name: row["Kernel_Name"].clone(),
            duration_ns: end - start,
        }
    };
    Some(kernels.iter().map(kernel).collect())
}

/// A kernel has the correlation id of the innermost range around its launch.
fn path(kernel: &Row, ranges: &[Row]) -> String {
    let Some(inner) = ranges.iter().find(|it| it["Correlation_Id"] == kernel["Correlation_Id"])
    else {
        return String::new();
    };
    let (start, end) = times(inner);
    let mut around: Vec<&Row> =
        ranges.iter().filter(|it| it["Thread_Id"] == inner["Thread_Id"]).collect();
    around.retain(|range| times(range).0 <= start && end <= times(range).1);
    around.sort_by_key(|range| times(range));
    Vec::from_iter(around.iter().map(|range| &*range["Function"])).join("/")
}

fn times(row: &Row) -> (u64, u64) {
    (row["Start_Timestamp"].parse().unwrap(), row["End_Timestamp"].parse().unwrap())
}

fn rows(file: &Path) -> Vec<Row> {
    csv::Reader::from_path(file).unwrap().deserialize().map(Result::unwrap).collect()
}
