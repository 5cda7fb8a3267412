//! The text of the timeline's events: one line each, ending in a comma.

use std::ops::Range;

use crate::record::{RawOp, SpanPath};

#[derive(Clone, Copy)]
pub(super) struct Track {
    pub(super) pid: u64,
    pub(super) tid: u64,
}

/// How far apart two times near `ns` must be for Perfetto to keep their order. It reads them as
/// floats, which lose nanoseconds once the machine has been up for 51 days.
pub(super) fn rounding_ns(ns: u64) -> u64 {
    if ns / 1000 < 1 << 42 { 0 } else { ns >> 50 }
}

/// An event that is being written.
#[must_use]
pub(super) struct Event<'a>(&'a mut Vec<u8>);

impl<'a> Event<'a> {
    pub(super) fn slice(
        out: &'a mut Vec<u8>,
        track: Track,
        category: &str,
        name: &str,
        time: Range<u64>,
    ) -> Self {
        let event = Self::new(out, "X", track, name).word("cat", category);
        event.time("ts", time.start).time("dur", time.end.saturating_sub(time.start))
    }

    /// `end` is `flow_out` or `flow_in`.
    pub(super) fn arrow(self, end: &str, id: u64) -> Self {
        self.number("bind_id", id).key(end).raw("true")
    }

    pub(super) fn end(self) {
        let _ = self.raw("},\n");
    }

    /// Starts an object, whose members follow until [`Self::close`].
    pub(super) fn open(self, key: &str) -> Self {
        self.key(key).raw("{")
    }

    pub(super) fn close(self) -> Self {
        self.raw("}")
    }

    /// A member whose name is the user's too.
    pub(super) fn field(self, name: &str, value: &str) -> Self {
        let comma = if self.0.ends_with(b"{") { "" } else { "," };
        self.raw(comma).quoted(name).raw(":").quoted(value)
    }

    pub(super) fn ratio(self, key: &str, dividend: u64, divisor: u64) -> Self {
        self.key(key).raw(zmij::Buffer::new().format(dividend as f64 / divisor.max(1) as f64))
    }

    /// An operation's arguments. HIP's stream goes under `stream_key`.
    pub(super) fn details(self, op: &RawOp, path: Option<&SpanPath>, stream_key: &str) -> Self {
        let mut args = self.number("correlation_id", op.correlation_id);
        if let Some(path) = path {
            args = args.text("span_path", &path.text);
        }
        if let Some(stream) = op.stream {
            args = args.number(stream_key, stream).number("queue", op.queue);
        }
        if let Some(id) = op.name.code_id() {
            args = args.code_id(id);
        }
        if op.is_estimate {
            args = args.key("estimate").raw("true");
        }
        if let Some(bytes) = op.bytes {
            args = args.number("bytes", bytes);
        }
        if let Some(direction) = op.direction {
            args = args.word("direction", direction.as_str());
        }
        if let Some(shape) = op.shape {
            args = args.size("grid", shape.grid).size("workgroup", shape.workgroup);
            args = args.number("lds_bytes", shape.lds_bytes.into());
            args = args.number("scratch_bytes", shape.scratch_bytes.into());
        }
        if let Some(captured) = &op.captured {
            args = args.text("captured_path", &captured.text);
        }
        args
    }

    fn new(out: &'a mut Vec<u8>, phase: &str, track: Track, name: &str) -> Self {
        let event = Self(out).raw("{").word("ph", phase).text("name", name);
        event.number("pid", track.pid).number("tid", track.tid)
    }

    fn raw(self, text: &str) -> Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn digits(self, number: u64) -> Self {
        self.raw(itoa::Buffer::new().format(number))
    }

    fn key(self, key: &str) -> Self {
        let opening = if self.0.ends_with(b"{") { "\"" } else { ",\"" };
        self.raw(opening).raw(key).raw("\":")
    }

    pub(super) fn number(self, key: &str, number: u64) -> Self {
        self.key(key).digits(number)
    }

    /// Text that needs no escaping.
    fn word(self, key: &str, word: &str) -> Self {
        self.key(key).raw("\"").raw(word).raw("\"")
    }

    /// As text, like the saved report's, since JavaScript would round the number.
    fn code_id(self, id: u64) -> Self {
        let event = self.key("code_id").raw("\"");
        let digit = |place: u32| b"0123456789abcdef"[(id >> (4 * place)) as usize % 16];
        event.0.extend((0..16).rev().map(digit));
        event.raw("\"")
    }

    fn size(self, key: &str, size: [u32; 3]) -> Self {
        let [x, y, z] = size.map(u64::from);
        self.key(key).raw("\"").digits(x).raw("x").digits(y).raw("x").digits(z).raw("\"")
    }

    /// In microseconds, with every digit.
    fn time(self, key: &str, ns: u64) -> Self {
        let event = self.number(key, ns / 1000).raw(".");
        event.digits(ns / 100 % 10).digits(ns / 10 % 10).digits(ns % 10)
    }

    pub(super) fn text(self, key: &str, text: &str) -> Self {
        self.key(key).quoted(text)
    }

    fn quoted(self, text: &str) -> Self {
        // Writing to memory cannot fail. Without the feature, no timeline is ever started.
        #[cfg(feature = "json")]
        let _ = serde_json::to_writer(&mut *self.0, text);
        #[cfg(not(feature = "json"))]
        let _ = text;
        self
    }
}

pub(super) fn name_process(out: &mut Vec<u8>, pid: u64, name: &str) {
    name_track(out, "process_name", Track { pid, tid: pid }, name);
}

pub(super) fn name_thread(out: &mut Vec<u8>, track: Track, name: &str) {
    name_track(out, "thread_name", track, name);
}

fn name_track(out: &mut Vec<u8>, what: &str, track: Track, name: &str) {
    Event::new(out, "M", track, what).open("args").text("name", name).close().end();
}

/// An instant that belongs to the whole process.
pub(super) fn mark(out: &mut Vec<u8>, pid: u64, name: &str, at_ns: u64) {
    let event = Event::new(out, "i", Track { pid, tid: pid }, name);
    event.word("cat", "mark").word("s", "p").time("ts", at_ns).end();
}

/// An instant on one thread.
#[cfg(any(feature = "rocprof", test))]
pub(super) fn mark_on(out: &mut Vec<u8>, track: Track, name: &str, at_ns: u64) {
    Event::new(out, "i", track, name).word("cat", "mark").word("s", "t").time("ts", at_ns).end();
}

/// The start (`s`) or the finish (`f`) of an arrow, at the slice that was just written.
pub(super) fn flow(out: &mut Vec<u8>, phase: &str, track: Track, id: u64, at_ns: u64) {
    let event = Event::new(out, phase, track, "ac2g").word("cat", "ac2g").number("id", id);
    if phase == "f" { event.word("bp", "e") } else { event }.time("ts", at_ns).end();
}
