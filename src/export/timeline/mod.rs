//! The timeline, in the JSON trace format that Perfetto opens.
//!
//! That format needs no closing bracket and no order, so a file is valid after any whole event.
//! It uses `record`, `report`, `base` and the outputs' `Writer`.

mod event;
mod names;
mod tracks;

use std::ops::Range;

use self::event::{Event, Track};
use self::names::OpNames;
use self::tracks::Tracks;
use super::writer::{State, Writer};
use crate::base::{Error, os, status};
use crate::record::{Consumer, DeviceId, DeviceInfo, Gap, GpuOp, Origin, Record, SpanEntry};
use crate::report::{Process, Report};

/// Turns records into events.
pub(crate) struct Timeline {
    writer: Writer,
    tracks: Tracks,
    op_names: OpNames,
    last_gap: Option<(Track, Range<u64>)>,
}

impl Timeline {
    pub(super) fn new(writer: Writer, process: &Process) -> Self {
        let pid = process.pid.into();
        if let Some(mut state) = writer.lock() {
            state.buffer.extend_from_slice(b"[\n");
            event::name_process(&mut state.buffer, pid, &process.to_string());
        }
        Self { writer, tracks: Tracks::new(pid), op_names: OpNames::default(), last_gap: None }
    }

    pub(crate) fn mark(&mut self, name: &str, at_ns: u64) {
        if let Some(mut state) = self.writer.lock() {
            event::mark(&mut state.buffer, name, at_ns);
        }
    }

    fn add_entry(&mut self, entry: &SpanEntry<'_>) {
        let Some(mut state) = self.writer.lock() else { return };
        let (out, time) = (&mut state.buffer, entry.time.clone());
        // Of two entries that overlap without nesting, the first to end was left out of order.
        let track = match entry.is_out_of_order {
            true => self.tracks.beside_thread(out, entry.thread, time.clone()),
            false => self.tracks.of_thread(out, entry.thread),
        };
        Event::slice(out, track, "span", &names::shortened(entry.name), time).end();
    }

    fn add_op(&mut self, &GpuOp { raw, origin }: &GpuOp<'_>) {
        let Some(mut state) = self.writer.lock() else { return };
        let out = &mut state.buffer;
        let track = self.tracks.of_op(out, raw);
        let arrow = origin.map(|Origin { thread, launch_ns, .. }| {
            let (id, track) = (self.tracks.new_id(), self.tracks.of_thread(out, thread));
            // Perfetto drops an arrow that does not point forward, as where the clocks disagree.
            let ns =
                launch_ns.min(raw.start_ns.saturating_sub(1 + event::rounding_ns(raw.start_ns)));
            Event::slice(out, track, "launch", "launch", ns..ns).arrow("flow_out", id).end();
            id
        });
        let name = self.op_names.of(&raw.name);
        let mut event =
            Event::slice(out, track, raw.kind.as_str(), &name, raw.start_ns..raw.end_ns);
        if let Some(id) = arrow {
            event = event.arrow("flow_in", id);
        }
        event.end_with_details(raw, origin.and_then(|origin| origin.path).map(|path| &**path));
    }

    fn add_gap(&mut self, gap: &Gap) {
        let Some(mut state) = self.writer.lock() else { return };
        let State { buffer, provisional, .. } = &mut *state;
        let (device, mut time) = match gap {
            Gap::Ran(device, time) => (Some(*device), time.clone()),
            Gap::Launched(time) => (None, time.clone()),
        };
        // A pause that goes on comes in pieces, which are drawn as one slice.
        let before = self.last_gap.take().filter(|(_, before)| before.end == time.start);
        let skipped_ns = before.as_ref().map_or(0, |_| event::rounding_ns(time.start));
        let start_ns = time.start.saturating_add(skipped_ns).min(time.end);
        let track = self.tracks.of_gap(buffer, device, start_ns..time.end);
        match before.filter(|(before, _)| before.tid == track.tid) {
            Some((_, before)) => {
                time.start = before.start;
                provisional.clear();
            }
            None => buffer.append(provisional),
        }
        Event::slice(provisional, track, "gap", "not collected", time.clone()).end();
        self.last_gap = Some((track, time));
    }
}

impl Consumer for Timeline {
    fn device(&mut self, id: DeviceId, info: &DeviceInfo) {
        self.tracks.describe(id, info);
    }

    fn add(&mut self, record: &Record<'_>) {
        match record {
            Record::Gpu(op) => self.add_op(op),
            Record::Entry(entry) => self.add_entry(entry),
            Record::Gap(gap) => self.add_gap(gap),
            Record::MissedEntries { all, .. } => _ = self.writer.add_dropped(*all),
            // Missing work may still come, so `finish` marks it.
            _ => {}
        }
    }
}

/// Ends the file with marks for what it lacks, and waits until it is written.
pub(super) fn finish(writer: &Writer, report: &Report) -> Result<(), Error> {
    let incomplete = report.rows().filter(|span| span.total.incomplete);
    let mut marks = Vec::from_iter(incomplete.map(|it| format!("incomplete: {}", it.full_name())));
    marks.extend(report.not_measured.iter().map(|why| format!("not measured: {why}")));
    marks.push(match writer.add_dropped(0) {
        0 => "end".into(),
        dropped => {
            status::warn(format!(
                "{} lacks {dropped} spans and operations, which came faster than they could be \
                 written; the report's GPU times have them all",
                writer.path().display()
            ));
            format!("end: {dropped} spans and operations were dropped")
        }
    });
    let (mut last, now_ns) = (Vec::new(), os::now_ns());
    marks.iter().for_each(|name| event::mark(&mut last, &names::shortened(name), now_ns));
    last.truncate(last.len() - ",\n".len());
    last.extend_from_slice(b"\n]\n");
    writer.close(&last)
}
