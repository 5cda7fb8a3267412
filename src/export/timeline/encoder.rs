//! Turns records into events.

use std::borrow::Cow;
use std::ops::Range;

use super::event::{self, Event, Track};
use super::layout::Layout;
use super::names::{self, OpNames};
use super::tracks::Tracks;
use crate::export::writer::Text;
use crate::record::{
    CallKind, Direction, Gap, GpuOp, HostCall, OperationKind, RawOp, Record, SpanEntry,
};
use crate::report::Report;

pub(super) struct Encoder {
    pub(super) layout: Layout,
    pub(super) tracks: Tracks,
    op_names: OpNames,
    last_gap: Option<(Track, Range<u64>)>,
}

impl Encoder {
    pub(super) fn new(layout: Layout, tracks: Tracks) -> Self {
        Self { layout, tracks, op_names: OpNames::default(), last_gap: None }
    }

    /// Missing work is not drawn, as it may still come. [`last_marks`] has it.
    pub(super) fn draws(&self, record: &Record<'_>) -> bool {
        match record {
            Record::Gpu(_) | Record::Entry(_) | Record::Gap(_) => true,
            Record::Host(call) => call.is_collected && self.layout == Layout::Kineto,
            _ => false,
        }
    }

    /// For a record that it [draws](Self::draws).
    pub(super) fn add(&mut self, text: &mut Text, record: &Record<'_>) {
        match record {
            Record::Gpu(op) => self.add_op(&mut text.buffer, op),
            Record::Entry(entry) => self.add_entry(&mut text.buffer, entry),
            Record::Host(call) => self.add_call(&mut text.buffer, call),
            Record::Gap(gap) => self.add_gap(text, gap),
            _ => {}
        }
    }

    fn add_entry(&mut self, out: &mut Vec<u8>, entry: &SpanEntry<'_>) {
        let time = entry.time.clone();
        // Of two entries that overlap without nesting, the first to end was left out of order.
        let track = match entry.is_out_of_order {
            true => self.tracks.beside_thread(out, entry.thread, time.clone()),
            false => self.tracks.of_thread(out, entry.thread),
        };
        // TraceLens leaves `user_annotation` out of its table of operations.
        let category = if self.layout == Layout::List { "span" } else { "cpu_op" };
        let event = Event::slice(out, track, category, &names::shortened(entry.name), time);
        match (entry.fields, self.layout) {
            ([], Layout::List) => return event.end(),
            // TraceLens fails on an operation with no arguments.
            ([], Layout::Kineto) => return event.open("args").close().end(),
            _ => {}
        }
        // Apart from the other arguments, as a field named `stream` would make HTA see a kernel.
        let fields = event.open("args").open("fields");
        let fields = entry.fields.iter().fold(fields, |all, (name, value)| all.field(name, value));
        fields.close().close().end();
    }

