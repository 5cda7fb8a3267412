//! The timeline of records that are read from files. It waits for the disk, and drops nothing.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::encoder::{self, Encoder};
use super::layout::Layout;
use super::tracks::Tracks;
use super::{event, names};
use crate::export::writer::Text;
use crate::export::{destination, file, gzip};
use crate::record::{Consumer, DeviceId, DeviceInfo, Record, Thread};
use crate::report::{Process, Report};

/// Text is written once there is this much.
const PIECE_BYTES: usize = 1 << 20;

/// For each process, call `begin`, give its records, and call `end`. Then call `finish`.
pub(crate) struct ConvertedTimeline<'a> {
    /// `None` for a stream.
    template: Option<PathBuf>,
    out: Box<dyn Write + 'a>,
    /// The files so far. The last is open.
    paths: Vec<PathBuf>,
    /// The process ids in the open file. They repeat from host to host.
    pids: HashSet<u64>,
    encoder: Encoder,
    text: Text,
    last_ns: u64,
    /// The first failure to write. Nothing is written after it.
    error: Option<io::Error>,
}

impl<'a> ConvertedTimeline<'a> {
    /// Plain JSON, in the layout that HTA and TraceLens open too.
    pub(crate) fn to_writer(out: &'a mut dyn Write) -> Self {
        Self::new(None, Box::new(out), Layout::Kineto)
    }

    /// The ending picks the layout. With placeholders, each process has a file of its own.
    pub(crate) fn to_path(template: &Path) -> Self {
        Self::new(Some(template.into()), Box::new(io::sink()), Layout::of(template))
    }

    fn new(template: Option<PathBuf>, out: Box<dyn Write + 'a>, layout: Layout) -> Self {
        let (paths, pids, text, last_ns, error) = Default::default();
        let encoder = Encoder::new(layout, Tracks::new(0));
        Self { template, out, paths, pids, encoder, text, last_ns, error }
    }

    pub(crate) fn begin(&mut self, process: &Process) -> io::Result<()> {
        let path = self.template.as_ref().map(|template| destination::expand(template, process));
        if let Some(path) = path.filter(|path| self.paths.last() != Some(path)) {
            self.close()?;
            let opened = match self.paths.contains(&path) {
                true => {
                    Err(io::Error::other("two processes get this name: put {host}-{pid} in it"))
                }
                false => file::create_folder_of(&path).and_then(|()| file::open(&path)),
            };
            self.paths.push(path);
            self.out = Box::new(opened.map_err(|error| self.named(error))?);
        }
        if self.pids.is_empty() {
            self.encoder.layout.open(&mut self.text.buffer, process);
        }
        let pid = match u64::from(process.pid) {
            pid if pid == 0 || self.pids.contains(&pid) => self.encoder.tracks.new_id(),
            pid => pid,
        };
        self.pids.insert(pid);
        event::name_process(&mut self.text.buffer, pid, &process.to_string());
        let tracks = self.encoder.tracks.for_next_process(pid, process.to_string());
        (self.encoder, self.last_ns) = (Encoder::new(self.encoder.layout, tracks), 0);
        Ok(())
    }

    /// A roctx mark.
    pub(crate) fn mark_on(&mut self, thread: &Thread, label: &str, at_ns: u64) {
        self.write_if_full();
        let track = self.encoder.tracks.of_thread(&mut self.text.buffer, thread);
        event::mark_on(&mut self.text.buffer, track, &names::shortened(label), at_ns);
        self.last_ns = self.last_ns.max(at_ns);
    }

    /// `report` is that of the process.
    pub(crate) fn end(&mut self, report: &Report) -> io::Result<()> {
        let Text { buffer, provisional } = &mut self.text;
        buffer.append(provisional);
        encoder::last_marks(buffer, report, "end", self.encoder.tracks.pid, self.last_ns);
        self.error.take().map_or(Ok(()), |error| Err(self.named(error)))
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.close()
    }

    fn close(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.pids).is_empty() {
            return Ok(());
        }
        self.encoder.layout.close(&mut self.text.buffer);
        self.write();
        self.error.take().map_or_else(|| self.out.flush(), Err).map_err(|error| self.named(error))
    }

    fn write_if_full(&mut self) {
        if self.text.buffer.len() >= PIECE_BYTES {
            self.write();
        }
    }

    fn write(&mut self) {
        let text = &mut self.text.buffer;
        let is_gzip =
            |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"));
        if self.error.is_none() {
            let compressed =
                self.template.as_ref().is_some_and(is_gzip).then(|| gzip::compress(text));
            self.error = self.out.write_all(compressed.as_ref().unwrap_or(text)).err();
        }
        text.clear();
    }

    fn named(&self, error: io::Error) -> io::Error {
        match self.paths.last() {
            Some(path) => io::Error::new(error.kind(), file::cannot_write(path, error)),
            None => error,
        }
    }
}

impl Consumer for ConvertedTimeline<'_> {
    fn device(&mut self, id: DeviceId, info: &DeviceInfo) {
        self.encoder.tracks.describe(id, info);
    }

    fn add(&mut self, record: &Record<'_>) {
        if self.error.is_some() || !self.encoder.draws(record) {
            return;
        }
        self.write_if_full();
        self.encoder.add(&mut self.text, record);
        let end_ns = match record {
            Record::Gpu(op) => op.raw.end_ns,
            Record::Entry(entry) => entry.time.end,
            Record::Host(call) => call.raw.time.end,
            _ => 0,
        };
        self.last_ns = self.last_ns.max(end_ns);
    }
}
