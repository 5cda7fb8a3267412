//! Finds out which process this is: its host, id and rank.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::base::{env, os, status};
use crate::report::Process;

/// The variables that hold a rank and the number of ranks. A launcher comes before those that
/// can start it, since their variables are inherited: `srun torchrun` has one Slurm task per node.
const LAUNCHERS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// This process, for a report that begins now.
pub(super) fn current() -> Process {
    let launcher = LAUNCHERS.iter().find_map(|(rank, ranks)| Some((number(rank)?, ranks)));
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

fn number(variable: &str) -> Option<u32> {
    let value = env::text(variable)?;
    let number = value.parse().ok();
    if number.is_none() {
        // Not on stderr: `RANK=-1` is a common way to say that there is only one process.
        status::note(format!("{variable}={value:?} is ignored: it is not a whole number from 0"));
    }
    number
}
