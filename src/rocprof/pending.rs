//! What the report and the timeline do not offer yet.
#![allow(dead_code)]

use std::io;

use crate::base::Error;
use crate::record::{Consumer, DeviceId, DeviceInfo, Record, Thread};
use crate::report::{Process, Report};

pub(super) trait Pending {
    fn merge_all(reports: impl IntoIterator<Item = Report>) -> Result<Report, Error> {
        let mut all = Report::default();
        for report in reports {
            all.merge(&report)?;
            report.notes.into_iter().for_each(|note| Pending::add_note(&mut all, note));
        }
        Ok(all)
    }
    fn add_note(&mut self, note: String);
    fn conclude(&mut self) {}
}

impl Pending for Report {
    fn add_note(&mut self, note: String) {
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
    }
}

pub(super) struct ConvertedTimeline;

impl ConvertedTimeline {
    pub(super) fn to_path(_: &std::path::Path) -> Self {
        Self
    }
    pub(super) fn to_writer(_: &mut dyn io::Write) -> Self {
        Self
    }
    pub(super) fn begin(&mut self, _: &Process) -> io::Result<()> {
        Err(io::Error::other("timelines cannot be converted yet"))
    }
    pub(super) fn mark_on(&mut self, _: &Thread, _: &str, _: u64) {}
    pub(super) fn end(&mut self, _: &Report) -> io::Result<()> {
        Ok(())
    }
    pub(super) fn finish(self) -> io::Result<()> {
        Ok(())
    }
}

impl Consumer for ConvertedTimeline {
    fn device(&mut self, _: DeviceId, _: &DeviceInfo) {}
    fn add(&mut self, _: &Record<'_>) {}
}
