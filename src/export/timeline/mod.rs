//! The timeline, in the JSON trace format that Perfetto opens.
//!
//! That format needs no closing bracket and no order, so a file is valid after any whole event.

mod event;
mod lanes;

use rustc_hash::FxHashMap;

use self::event::{Event, Track};
use self::lanes::Lanes;
use super::writer::Writer;
use crate::base::{Error, os, status};
use crate::record::{Consumer, DeviceId, DeviceInfo, GpuOp, Origin, Record, SpanEntry, Thread};
use crate::report::Process;

/// Above every id that Linux gives, so that a GPU's tracks are never taken for a thread's.
const FIRST_SYNTHETIC_ID: u64 = 1 << 23;

/// At this many threads or queues they are forgotten, and named again when they next show.
const MAX_TRACKS: usize = 1024;

/// Turns span entries and operations into events.
pub(crate) struct Timeline {
    writer: Writer,
    pid: u64,
    threads: FxHashMap<u64, Box<str>>,
    /// The id of the process that stands for each device.
    devices: FxHashMap<DeviceId, u64>,
    device_names: FxHashMap<DeviceId, String>,
    queues: FxHashMap<(DeviceId, u64), Queue>,
    next_id: u64,
}

#[derive(Default)]
struct Queue {
    lanes: Lanes,
    tracks: Vec<Track>,
}

impl Timeline {
    pub(super) fn new(writer: Writer, process: &Process) -> Self {
        let pid = process.pid.into();
        if let Some(mut state) = writer.lock() {
            state.buffer.extend_from_slice(b"[\n");
            event::name_process(&mut state.buffer, pid, &process.to_string());
        }
        Self {
            writer,
            pid,
            threads: FxHashMap::default(),
            devices: FxHashMap::default(),
            device_names: FxHashMap::default(),
            queues: FxHashMap::default(),
            next_id: FIRST_SYNTHETIC_ID,
        }
    }

    fn entry(&mut self, SpanEntry { name, thread, time, .. }: &SpanEntry<'_>) {
        let Some(mut state) = self.writer.lock() else { return };
        let out = &mut state.buffer;
        let track = thread_track(out, &mut self.threads, self.pid, thread);
        Event::slice(out, track, "span", name, time.start, time.end).end();
    }

    fn op(&mut self, &GpuOp { raw: record, origin: launch }: &GpuOp<'_>) {
        let Some(mut state) = self.writer.lock() else { return };
        let out = &mut state.buffer;
        let mut new_id = || {
            self.next_id += 1;
            self.next_id
        };
        let pid = *self.devices.entry(record.device).or_insert_with(|| {
            let pid = new_id();
            event::name_process(
                out,
                pid,
                self.device_names.get(&record.device).map_or("GPU", String::as_str),
            );
            pid
        });
        let key = (record.device, record.queue);
        if self.queues.len() == MAX_TRACKS && !self.queues.contains_key(&key) {
            self.queues.clear();
        }
        let queue = self.queues.entry(key).or_default();
        let lane = queue.lanes.place(record.start_ns, record.end_ns);
        if lane == queue.tracks.len() {
            let track = Track { pid, tid: new_id() };
            let suffix = if lane == 0 { String::new() } else { format!(" ({})", lane + 1) };
            event::name_thread(out, track, &format!("queue {}{suffix}", record.queue));
            queue.tracks.push(track);
        }

        let arrow = launch.map(|Origin { thread, launch_ns: at_ns, .. }| {
            let (id, track) = (new_id(), thread_track(out, &mut self.threads, self.pid, thread));
            // Perfetto drops an arrow that does not point forward, as where the clocks disagree.
            let at_ns = at_ns.min(record.start_ns.saturating_sub(1));
            Event::slice(out, track, "launch", "launch", at_ns, at_ns).arrow("flow_out", id).end();
            id
        });
        let (kind, name) = (record.kind.as_str(), record.name.as_str());
        let mut event =
            Event::slice(out, queue.tracks[lane], kind, name, record.start_ns, record.end_ns);
        if let Some(id) = arrow {
            event = event.arrow("flow_in", id);
        }
        event.end_with_details(record, launch.and_then(|launch| launch.path).map(|path| &**path));
    }

    pub(crate) fn mark(&mut self, name: &str, at_ns: u64) {
        if let Some(mut state) = self.writer.lock() {
            event::mark(&mut state.buffer, name, at_ns);
        }
    }
}

impl Consumer for Timeline {
    fn device(&mut self, id: DeviceId, info: &DeviceInfo) {
        self.device_names.insert(id, device_name(info));
    }

    fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Gpu(op) => self.op(op),
            Record::Entry(entry) => self.entry(entry),
            Record::MissedEntries { all, .. } => _ = self.writer.add_dropped(*all),
            Record::Gap(_) | Record::Missing(..) | Record::Partial(_) => {}
        }
    }
}

/// Ends the file, and waits until it is written.
pub(super) fn finish(writer: &Writer) -> Result<(), Error> {
    let name = match writer.add_dropped(0) {
        0 => "end".into(),
        dropped => {
            status::warn(format!(
                "{} lacks {dropped} spans and operations, which came faster than they could be \
                 written; the report's GPU times have them all",
                writer.path().display()
            ));
            format!("end: {dropped} spans and operations were dropped")
        }
    };
    let mut last = Vec::new();
    event::mark(&mut last, &name, os::now_ns());
    last.truncate(last.len() - ",\n".len());
    last.extend_from_slice(b"\n]\n");
    writer.close(&last)
}

fn thread_track(
    out: &mut Vec<u8>,
    named: &mut FxHashMap<u64, Box<str>>,
    pid: u64,
    thread: &Thread,
) -> Track {
    let track = Track { pid, tid: thread.id };
    if named.get(&thread.id) != Some(&thread.name) {
        if named.len() == MAX_TRACKS {
            named.clear();
        }
        named.insert(thread.id, thread.name.clone());
        event::name_thread(out, track, &thread.name);
    }
    track
}

fn device_name(device: &DeviceInfo) -> String {
    let ordinal = device.ordinal.map(|ordinal| ordinal.to_string());
    let words = [Some("GPU".into()), ordinal, device.pci_address.clone(), device.product.clone()];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
