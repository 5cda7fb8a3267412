//! The report's insides, fed with made-up records.

mod forms;
mod limits;
#[cfg(all(target_os = "linux", feature = "enable", not(feature = "disable"), feature = "json"))]
mod timeline;
mod totals;

use std::sync::Arc;

use super::{Launch, Ledger, Output, Process, Report};
use crate::activity::Stats;
use crate::activity::path::{Path, Paths, Thread};
use crate::activity::record::{Device, Kind, Name, Record};

static DEVICES: [Device; 2] = [
    Device { node: 1, ordinal: Some(0), pci_address: None, product: None },
    Device { node: 2, ordinal: Some(1), pci_address: None, product: None },
];

fn kernel(name: &str, start_ns: u64, end_ns: u64) -> Record {
    Record {
        launch: 1,
        correlation_id: 7,
        kind: Kind::Kernel,
        name: Name::new(name),
        device: &DEVICES[0],
        queue: 0,
        start_ns,
        end_ns,
        bytes: None,
        direction: None,
        shape: None,
    }
}

/// Stands in for the pipeline.
struct Feed {
    ledger: Ledger,
    paths: Paths,
    thread: Thread,
}

impl Feed {
    fn new(outputs: &[Output]) -> Self {
        let thread = Thread { id: 1, name: "main".into() };
        Self { ledger: Ledger::new(outputs), paths: Paths::default(), thread }
    }

    fn path(&mut self, text: &'static str) -> Option<Arc<Path>> {
        let names = text.split('/').filter(|name| !name.is_empty());
        names.fold(None, |parent, name| Some(self.paths.child(parent.as_ref(), name)))
    }

    fn launch(&mut self, path: &'static str, at_ns: u64, record: &Record) {
        let path = self.path(path);
        self.ledger.op(record, Some(Launch { path: path.as_deref(), thread: &self.thread, at_ns }));
    }

    fn entry(&mut self, path: &'static str, start_ns: u64, end_ns: u64, launched: bool) {
        let path = self.path(path).unwrap();
        self.ledger.entry(&path, &self.thread, start_ns, end_ns, launched);
    }

    /// The report as one rank of four, with nothing in it that depends on this process.
    fn report(&mut self, rank: u32) -> Report {
        let mut report = self.ledger.report(Stats::default());
        report.processes = vec![Process {
            host: "node7".into(),
            pid: 100 + rank,
            rank: Some(rank),
            ranks: Some(4),
            started_unix_ns: 1,
            elapsed_ns: 2_000_000_000,
        }];
        report.devices.iter_mut().for_each(|device| device.host = "node7".into());
        report
    }
}
