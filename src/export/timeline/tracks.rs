//! Chooses the track of each slice, and names tracks when they are first used.
//!
//! Perfetto drops a slice that partly overlaps another on its track. So each row of the timeline,
//! such as a stream, gets as many tracks as it has slices at one time.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::event::{self, Track};
use crate::record::{DeviceId, DeviceInfo, RawOp, Thread};

/// Above every id that Linux gives, so that a GPU's tracks are never taken for a thread's.
const FIRST_SYNTHETIC_ID: u64 = 1 << 23;

/// At this many tracks, or threads, all are forgotten. Later slices start new tracks.
const MAX_TRACKS: usize = 4096;

/// How far out of order a slice can come and still find its place on a track.
const MAX_REMEMBERED: usize = 127;

/// Slices that belong together, and may overlap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Row {
    Stream(DeviceId, u64),
    /// The work of a queue, where its stream is not known.
    Queue(DeviceId, u64),
    /// A thread's span entries that were left out of order.
    Thread(u64),
    /// The calls that blocked or allocated for a thread.
    Calls(u64),
    /// Time that was not collected, on a device or in the whole process.
    Gaps(Option<DeviceId>),
}

/// A track, and the times that are taken on it, in order.
struct Lane {
    track: Track,
    /// Its number among the tracks of operations, from 1.
    number: u64,
    taken: VecDeque<Range<u64>>,
}

pub(super) struct Tracks {
    pub(super) pid: u64,
    /// Follows the name of each GPU, in a file that may have several processes.
    owner: Option<String>,
    last_id: u64,
    last_number: u64,
    untraced: Option<Track>,
    thread_names: FxHashMap<u64, Box<str>>,
    device_names: FxHashMap<DeviceId, String>,
    /// The id of the process that stands for each device.
    device_pids: FxHashMap<DeviceId, u64>,
    rows: FxHashMap<Row, Vec<Lane>>,
    lanes: usize,
}

impl Tracks {
    pub(super) fn new(pid: u64) -> Self {
        let (untraced, thread_names, device_names, device_pids, rows) = Default::default();
        let (owner, last_id, last_number, lanes) = (None, FIRST_SYNTHETIC_ID, 0, 0);
        Self {
            pid,
            owner,
            last_id,
            last_number,
            untraced,
            thread_names,
            device_names,
            device_pids,
            rows,
            lanes,
        }
    }

    /// Tracks that share no id with these.
    #[cfg(any(feature = "rocprof", test))]
    pub(super) fn for_next_process(&self, pid: u64, name: String) -> Self {
        let &Self { last_id, last_number, .. } = self;
        Self { owner: Some(name), last_id, last_number, ..Self::new(pid) }
    }

    /// An id for a process, a track or an arrow.
    pub(super) fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(super) fn describe(&mut self, id: DeviceId, info: &DeviceInfo) {
        let ordinal = info.ordinal.map(|ordinal| ordinal.to_string());
        let owner = self.owner.as_ref().map(|owner| format!("({owner})"));
        let (address, product) = (info.pci_address.clone(), info.product.clone());
        let words = [Some("GPU".into()), ordinal, address, product, owner];
        self.device_names.insert(id, words.into_iter().flatten().collect::<Vec<_>>().join(" "));
    }

    /// The thread's own track, for slices that nest.
    pub(super) fn of_thread(&mut self, out: &mut Vec<u8>, thread: &Thread) -> Track {
        let track = Track { pid: self.pid, tid: thread.id };
        if self.thread_names.get(&thread.id) != Some(&thread.name) {
            if self.thread_names.len() == MAX_TRACKS {
                self.thread_names.clear();
            }
            self.thread_names.insert(thread.id, thread.name.clone());
            event::name_thread(out, track, &thread.name);
        }
        track
    }

    pub(super) fn beside_thread(
        &mut self,
        out: &mut Vec<u8>,
        thread: &Thread,
        time: Range<u64>,
    ) -> Track {
        let name = || format!("{} (left out of order)", thread.name);
        self.place(out, Row::Thread(thread.id), time, name).0
    }

