//! The times in which a layer did not collect.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::os;
use crate::base::sync::lock;

/// Pauses that wait for the joiner. Later ones lengthen the last.
const MAX_UNREAD: usize = 4096;

#[derive(Default)]
pub(crate) struct Pauses {
    /// When the last pause ended, or `u64::MAX` during one.
    resumed_ns: AtomicU64,
    unread: Mutex<Unread>,
}

#[derive(Default)]
struct Unread {
    ended: Vec<Range<u64>>,
    /// The start of the unread part of the present pause.
    since_ns: Option<u64>,
}

impl Pauses {
    /// Whether collection has been on without a break since `ns`.
    #[inline(always)]
    pub(crate) fn none_since(&self, ns: u64) -> bool {
        ns >= self.resumed_ns.load(Relaxed)
    }

    /// Begins or ends a pause. `is_on` is asked under a lock, so that the last caller's answer stands.
    pub(crate) fn update(&self, is_on: impl FnOnce() -> bool) {
        let mut unread = lock(&self.unread);
        if !is_on() {
            unread.since_ns.get_or_insert_with(os::now_ns);
            self.resumed_ns.store(u64::MAX, Relaxed);
        } else if let Some(since_ns) = unread.since_ns.take() {
            let now_ns = os::now_ns();
            let is_full = unread.ended.len() == MAX_UNREAD;
            let merged = unread.ended.pop_if(|_| is_full);
            unread.ended.push(merged.map_or(since_ns, |last| last.start)..now_ns);
            self.resumed_ns.store(now_ns, Relaxed);
        }
    }

    /// The pauses since the last call, with the present one as far as it has come.
    pub(crate) fn take(&self) -> Vec<Range<u64>> {
        let Unread { ended, since_ns } = &mut *lock(&self.unread);
        if let Some(since_ns) = since_ns {
            let now_ns = os::now_ns();
            ended.push(std::mem::replace(since_ns, now_ns)..now_ns);
        }
        std::mem::take(ended)
    }
}
