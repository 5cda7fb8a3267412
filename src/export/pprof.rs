//! A report as pprof's `Profile`, a protocol buffer. The field numbers are `profile.proto`'s.

use std::collections::HashMap;

use super::caveats::caveats;
use super::stacks::{self, WHOLE_NAMES};
use crate::base::text::printable;
use crate::report::Report;

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    /// pprof's numbers are signed.
    fn number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3).varint(number.min(i64::MAX as u64))
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.len() as u64);
        message.0.extend_from_slice(bytes);
        message
    }
}

/// A profile in the making. Its fields may come in any order.
#[derive(Default)]
struct Profile {
    message: Message,
    strings: HashMap<String, u64>,
    /// The id of each name's function, which is also that of its one location.
    frames: HashMap<u64, u64>,
}

impl Profile {
    fn add(&mut self, field: u64, bytes: &[u8]) {
        self.message = std::mem::take(&mut self.message).bytes(field, bytes);
    }

    fn set(&mut self, field: u64, number: u64) {
        self.message = std::mem::take(&mut self.message).number(field, number);
    }

    /// The text's place in the table of strings.
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get(text).copied().unwrap_or_else(|| {
            let place = self.strings.len() as u64;
            self.strings.insert(text.into(), place);
            self.add(STRING_TABLE, text.as_bytes());
            place
        })
    }

    fn value_type(&mut self, field: u64, name: &str, unit: &str) {
        let value_type =
            Message::default().number(1, self.string(name)).number(2, self.string(unit));
        self.add(field, &value_type.0);
    }

    fn location(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        self.frames.get(&name).copied().unwrap_or_else(|| {
            let id = self.frames.len() as u64 + 1;
            self.frames.insert(name, id);
            // With a system name too, pprof would merge the instances of a template.
            self.add(FUNCTION, &Message::default().number(1, id).number(2, name).0);
            let line = Message::default().number(1, id);
            self.add(LOCATION, &Message::default().number(1, id).bytes(4, &line.0).0);
            id
        })
    }
}

/// In 2001. An earlier start is counted from the machine's boot, as in rocprofv3's files.
const FIRST_DATE_NS: u64 = 1_000_000_000_000_000_000;

const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const TIME_NANOS: u64 = 9;
const DURATION_NANOS: u64 = 10;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
const COMMENT: u64 = 13;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

pub(super) fn of_report(report: &Report) -> Vec<u8> {
    let mut profile = Profile::default();
    profile.string("");
    profile.value_type(SAMPLE_TYPE, "operations", "count");
    profile.value_type(SAMPLE_TYPE, "gpu", "nanoseconds");
    profile.value_type(PERIOD_TYPE, "gpu", "nanoseconds");
    profile.set(PERIOD, 1);
    let gpu = profile.string("gpu");
    profile.set(DEFAULT_SAMPLE_TYPE, gpu);
    let processes = || report.processes.iter();
    let starts = processes().map(|it| it.started_unix_ns).filter(|&ns| ns > FIRST_DATE_NS);
    profile.set(TIME_NANOS, starts.min().unwrap_or(0));
    profile.set(DURATION_NANOS, processes().map(|it| it.elapsed_ns).max().unwrap_or(0));
    for note in caveats(report) {
        let note = profile.string(&printable(&note));
        profile.set(COMMENT, note);
    }

    // pprof shows a frame with no name as its address.
    let frame = |name: &str| if name.trim().is_empty() { format!("{name:?}") } else { name.into() };
    stacks::for_each(report, WHOLE_NAMES, frame, |frames, leaves| {
        let spans = Vec::from_iter(frames.iter().rev().map(|frame| profile.location(frame)));
        for leaf in leaves {
            let innermost = Message::default().varint(profile.location(&leaf.name));
            let stack = spans.iter().fold(innermost, |ids, &id| ids.varint(id));
            let sample = Message::default().bytes(1, &stack.0);
            profile.add(SAMPLE, &sample.number(2, leaf.count).number(2, leaf.gpu_ns).0);
        }
    });
    profile.message.0
}
