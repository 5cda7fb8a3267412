//! The simulator's log of what the GPUs really did.

use std::path::Path;

use crate::support::events::Event;

/// One line of the simulator's log.
#[derive(Clone, Debug, PartialEq)]
pub struct Truth {
    /// HIP does fills and some copies with kernels.
    pub is_kernel: bool,
    /// Counted over all GPUs, visible or not.
    pub gpu: u64,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// Work-items or bytes.
    pub size: u64,
}

/// What the GPUs have done so far, without the kernels that HIP runs as it starts.
pub fn truth() -> Vec<Truth> {
    read_log(Path::new(&std::env::var_os("SIMGPU_LOG").expect("a child on the simulator")))
}

pub fn read_log(path: &Path) -> Vec<Truth> {
    const START_UP_ITEMS: u64 = 26_624;
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [gpu, start_ns, end_ns, size] = [1, 3, 4, 5].map(|at| words[at].parse().unwrap());
        let is_kernel = words[0] == "kernel";
        Truth { is_kernel, gpu, start_ns, duration_ns: end_ns - start_ns, size }
    });
    lines.filter(|line| !(line.is_kernel && line.size == START_UP_ITEMS)).collect()
}

/// Asserts that `ops` are all that the GPUs did, each with its exact duration.
#[track_caller]
pub fn assert_equal_to_truth(ops: &[Event]) {
    let mut seen: Vec<u64> = ops.iter().map(|op| op.number("duration_ns")).collect();
    let mut real: Vec<u64> = truth().iter().map(|line| line.duration_ns).collect();
    seen.sort_unstable();
    real.sort_unstable();
    assert_eq!(seen.len(), real.len(), "operations reported and done");
    assert_eq!(seen.iter().zip(&real).find(|(seen, real)| seen != real), None);
}
