//! Started ranges as two marks, `start #7: label` and `end #7: label`.
//!
//! rocprofiler-sdk keeps started ranges on the same per-thread stack as pushed ones. From ROCm 7.13
//! it aborts if one ends out of order or on another thread. A mark leaves nothing on that stack.

use std::collections::BTreeMap;

use super::label::Label;
use crate::sys::roctx::Terminated;

#[derive(Default)]
pub(super) struct MarkPairs {
    open: BTreeMap<u64, String>,
    last_id: u64,
    /// The profiler is paused or finishing, and every open range has had its end mark.
    is_suspended: bool,
}

pub(super) type SendMark<'a> = &'a dyn Fn(Terminated<'_>);

impl MarkPairs {
    /// Returns the range's id.
    pub(super) fn start(&mut self, label: &str, send: SendMark<'_>) -> u64 {
        self.last_id += 1;
        if !self.is_suspended {
            mark("start", self.last_id, label, send);
            self.open.insert(self.last_id, label.into());
        }
        self.last_id
    }

    pub(super) fn stop(&mut self, id: u64, send: SendMark<'_>) {
        if let Some(label) = self.open.remove(&id).filter(|_| !self.is_suspended) {
            mark("end", id, &label, send);
        }
    }

    /// Ends every open range, since no mark can be made during a pause. Unless `is_final`, those
    /// that are still open at [`Self::resume`] start again under the same id.
    pub(super) fn suspend(&mut self, is_final: bool, send: SendMark<'_>) {
        if !std::mem::replace(&mut self.is_suspended, true) {
            self.open.iter().rev().for_each(|(&id, label)| mark("end", id, label, send));
        }
        if is_final {
            self.open.clear();
        }
    }

    pub(super) fn resume(&mut self, send: SendMark<'_>) {
        self.is_suspended = false;
        self.open.iter().for_each(|(&id, label)| mark("start", id, label, send));
    }
}

fn mark(edge: &str, id: u64, label: &str, send: SendMark<'_>) {
    send(Label::of(&[edge, " #", itoa::Buffer::new().format(id), ": ", label]).finish());
}
