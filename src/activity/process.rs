//! Finds out which process this is: its host, id and rank.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::base::{env, os, status};
use crate::report::Process;

/// The variables that hold a rank and the number of ranks. A launcher comes before those that
/// can start it, since their variables are inherited: `srun mpirun` has one Slurm task per node.
const LAUNCHERS: [(&str, &str); 8] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    PYTORCH,
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    // These two have no count of their own.
    ("PALS_RANKID", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];
const PYTORCH: (&str, &str) = ("RANK", "WORLD_SIZE");

/// This process, for a report that begins now.
pub(super) fn current() -> Process {
    let launcher = launchers().find_map(|(rank, ranks)| Some((number(rank)?, ranks)));
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    Process {
        host: os::host_name().unwrap_or_else(|| "localhost".into()),
        pid: std::process::id(),
        rank: launcher.map(|(rank, _)| rank),
        ranks: launcher.and_then(|(_, ranks)| number(ranks)),
        started_unix_ns: since_1970.as_nanos().try_into().unwrap_or(u64::MAX),
        elapsed_ns: 0,
    }
}

/// `RANK` is a node's number where a job system sets it and runs `mpirun`. It is a worker's where
/// `mpirun` starts `torchrun`, or another launcher that makes more ranks than MPI has.
fn launchers() -> impl Iterator<Item = (&'static str, &'static str)> {
    let mpi_ranks = || LAUNCHERS[..2].iter().find_map(|(_, ranks)| number(ranks));
    let has_more_ranks = || number(PYTORCH.1).zip(mpi_ranks()).is_some_and(|(its, mpi)| its > mpi);
    let is_innermost = env::text("TORCHELASTIC_RUN_ID").is_some() || has_more_ranks();
    is_innermost.then_some(PYTORCH).into_iter().chain(LAUNCHERS)
}

fn number(variable: &str) -> Option<u32> {
    let value = env::text(variable)?;
    let number = value.parse().ok();
    if number.is_none() {
        // Not on stderr: `RANK=-1` is a common way to say that there is only one process.
        status::note(format!("{variable}={value:?} is ignored: it is not a whole number from 0"));
    }
    number
}
