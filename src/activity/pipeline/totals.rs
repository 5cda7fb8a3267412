//! One layer's counters, its report in the making and its timelines.

use std::sync::Arc;

use super::groups::Unrecorded;
use super::host_events::Launch;
use super::progress::Counts;
use crate::activity::attribution::{CarriedEntry, EndedSpans, Scope};
use crate::base::os;
use crate::export::Timeline;
use crate::record::{Consumer, DeviceId, DeviceInfo, Gap, GpuOp, Origin, RawOp, Record, SpanPath};
use crate::report::{Process, ReportBuilder, Stats};

/// Threads that are told apart as sources of unattributed work.
const MAX_THREADS: usize = 64;

pub(super) struct RunningTotals {
    pub(super) builder: ReportBuilder,
    timelines: Vec<Timeline>,
    pub(super) stats: Stats,
    /// Work that was launched before this time is left out of all but the timelines.
    pub(super) reset_ns: u64,
    /// When collection ended.
    pub(super) end_ns: Option<u64>,
    pub(super) unrecorded: Unrecorded,
    pub(super) missed_occurrences: u64,
    /// A batch was shared equally for want of its requests' weights.
    pub(super) has_unweighted_batch: bool,
    devices_described: usize,
    /// The GPU time that was launched outside all spans, by the thread's name.
    unattributed_ns: Vec<(Box<str>, u64)>,
}

impl RunningTotals {
    pub(super) fn new(process: Process, now_ns: u64, timelines: Vec<Timeline>) -> Self {
        Self {
            builder: ReportBuilder::new(process, now_ns),
            timelines,
            stats: Stats::default(),
            reset_ns: 0,
            end_ns: None,
            unrecorded: Unrecorded::default(),
            missed_occurrences: 0,
            has_unweighted_batch: false,
            devices_described: 0,
            unattributed_ns: Vec::new(),
        }
    }

    /// Starts the report and the counters again. A timeline goes on, with a mark.
    pub(super) fn reset(&mut self, process: Process, now_ns: u64) {
        let mut timelines = std::mem::take(&mut self.timelines);
        timelines.iter_mut().for_each(|timeline| timeline.mark("reset", now_ns));
        let new = Self::new(process.clone(), now_ns, timelines);
        let old = std::mem::replace(self, Self { reset_ns: now_ns, end_ns: self.end_ns, ..new });
        self.builder = old.builder;
        self.builder.restart(process, now_ns);
    }

    /// `devices` only ever grows.
    pub(super) fn describe(&mut self, devices: &[(DeviceId, DeviceInfo)]) {
        for (id, info) in devices.iter().skip(self.devices_described) {
            self.builder.device(*id, info);
            self.timelines.iter_mut().for_each(|timeline| timeline.device(*id, info));
        }
        self.devices_described = devices.len();
    }

    #[inline(always)]
    pub(super) fn add(&mut self, record: &Record<'_>) {
        self.builder.add(record);
        self.timelines.iter_mut().for_each(|timeline| timeline.add(record));
    }

    pub(super) fn add_ended(&mut self, ended: EndedSpans) {
        self.missed_occurrences += ended.missed_occurrences;
        self.builder.add(&Record::MissedEntries { all: 0, with_launches: ended.missed_entries });
        for occurrence in &ended.occurrences {
            // Another core has written them.
            os::prefetch(std::ptr::from_ref(occurrence).wrapping_add(8));
            if occurrence.since_ns >= self.reset_ns {
                self.builder.add_occurrence(|| occurrence.as_record());
            }
        }
        // A timeline got them as they ended.
        for CarriedEntry { path, time } in ended.entries {
            self.builder.add_entry(&path, time);
        }
    }

    /// Adds the entry that ended right after the launch, if one did. No timeline has such an entry.
    #[inline(always)]
    pub(super) fn add_entry_of(&mut self, launch: &Launch, scope: &Scope) {
        if let Some(ns) = launch.until_exit_ns {
            self.builder.add_entry(&scope.path, scope.start_ns..launch.at_ns + u64::from(ns.get()));
        }
    }

    /// All work launched before `ns` has been added.
    pub(super) fn settle(&mut self, ns: u64) {
        self.builder.settle(ns);
        self.unrecorded.take_settled(|field, work| self.builder.add(&Record::Group(field, work)));
    }

    /// Changes the counters for a launch that was made from `path` at `launch_ns`.
    #[inline(always)]
    pub(super) fn count(&mut self, path: Option<&Arc<SpanPath>>, launch_ns: u64, change: Counts) {
        if launch_ns >= self.reset_ns {
            let Stats { launches, unanswered, pending, .. } = &mut self.stats;
            *launches = launches.saturating_add_signed(change.launches);
            *unanswered = unanswered.saturating_add_signed(change.unanswered);
            *pending = pending.saturating_add_signed(change.pending);
            if change.missing() != 0 {
                self.add(&Record::Missing(path, change.missing()));
            }
        }
    }

    #[inline(always)]
    pub(super) fn add_op(&mut self, op: GpuOp<'_>) {
        let GpuOp { raw, origin } = op;
        if !raw.has_good_times() {
            if origin.is_none_or(|origin| origin.launch_ns >= self.reset_ns) {
                self.stats.bad_times += 1;
                self.builder.add(&Record::Missing(origin.and_then(|origin| origin.path), 1));
            }
            return;
        }
        self.timelines.iter_mut().for_each(|timeline| timeline.add(&Record::Gpu(op)));
        if origin.map_or(raw.start_ns, |origin| origin.launch_ns) < self.reset_ns {
            return self.builder.add(&Record::Gap(Gap::Ran(raw.device, raw.start_ns..raw.end_ns)));
        }
        self.builder.add(&Record::Gpu(op));
        self.stats.delivered += 1;
        self.stats.unattributed += u64::from(origin.is_none_or(|origin| origin.path.is_none()));
        if let Some(Origin { path: None, thread: Some(thread), .. }) = origin {
            self.add_unattributed(&thread.name, raw.duration_ns());
        }
    }

    /// Adds a launch since the reset, with its only operation, which has good times. It skips the timelines.
    #[inline(always)]
    pub(super) fn add_usual(&mut self, launch: &Launch, scope: &Scope, raw: &RawOp) {
        self.stats.launches += 1;
        self.stats.delivered += 1;
        self.add_entry_of(launch, scope);
        let origin = Origin { path: Some(&scope.path), ..launch.origin() };
        self.builder.add(&Record::Gpu(GpuOp { raw, origin: Some(origin) }));
    }

    pub(super) fn has_timelines(&self) -> bool {
        !self.timelines.is_empty()
    }

    fn add_unattributed(&mut self, thread: &str, ns: u64) {
        let threads = &mut self.unattributed_ns;
        match threads.iter().position(|(name, _)| **name == *thread) {
            Some(at) => threads[at].1 = threads[at].1.saturating_add(ns),
            None if threads.len() < MAX_THREADS => threads.push((thread.into(), ns)),
            None => {}
        }
    }

    /// The names of the threads that launched outside all spans, heaviest first, if that was most GPU time.
    pub(super) fn unattributed_threads(&self) -> Vec<&str> {
        let mut threads: Vec<_> = self.unattributed_ns.iter().collect();
        let outside_ns: u128 = threads.iter().map(|&&(_, ns)| u128::from(ns)).sum();
        let is_most = 2 * outside_ns > self.builder.gpu_ns();
        threads.retain(|_| is_most);
        threads.sort_by_key(|&&(_, ns)| std::cmp::Reverse(ns));
        threads.into_iter().map(|(name, _)| &**name).collect()
    }
}
