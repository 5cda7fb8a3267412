//! Says what a run's files lack, and which of rocprofv3's options would record it.
//!
//! A note has no counts or names, so that a merge of many processes has it once.

use super::calls;
use super::nesting::NONE;
use super::tie::{Launch, Run};

impl Run {
    pub(crate) fn notes(&self) -> Vec<&'static str> {
        let (trace, nesting) = (&self.trace, &self.nesting);
        let has_work = !self.ops.is_empty();
        let has_kernels = self.ops.iter().any(|op| self.is_kernel(op));
        let has_copies = self.ops.iter().any(|op| !self.is_kernel(op));
        let has_ranges = !nesting.ranges.is_empty();
        let has_untied = self.ops.iter().any(|op| op.launch == Launch::UNKNOWN);
        let has_work_in_ranges = self.ops.iter().any(|op| op.launch.range != NONE);
        let has_hip_calls = trace.has_hip_calls;
        let may_copy =
            !has_hip_calls || trace.functions.values().iter().any(|it| calls::is_copy(it));
        let notes = [
            (
                has_work && !has_ranges,
                "The files have no ranges, so all work is unattributed: add RoctxLayer to the \
                 program, and --marker-trace to rocprofv3.",
            ),
            (
                has_ranges && has_untied && !has_hip_calls && !has_work_in_ranges,
                "No work has the id of a range, as before ROCm 7.0, so all is unattributed: add \
                 --hip-trace to rocprofv3.",
            ),
            (
                has_untied && !has_hip_calls && has_work_in_ranges,
                "Unattributed work was launched outside all ranges, or in one that the files lack: \
                 add --hip-trace to rocprofv3 to tell which.",
            ),
            (
                has_untied && has_hip_calls,
                "Some work is unattributed because its launching call is not in the files. After \
                 --sys-trace or --hsa-trace, hsa_api_trace.csv is needed too.",
            ),
            (
                has_work && !has_hip_calls,
                "Launch times, stalls and blocking calls are not known: add --hip-trace to rocprofv3.",
            ),
            (
                has_copies && !has_kernels,
                "The files have no kernels: add --kernel-trace to rocprofv3.",
            ),
            (
                has_kernels && !has_copies && may_copy,
                "The files have no copies, so any would count as idle time: add \
                 --memory-copy-trace to rocprofv3.",
            ),
            (
                has_work && !trace.counters.is_empty(),
                "rocprofv3 runs kernels one at a time while it collects counters, so overlap and \
                 idle time are not the program's own: time a run without --pmc.",
            ),
            (
                !trace.repeating_threads.is_empty(),
                "Occurrences and stalls are not known for work that burn or cubecl launched: \
                 ActivityLayer's own report has them.",
            ),
            (
                trace.lacks_labels,
                "This version of `rocpd convert` left out the ranges' labels: read the database.",
            ),
            (
                nesting.has_overlapping_started,
                "Some ranges of roctxRangeStart overlap others without nesting, and are not spans.",
            ),
            (
                nesting.is_ambiguous,
                "Some ranges overlap without nesting, and the files do not tell which came from \
                 roctxRangeStart, so work may be under the wrong span: try --output-format json.",
            ),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect()
    }

    /// Whether work may be under other spans than those that launched it.
    pub(crate) fn is_doubtful(&self) -> bool {
        self.nesting.is_ambiguous
    }
}
