//! The timeline of a running program. It drops events rather than wait for the disk.

use std::path::Path;

use super::encoder::{self, Encoder};
use super::event;
use super::layout::Layout;
use super::tracks::Tracks;
use crate::base::{Error, os, status};
use crate::export::format;
use crate::export::writer::Writer;
use crate::record::{Consumer, DeviceId, DeviceInfo, Record};
use crate::report::{Process, Report};

pub(crate) struct Timeline {
    writer: Writer,
    encoder: Encoder,
}

impl Timeline {
    pub(in crate::export) fn new(writer: Writer, process: &Process) -> Self {
        let (layout, pid) = (Layout::of(writer.path()), process.pid.into());
        if let Some(mut state) = writer.lock() {
            layout.open(&mut state.text.buffer, process);
            event::name_process(&mut state.text.buffer, pid, &process.to_string());
        }
        Self { writer, encoder: Encoder::new(layout, Tracks::new(pid)) }
    }

    pub(crate) fn mark(&mut self, name: &str, at_ns: u64) {
        if let Some(mut state) = self.writer.lock() {
            event::mark(&mut state.text.buffer, own_pid(), name, at_ns);
        }
    }
}

impl Consumer for Timeline {
    fn device(&mut self, id: DeviceId, info: &DeviceInfo) {
        self.encoder.tracks.describe(id, info);
    }

    fn add(&mut self, record: &Record<'_>) {
        if let Record::MissedEntries { all, .. } = record {
            self.writer.add_dropped(*all);
        } else if self.encoder.draws(record)
            && let Some(mut state) = self.writer.lock()
        {
            self.encoder.add(&mut state.text, record);
        }
    }
}

pub(in crate::export) fn start_writer(path: &Path, on_error: fn(&Error)) -> Result<Writer, Error> {
    match format::is_compressed(path) {
        true => Writer::start_compressed(path, on_error, interim_ending),
        false => Writer::start(path, on_error),
    }
}

/// Ends the file for as long as the program runs, since HTA and TraceLens read only whole JSON.
fn interim_ending() -> Vec<u8> {
    let mut ending = Vec::new();
    event::mark(&mut ending, own_pid(), "incomplete: the program had not ended", os::now_ns());
    Layout::Kineto.close(&mut ending);
    ending
}

/// Ends the file with marks for what it lacks, and waits until it is written.
pub(in crate::export) fn finish(writer: &Writer, report: &Report) -> Result<(), Error> {
    let end = match writer.add_dropped(0) {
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
    encoder::last_marks(&mut last, report, &end, own_pid(), os::now_ns());
    Layout::of(writer.path()).close(&mut last);
    writer.close(&last)
}

fn own_pid() -> u64 {
    std::process::id().into()
}
