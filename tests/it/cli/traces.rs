//! Small runs in the form of rocprofv3's CSV files.

use std::fmt::Write;
use std::path::Path;

pub const KERNELS: &str = "7_kernel_trace.csv";
pub const RANGES: &str = "7_marker_api_trace.csv";

/// Writes `steps` ranges named `step`. Each has an `adam` of 100 µs, and a range `forward` with a
/// `matmul` of `matmul_ns`.
pub fn write_trace(folder: &Path, steps: u64, matmul_ns: u64) {
    let mut kernels = "Kind,Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,\
                       Correlation_Id,Start_Timestamp,End_Timestamp\n"
        .to_owned();
    let mut ranges =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"
            .to_owned();
    for step in 0..steps {
        let (id, start) = (2 * step + 1, 5_000_000_001 + step * 1_000_003);
        for (range, kernel, id, offset, cpu_ns, gpu_ns) in [
            ("forward", "matmul", id + 1, 1_000, 5_000, matmul_ns),
            ("step", "adam", id, 0, 990_000, 100_000),
        ] {
            let (start, kernel_id) = (start + offset, id % 2 + 1);
            let end = start + cpu_ns;
            writeln!(ranges, "MARKER_CORE_RANGE_API,{range},7,7,{id},{start},{end}").unwrap();
            let start = start + if kernel == "adam" { 800_000 } else { 7_000 };
            let end = start + gpu_ns;
            writeln!(
                kernels,
                "KERNEL_DISPATCH,Agent 1,1,7,{id},{kernel_id},{kernel},{id},{start},{end}"
            )
            .unwrap();
        }
    }
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join(KERNELS), kernels).unwrap();
    std::fs::write(folder.join(RANGES), ranges).unwrap();
}
