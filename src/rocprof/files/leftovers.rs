//! Drops the rows that an earlier run left behind.
//!
//! rocprofv3 overwrites only the CSV files that it has rows for. So a second run with the same `-o`
//! and fewer options leaves files of the first, whose ids would tie kernels to the wrong calls.

use rustc_hash::FxHashMap;

use crate::rocprof::trace::{GpuRow, Trace, Work};

/// No copy ends this long before HIP's first call, whatever the clocks' skew.
const MAX_NS_BEFORE_CALLS: u64 = 1_000_000_000;

/// Copies that all end this long before anything else are suspect.
const MAX_NS_BEFORE_REST: u64 = 60_000_000_000;

/// Sets the trace's process to the one that launched its kernels, or else to the latest.
pub(super) fn keep_one_process(trace: &mut Trace, pids_by_thread: &FxHashMap<u32, u32>) {
    let pid_of = |thread: u32| pids_by_thread.get(&thread).copied();
    let launching = trace.details.values().iter().find_map(|it| pid_of(it.thread?));
    let pid = launching.or_else(|| {
        let latest = trace.calls.iter().chain(&trace.ranges).max_by_key(|row| row.start_ns)?;
        pid_of(latest.thread)
    });
    trace.pid = pid;
    if pid.is_none() || pids_by_thread.values().all(|&other| Some(other) == pid) {
        return;
    }
    let is_ours = |thread: u32| pid_of(thread).is_none_or(|other| Some(other) == pid);
    for rows in [&mut trace.calls, &mut trace.ranges, &mut trace.started, &mut trace.marks] {
        rows.retain(|row| is_ours(row.thread));
    }
    trace.edges.retain(|edge| is_ours(edge.row.thread));
    trace.counters.retain(|row| trace.details[row.details].thread.is_none_or(is_ours));
    trace.has_hip_calls &= !trace.calls.is_empty();
    trace.notes.push(
        "Some CSV files are of another process than the kernels beside them, and are left out: \
         give each run a folder of its own, and put %pid% in rocprofv3's -o."
            .into(),
    );
}

/// The file of copies names no process or thread, so only its times can show that it is older.
pub(super) fn check_copies(trace: &mut Trace) {
    let is_copy = |row: &GpuRow| matches!(trace.details[row.details].work, Work::Copy { .. });
    let last_copy_ns = trace.work.iter().filter(|row| is_copy(row)).map(|row| row.end_ns).max();
    let kernels = trace.work.iter().filter(|row| !is_copy(row)).map(|row| row.start_ns);
    let on_host = trace.calls.iter().chain(&trace.ranges).map(|row| row.start_ns);
    let Some((last_copy_ns, first_ns)) = last_copy_ns.zip(kernels.chain(on_host).min()) else {
        return;
    };
    let gap_ns = first_ns.saturating_sub(last_copy_ns);
    let outcome = if trace.has_hip_calls && last_copy_ns != 0 && gap_ns > MAX_NS_BEFORE_CALLS {
        trace.work.retain(|row| !is_copy(row));
        "so they are of an earlier run, and are left out"
    } else if gap_ns > MAX_NS_BEFORE_REST {
        "so they may be of an earlier run, and the idle time wrong"
    } else {
        return;
    };
    trace.notes.push(format!("The copies in the CSV files end long before all else, {outcome}."));
}
