//! The public wrapper of AMD's decoder library, and the checks for a damaged trace.

use std::collections::BTreeSet;
use std::path::Path;

use super::locate;
use super::record::{self, Address, InfoKind, Record};
use super::text::InstructionText;
use super::trace::Trace;
use crate::base::Error;
use crate::sys::decoder::{Api, Batch};

/// AMD's decoder library, loaded.
///
/// It can be shared between threads. The library is not thread-safe, so in the whole process one
/// trace is decoded at a time, and a callback must not wait for another thread that decodes.
#[derive(Clone, Debug)]
pub struct Decoder(Api);

/// How the decoding of a trace went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "the records may be incomplete"]
pub struct Outcome {
    /// Records of kinds that this crate does not know, which were skipped.
    pub unknown_records: u64,
    /// Why the records are incomplete. Each names the trace's file.
    pub problems: Vec<String>,
}

impl Outcome {
    /// Whether there is no sign of a cut or of lost data. Traces have no checksum.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty()
    }
}

impl Decoder {
    /// Loads the library from `ROCPROF_ATT_LIBRARY_PATH`, or else from the ROCm install.
    ///
    /// # Errors
    /// If there is none that loads. The error says where to get it.
    pub fn load() -> Result<Self, Error> {
        locate::anywhere().map(Self)
    }

    /// Loads the library from this file or folder, and no other.
    ///
    /// # Errors
    /// As for [`load`](Self::load).
    pub fn load_from(path: impl AsRef<Path>) -> Result<Self, Error> {
        locate::at(path.as_ref()).map(Self)
    }

    /// The library's file. Cycle counts differ a little between its versions.
    pub fn library(&self) -> &Path {
        &self.0.path
    }

    /// Passes each record to `visitor`, as it is decoded.
    ///
    /// ```no_run
    /// use tracing_roctx::thread_trace::{Decoder, NoText, Record, Trace};
    ///
    /// let mut stall = 0;
    /// let outcome = Decoder::load()?.visit(&Trace::read("a.att")?, &NoText, |record| {
    ///     if let Record::Wave(wave) = record {
    ///         stall += wave.instructions().map(|it| u64::from(it.stall)).sum::<u64>();
    ///     }
    /// })?;
    /// assert!(outcome.is_complete());
    /// # Ok::<(), tracing_roctx::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the decoder refuses the trace, perhaps after some records, or if this is called from a
    /// visitor.
    ///
    /// # Panics
    /// A panic of `visitor` or `text` is caught, and resumed once the library has returned.
    pub fn visit(
        &self,
        trace: &Trace,
        text: &dyn InstructionText,
        mut visitor: impl FnMut(Record<'_>),
    ) -> Result<Outcome, Error> {
        self.batches(trace, text, |batch| record::unpack(&self.0, batch, &mut visitor))
    }

    /// All records of a trace. They take 32 bytes for each instruction executed.
    ///
    /// # Errors
    /// As for [`visit`](Self::visit).
    pub fn collect(
        &self,
        trace: &Trace,
        text: &dyn InstructionText,
    ) -> Result<(Vec<Record<'static>>, Outcome), Error> {
        let mut records = Vec::new();
        let outcome = self.visit(trace, text, |record| records.push(record.into_owned()))?;
        Ok((records, outcome))
    }

    /// Passes the time, kind and detail of each raw token to `visitor`.
    ///
    /// # Errors
    /// As for [`visit`](Self::visit). With AMD's released binaries, which lack the function, one
    /// that [`is_unsupported`](Error::is_unsupported).
    pub fn dump(
        &self,
        trace: &Trace,
        mut visitor: impl FnMut(i64, &str, &str),
    ) -> Result<(), Error> {
        self.0.dump(&trace.bytes, &mut visitor).map_err(|error| error.about(trace.name()))
    }

    /// The library's description of an [`Info::code`](super::Info::code).
    pub fn info_text(&self, code: u32) -> String {
        self.0.info_text(code)
    }

    /// The library's description of one of its status numbers.
    pub fn status_text(&self, code: u32) -> String {
        self.0.status_text(code)
    }

    /// Passes the raw records to `sink`, and looks for signs of damage in them: the decoder itself
    /// reports success for most damaged traces.
    pub(super) fn batches(
        &self,
        trace: &Trace,
        text: &dyn InstructionText,
        mut sink: impl FnMut(Batch<'_>),
    ) -> Result<Outcome, Error> {
        let (mut starts, mut events, mut unknown_records) = (0, 0, 0u64);
        let mut infos = BTreeSet::new();
        let lookup = |pc| text.instruction(Address::of(pc)).map(|line| (line.text, line.size));
        let mut check = |batch: Batch<'_>| {
            match batch {
                Batch::Occupancy(all) => {
                    starts += all.iter().filter(|event| event.is_start()).count();
                    events += all.len();
                }
                Batch::Info(codes) => infos.extend(codes),
                Batch::Unknown(count) => unknown_records = unknown_records.saturating_add(count),
                _ => {}
            }
            sink(batch);
        };
        self.0.parse(&trace.bytes, &lookup, &mut check).map_err(|it| it.about(trace.name()))?;

        let mut problems = Vec::new();
        let mut add = |problem: String| problems.push(format!("{}: {problem}", trace.name()));
        if trace.is_cut() {
            add("cut short: it ends inside one of the GPU's 32-byte blocks".into());
        }
        for code in infos {
            let remedy = match InfoKind::from_code(code) {
                InfoKind::None | InfoKind::StitchIncomplete => continue,
                InfoKind::Unknown => "",
                InfoKind::DataLost | InfoKind::WaveIncomplete => {
                    "; if the file is as rocprofv3 wrote it, raise --att-buffer-size or trace less"
                }
            };
            add(format!("the decoder says \"{}\"{remedy}", self.info_text(code)));
        }
        if starts != events - starts {
            add(format!("waves begun and ended differ: {starts} and {}", events - starts));
        }
        Ok(Outcome { unknown_records, problems })
    }
}
