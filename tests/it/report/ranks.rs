//! Several processes, their files, and the merged report.

use tracing::info_span;
use tracing_roctx::activity::report::Report;

use crate::report::{names_in, start};
use crate::support::gpu::{Gpu, Sim, Source};

/// One machine, and no interface but the loopback.
const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none -n 4 \
                      --mca plm isolated --mca oob_tcp_if_include lo --mca btl self,vader";

fn four_ranks(source: Source) {
    let folder = tempfile::tempdir().unwrap();
    let template = format!("{0}/gpu-{{rank}}.json:{0}/plain.txt", folder.path().display());
    let sim = Sim::new(source).gpus(2).env("TRACING_ROCTX_REPORT", template);
    // As job scripts do: each rank sees one GPU, and calls it 0.
    let choose = r#"ROCR_VISIBLE_DEVICES=$((OMPI_COMM_WORLD_RANK % 2)) exec "$@""#;
    let sim = sim.under(MPIRUN.split_whitespace()).under(["sh", "-c", choose, "sh"]);
    let Some(run) = sim.run(|| {
        let _guard = start();
        let rank: u32 = std::env::var("OMPI_COMM_WORLD_RANK").unwrap().parse().unwrap();
        let gpu = Gpu::open();
        for _ in 0..10 {
            let _step = info_span!("step").entered();
            info_span!("forward").in_scope(|| gpu.work(if rank == 2 { 900 } else { 500 }));
            info_span!("backward").in_scope(|| gpu.work(1000 + 10 * rank));
        }
        gpu.wait_for_device();
    }) else {
        return;
    };
    assert_eq!(run.warnings(), [""; 0]);

    let saved = [0, 1, 2, 3].map(|rank| format!("gpu-{rank}.json"));
    let tables = [0, 1, 2, 3].map(|rank| format!("plain.rank{rank}.txt"));
    assert_eq!(names_in(folder.path()), [saved.clone(), tables].concat());
    let mut all = Report::default();
    for name in saved {
        let report = Report::load(folder.path().join(name)).unwrap();
        assert_eq!(report.devices[0].ordinal, Some(0));
        all.merge(&report).unwrap();
    }
    println!("{all}");

    let log = sim.truth();
    assert_eq!((log.len(), all.total.kernels), (80, 80));
    assert_eq!(all.devices.len(), 2);
    for (gpu, device) in (0..).zip(&all.devices) {
        let ns = log.iter().filter(|line| line.gpu == gpu).map(|line| line.duration_ns).sum();
        assert_eq!((device.processes, device.gpu_ns), (2, ns));
    }
    for (path, rank, ns) in
        [("step", 2, 19_200_000), ("step/forward", 2, 9_000_000), ("step/backward", 3, 10_300_000)]
    {
        let slowest = all.span(path).unwrap().slowest.unwrap();
        assert_eq!((all.processes[slowest.process].rank, slowest.gpu_ns), (Some(rank), ns));
    }
}

#[test]
#[ignore = "needs Debian's openmpi-bin"]
fn four_ranks_under_mpirun() {
    four_ranks(Source::Roctracer);
}

#[test]
#[ignore = "needs TEST_ROCM_DIR and Debian's openmpi-bin"]
fn amd_build_four_ranks_under_mpirun() {
    four_ranks(Source::RealSdk);
}

#[test]
fn the_rank_comes_from_the_innermost_launcher() {
    for (variables, template, expected) in [
        ("", "r{rank}.json", "r0.json"),
        ("PMI_RANK=5", "r{rank}.json", "r5.json"),
        ("SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=3", "r{rank}.json", "r3.json"),
        ("SLURM_PROCID=1 RANK=9", "r{rank}.json", "r9.json"),
        ("SLURM_PROCID=1 RANK=-1", "r{rank}.json", "r1.json"),
        ("SLURM_PROCID=0 SLURM_NTASKS=1", "r.json", "r.json"),
        ("SLURM_PROCID=2 SLURM_NTASKS=4", "r.v2.json", "r.v2.rank2.json"),
        ("RANK=1", "r.trace.json", "r.rank1.trace.json"),
        ("RANK=1", "r", "r.rank1"),
        ("SLURM_PROCID=0 FLUX_TASK_RANK=6 FLUX_JOB_SIZE=8", "r.json", "r.rank6.json"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1", "r.json", "r.json"),
        ("PALS_RANKID=7", "r.json", "r.rank7.json"),
        ("PMIX_RANK=4 SLURM_PROCID=0", "r{rank}.json", "r4.json"),
        ("MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4", "r.json", "r.rank2.json"),
        // `mpirun torchrun`, another launcher under `mpirun`, and `mpirun` on a numbered node.
        ("OMPI_COMM_WORLD_RANK=1 RANK=11 TORCHELASTIC_RUN_ID=none", "r{rank}.json", "r11.json"),
        ("PMI_RANK=1 PMI_SIZE=2 RANK=12 WORLD_SIZE=16", "r{rank}.json", "r12.json"),
        ("PMI_RANK=13 PMI_SIZE=16 RANK=0 WORLD_SIZE=2", "r{rank}.json", "r13.json"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let child = Sim::case(Source::Roctracer, (variables, template)).under(["env"]);
        let child = child.under(variables.split_whitespace());
        let child = child.env("TRACING_ROCTX_REPORT", folder.path().join(template));
        if child.run(|| drop(start())).is_some() {
            assert_eq!(names_in(folder.path()), [expected], "{variables}");
        }
    }
}

#[test]
fn host_and_pid_can_name_folders_and_files() {
    let folder = tempfile::tempdir().unwrap();
    let child = Sim::new(Source::Roctracer)
        .env("TRACING_ROCTX_REPORT", folder.path().join("{host}/{pid}.json"));
    let Some(_) = child.run(|| drop(start())) else { return };
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let folder = folder.path().join(host.trim());
    let [name] = &names_in(&folder)[..] else { panic!() };
    let process = &Report::load(folder.join(name)).unwrap().processes[0];
    assert_eq!((format!("{}.json", process.pid), &*process.host), (name.clone(), host.trim()));
}
