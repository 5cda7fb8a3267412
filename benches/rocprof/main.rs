//! How fast rocprofv3's CSV files are read, beside a pandas script that does the same join.
//!
//! `cargo bench --features rocprof --bench rocprof`
//!
//! `BENCH_PYTHON` names a Python that has pandas. Each figure is the least of three processes' CPU
//! times or peak memory. It fails if a limit is passed.

fn main() {
    #[cfg(target_os = "linux")]
    bench::main();
}

#[cfg(target_os = "linux")]
mod bench {
    use std::collections::BTreeSet;
    use std::fs::File;
    use std::io::{BufWriter, Read, Write};
    use std::path::Path;
    use std::process::{Command, Stdio};

    use tracing_roctx::activity::report::Report;

    const KERNELS: u64 = 1_000_000;
    const MIN_ROWS_PER_SECOND: f64 = 500_000.0;
    const MAX_TENFOLD_RATIO: f64 = 12.0;

    pub fn main() {
        if let Some(folder) = std::env::var_os("BENCH_READ") {
            let report = Report::from_rocprof(folder).unwrap();
            for span in report.spans.iter().filter(|span| span.own_gpu_ns > 0) {
                println!("{} {}", span.path.join("/"), span.own_gpu_ns);
            }
            return;
        }
        let python = std::env::var_os("BENCH_PYTHON").unwrap_or("python3".into());
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/rocprof/join.py");
        let ours = |folder| {
            measure(Command::new(std::env::current_exe().unwrap()).env("BENCH_READ", folder))
        };
        let mut is_within_limits = true;
        println!(
            "| Trace | Kernel rows a second | 10 times the rows | Seconds | pandas | MiB | pandas |"
        );
        println!("|---|---|---|---|---|---|---|");
        for (name, has_hip_trace) in [("Ranges and kernels", false), ("With `--hip-trace`", true)] {
            let [few, many] =
                [KERNELS / 10, KERNELS].map(|count| write_trace(count, has_hip_trace));
            let [small, large] = [&few, &many].map(|folder| ours(folder.path().to_owned()));
            let pandas = measure(Command::new(&python).arg(&script).arg(many.path()));
            assert!(large.lines.len() == 4 && large.lines == pandas.lines, "the results differ");
            let (rate, ratio) = (KERNELS as f64 / large.seconds, large.seconds / small.seconds);
            println!(
                "| {name} | {rate:.0} | {ratio:.1} times as long | {:.2} | {:.2} | {} | {} |",
                large.seconds, pandas.seconds, large.mebibytes, pandas.mebibytes
            );
            is_within_limits &= rate >= MIN_ROWS_PER_SECOND
                && ratio <= MAX_TENFOLD_RATIO
                && large.seconds < pandas.seconds
                && large.mebibytes < pandas.mebibytes;
        }
        assert!(is_within_limits, "a limit was passed");
    }

    struct Cost {
        seconds: f64,
        mebibytes: i64,
        lines: BTreeSet<String>,
    }

    fn measure(command: &mut Command) -> Cost {
        let mut least = Cost { seconds: f64::MAX, mebibytes: i64::MAX, lines: BTreeSet::new() };
        for _ in 0..3 {
            let (mut child, mut text) =
                (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
            child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
            // SAFETY: `rusage` is plain numbers.
            let (mut status, mut usage) = (-1, unsafe { std::mem::zeroed::<libc::rusage>() });
            // SAFETY: both pointers are to live values of the right types.
            unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
            assert_eq!(status, 0, "{command:?} failed");
            let times = [usage.ru_utime, usage.ru_stime];
            let seconds: f64 =
                times.iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
            least = Cost {
                seconds: least.seconds.min(seconds),
                mebibytes: least.mebibytes.min(usage.ru_maxrss / 1024),
                lines: text.lines().map(String::from).collect(),
            };
        }
        least
    }

    /// Steps of 100 kernels in 10 ranges, in the columns of ROCm 7. Kernels have 50 names of 140 bytes.
    fn write_trace(kernel_count: u64, has_hip_trace: bool) -> tempfile::TempDir {
        const HOST: &str =
            "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
        const KERNEL: &str = "Kind,Agent_Id,Queue_Id,Stream_Id,Thread_Id,Dispatch_Id,Kernel_Id,\
            Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,LDS_Block_Size,Scratch_Size,\
            VGPR_Count,Accum_VGPR_Count,SGPR_Count,Workgroup_Size_X,Workgroup_Size_Y,\
            Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z";
        let folder = tempfile::tempdir().unwrap();
        let create = |table: &str, header: &str| {
            let path = folder.path().join(format!("1_{table}_trace.csv"));
            let mut file = BufWriter::new(File::create(path).unwrap());
            writeln!(file, "{header}").unwrap();
            file
        };
        let (mut kernels, mut ranges) = (create("kernel", KERNEL), create("marker_api", HOST));
        let mut calls = has_hip_trace.then(|| create("hip_api", HOST));
        let mut range = |name: &str, id: u64, start: u64, end: u64| {
            writeln!(ranges, r#""MARKER_CORE_RANGE_API","{name}",4242,4242,{id},{start},{end}"#)
                .unwrap();
        };
        let mut random = fastrand::Rng::with_seed(1);
        let (mut id, mut dispatch, mut now, mut gpu_free) = (0, 0, 1_550_000_000_000_000, 0);
        for _ in 0..kernel_count / 100 {
            id += 1;
            let (step_id, step_start) = (id, now);
            for layer in 0..10 {
                (id, now) = (id + 1, now + 500);
                let (range_id, range_start) = (id, now);
                for _ in 0..10 {
                    (id, dispatch, now) = (id + 1, dispatch + 1, now + 6000);
                    if let Some(calls) = &mut calls {
                        let row = r#""HIP_RUNTIME_API_EXT","hipLaunchKernel",4242,4242"#;
                        writeln!(calls, "{row},{id},{},{now}", now - 4000).unwrap();
                    }
                    let (kind, start) = (random.u32(10..60), (now + 3000).max(gpu_free));
                    gpu_free = start + random.u64(1000..10_000);
                    let name = format!(
                        "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{kind}\
                         <float>, std::array<char*, 3ul> >(int, float const*, float*, long)"
                    );
                    let id = if has_hip_trace { id } else { range_id };
                    writeln!(
                        kernels,
                        "\"KERNEL_DISPATCH\",\"Agent 2\",1,0,4242,{dispatch},{kind},\"{name}\",{id},\
                         {start},{gpu_free},512,0,32,0,48,256,1,1,{},1,1",
                        4096 << random.u32(..8)
                    )
                    .unwrap();
                }
                now += 500;
                range(
                    ["attention", "mlp", "norm", "residual"][layer % 4],
                    range_id,
                    range_start,
                    now,
                );
            }
            range("step", step_id, step_start, now + 500);
            now += 1000;
        }
        folder
    }
}