    /// For placeholders of no length, which cannot overlap.
    pub(super) fn of_untraced(&mut self, out: &mut Vec<u8>) -> Track {
        self.untraced.unwrap_or_else(|| {
            let track = Track { pid: self.pid, tid: self.new_id() };
            event::name_thread(out, track, "launches that were not traced");
            *self.untraced.insert(track)
        })
    }

    pub(super) fn of_calls(&mut self, out: &mut Vec<u8>, thread: u64, time: Range<u64>) -> Track {
        let name = self.thread_names.get(&thread).cloned();
        let name =
            || format!("{} (HIP calls)", name.map_or(format!("thread {thread}"), String::from));
        self.place(out, Row::Calls(thread), time, name).0
    }

    pub(super) fn of_gap(
        &mut self,
        out: &mut Vec<u8>,
        device: Option<DeviceId>,
        time: Range<u64>,
    ) -> Track {
        self.place(out, Row::Gaps(device), time, || "not collected".into()).0
    }

    /// Scripts find the GPUs' tracks by the `queue N` that their names start with. Also gives the
    /// track's number.
    pub(super) fn of_op(&mut self, out: &mut Vec<u8>, op: &RawOp) -> (Track, u64) {
        let &RawOp { device, queue, .. } = op;
        let row = op.stream.map_or(Row::Queue(device, queue), |id| Row::Stream(device, id));
        self.place(out, row, op.start_ns..op.end_ns, || match op.stream {
            Some(stream) => format!("queue {queue} (stream {stream})"),
            None => format!("queue {queue}"),
        })
    }

    /// The row's first track that is free at `time`, or else a new one.
    fn place(
        &mut self,
        out: &mut Vec<u8>,
        row: Row,
        time: Range<u64>,
        name: impl FnOnce() -> String,
    ) -> (Track, u64) {
        let time = time.start..time.end.saturating_add(event::rounding_ns(time.end));
        let mut lanes = self.rows.get_mut(&row).into_iter().flatten();
        if let Some(found) = lanes.find_map(|lane| lane.take(&time)) {
            return found;
        }
        if self.lanes == MAX_TRACKS {
            (self.rows, self.lanes) = Default::default();
        }
        self.lanes += 1;
        let pid = match row {
            Row::Stream(id, _) | Row::Queue(id, _) | Row::Gaps(Some(id)) => self.pid_of(out, id),
            Row::Thread(_) | Row::Calls(_) | Row::Gaps(None) => self.pid,
        };
        let track = Track { pid, tid: self.new_id() };
        self.last_number += u64::from(matches!(row, Row::Stream(..) | Row::Queue(..)));
        let lanes = self.rows.entry(row).or_default();
        lanes.push(Lane { track, number: self.last_number, taken: [time].into() });
        let number = if lanes.len() == 1 { String::new() } else { format!(" ({})", lanes.len()) };
        event::name_thread(out, track, &(name() + &number));
        (track, self.last_number)
    }

    fn pid_of(&mut self, out: &mut Vec<u8>, device: DeviceId) -> u64 {
        self.device_pids.get(&device).copied().unwrap_or_else(|| {
            let pid = self.new_id();
            event::name_process(out, pid, self.device_names.get(&device).map_or("GPU", |it| it));
            self.device_pids.insert(device, pid);
            pid
        })
    }
}

impl Lane {
    /// Takes `time`, if it is free.
    fn take(&mut self, time: &Range<u64>) -> Option<(Track, u64)> {
        let Self { track, number, taken } = self;
        let next = taken.partition_point(|earlier| earlier.end <= time.start);
        if taken.get(next).is_some_and(|later| later.start < time.end) {
            return None;
        }
        taken.insert(next, time.clone());
        // The oldest two become one, so the time between them counts as taken.
        if taken.len() > MAX_REMEMBERED {
            let oldest = taken.pop_front()?;
            taken[0].start = oldest.start;
        }
        Some((*track, *number))
    }
}