    fn add_op(&mut self, out: &mut Vec<u8>, &GpuOp { raw, origin }: &GpuOp<'_>) {
        let (track, number) = self.tracks.of_op(out, raw);
        // Perfetto drops an arrow that does not point forward, as where the clocks disagree.
        let latest_ns = raw.start_ns.saturating_sub(1 + event::rounding_ns(raw.start_ns));
        let launch = origin.filter(|origin| origin.launch_ns != 0).and_then(|origin| {
            let (id, track) = (self.tracks.new_id(), self.tracks.of_thread(out, origin.thread?));
            Some((id, track, origin.launch_ns.min(latest_ns)))
        });
        let (name, time) = (self.op_names.of(&raw.name), raw.start_ns..raw.end_ns);
        let path = origin.and_then(|origin| origin.path).map(|path| &**path);

        if self.layout == Layout::List {
            if let Some((id, track, ns)) = launch {
                Event::slice(out, track, "launch", "launch", ns..ns).arrow("flow_out", id).end();
            }
            let event = Event::slice(out, track, raw.kind.as_str(), &name, time);
            let event = launch.iter().fold(event, |event, it| event.arrow("flow_in", it.0));
            return event.open("args").details(raw, path, "stream").close().end();
        }

        let (call, category, name) = kineto_names(raw, name);
        // TraceLens leaves out an operation with no launch. One that was not traced gets a
        // placeholder, linked by a key that HTA does not follow, so that no delay is made up.
        let (call, link, (id, caller, launch_ns)) = match launch {
            Some(launch) => (call, "correlation", launch),
            None => {
                let placeholder = (self.tracks.new_id(), self.tracks.of_untraced(out), latest_ns);
                ("not traced", "External id", placeholder)
            }
        };
        let event = Event::slice(out, caller, "cuda_runtime", call, launch_ns..launch_ns);
        event.open("args").number(link, id).close().end();
        event::flow(out, "s", caller, id, launch_ns);
        // HTA needs streams that differ between GPUs, and whose operations never overlap.
        let mut args = Event::slice(out, track, category, &name, time).open("args");
        args = args.number("stream", number).number(link, id).details(raw, path, "hip_stream");
        if let Some(bytes) = raw.bytes.filter(|_| raw.duration_ns() > 0) {
            args = args.ratio("memory bandwidth (GB/s)", bytes, raw.duration_ns());
        }
        args.close().end();
        event::flow(out, "f", track, id, raw.start_ns);
    }

    /// Beside the thread's spans and not among them, as another thread may have made the call.
    fn add_call(
        &mut self,
        out: &mut Vec<u8>,
        &HostCall { raw, path, for_thread, .. }: &HostCall<'_>,
    ) {
        let track = self.tracks.of_calls(out, for_thread, raw.time.clone());
        let mut args =
            Event::slice(out, track, "cuda_runtime", raw.name, raw.time.clone()).open("args");
        if let Some(path) = path {
            args = args.text("span_path", &path.text);
        }
        let bytes = match raw.kind {
            CallKind::Copy { bytes, .. } => bytes,
            CallKind::Allocate(allocation) => allocation.map(|it| it.bytes),
            CallKind::Wait | CallKind::Free { .. } => None,
        };
        bytes.into_iter().fold(args, |args, bytes| args.number("bytes", bytes)).close().end();
    }

    fn add_gap(&mut self, Text { buffer, provisional }: &mut Text, gap: &Gap) {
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

/// The launching call, the category and the name by which HTA and TraceLens know an operation's
/// kind. The real call's name is not recorded.
fn kineto_names<'a>(op: &RawOp, name: Cow<'a, str>) -> (&'static str, &'static str, Cow<'a, str>) {
    let direction = match op.direction {
        Some(Direction::HostToDevice) => "HtoD ",
        Some(Direction::DeviceToHost) => "DtoH ",
        Some(Direction::DeviceToDevice) => "DtoD ",
        Some(Direction::HostToHost) => "HtoH ",
        None => "",
    };
    match op.kind {
        OperationKind::Kernel => ("hipLaunchKernel", "kernel", name),
        OperationKind::Copy => {
            ("hipMemcpyAsync", "gpu_memcpy", format!("Memcpy {direction}({name})").into())
        }
        OperationKind::Fill => ("hipMemsetAsync", "gpu_memset", format!("Memset ({name})").into()),
    }
}

/// Marks what a process's part of the timeline lacks, and then its end under the name `end`.
pub(super) fn last_marks(out: &mut Vec<u8>, report: &Report, end: &str, pid: u64, at_ns: u64) {
    let incomplete = report.rows().filter(|span| span.total.incomplete);
    let marks = (incomplete.map(|span| format!("incomplete: {}", span.full_name())))
        .chain(report.not_measured.iter().map(|why| format!("not measured: {why}")))
        .chain(report.notes.iter().map(|note| format!("note: {note}")))
        .chain([end.into()]);
    marks.for_each(|name| event::mark(out, pid, &names::shortened(&name), at_ns));
}
