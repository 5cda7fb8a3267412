//! Which process a report is about.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::base::{env, status};
use crate::sys;

/// The variables that hold a rank and the number of ranks. A launcher comes before those that
/// can start it, since their variables are inherited: `srun torchrun` has one Slurm task per node.
const LAUNCHERS: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("RANK", "WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// A process, over the time that a report covers.
///
/// `Display` gives `rank 3 on node7`, or `pid 4242 on node7` where there is no rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Process {
    /// The machine's name.
    pub host: String,
    /// The process id.
    pub pid: u32,
    /// The rank, from Open MPI, MPICH, `RANK` or Slurm.
    pub rank: Option<u32>,
    /// The number of ranks in its job.
    pub ranks: Option<u32>,
    /// When the totals began, or were last reset, in nanoseconds since 1970.
    pub started_unix_ns: u64,
    /// The time from then until the report was made.
    pub elapsed_ns: u64,
}

impl Process {
    pub(super) fn current() -> Self {
        let launcher = LAUNCHERS.iter().find_map(|(rank, ranks)| Some((number(rank)?, ranks)));
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            host: sys::host_name().unwrap_or_else(|| "localhost".into()),
            pid: std::process::id(),
            rank: launcher.map(|(rank, _)| rank),
            ranks: launcher.and_then(|(_, ranks)| number(ranks)),
            started_unix_ns: since_1970.as_nanos().try_into().unwrap_or(u64::MAX),
            elapsed_ns: 0,
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = crate::base::text::printable(&self.host);
        match self.rank {
            Some(rank) => write!(f, "rank {rank} on {host}"),
            None => write!(f, "pid {} on {host}", self.pid),
        }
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
