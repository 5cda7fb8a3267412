//! Which process a report is about.

use std::fmt;

/// A process, over the time that a report covers.
///
/// `Display` gives `rank 3 on node7`, or `pid 4242 on node7` where there is no rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Process {
    /// The machine's name. rocprofv3's CSV files lack it, so for them it is their folder's name.
    pub host: String,
    /// The process id, or 0 if rocprofv3's files lack it.
    pub pid: u32,
    /// The rank, from the variables of an MPI launcher, `torchrun` or Slurm.
    pub rank: Option<u32>,
    /// The number of ranks in its job.
    pub ranks: Option<u32>,
    /// When the totals began, or were last reset, in nanoseconds since 1970. rocprofv3's files
    /// have no date, so for them it counts from the machine's start.
    pub started_unix_ns: u64,
    /// The time from then until the report was made.
    pub elapsed_ns: u64,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = crate::base::text::printable(&self.host);
        match self.rank {
            Some(rank) => write!(f, "rank {rank} on {host}"),
            None if self.pid == 0 => write!(f, "a process on {host}"),
            None => write!(f, "pid {} on {host}", self.pid),
        }
    }
}
