//! The two layouts of a timeline, and the text around their events.

use std::path::Path;

use crate::export::format::known_ending;
use crate::report::Process;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    /// A bare list of events, which Perfetto opens even without its closing bracket. Scripts read
    /// it, so it gets no new kinds of slice.
    List,
    /// An object with the categories of PyTorch's profiler, Kineto, which HTA and TraceLens need.
    Kineto,
}

impl Layout {
    pub(super) fn of(path: &Path) -> Self {
        match known_ending(path) {
            Some((_, ".trace.json")) => Self::List,
            _ => Self::Kineto,
        }
    }

    pub(super) fn open(self, out: &mut Vec<u8>, process: &Process) {
        if self == Self::List {
            return out.extend_from_slice(b"[\n");
        }
        let rank = process.rank.unwrap_or(0);
        let ranks = process.ranks.map(|it| format!(",\"world_size\":{it}")).unwrap_or_default();
        // HTA finds the rank only with a space before it.
        let job = format!("\"distributedInfo\":{{\"rank\": {rank}{ranks}}}");
        out.extend(format!("{{\"schemaVersion\":1,{job},\"traceEvents\":[\n").bytes());
    }

    /// `out` must end in an event.
    pub(super) fn close(self, out: &mut Vec<u8>) {
        out.truncate(out.len().saturating_sub(",\n".len()));
        out.extend_from_slice(if self == Self::List { b"\n]\n" } else { b"\n]}\n" });
    }
}
