//! Instruction text and kernel names from the tables and code objects beside the traces.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::base::Error;
use crate::sys::decoder::comgr::Disassembler;
use crate::thread_trace::file;
use crate::thread_trace::record::Address;
use crate::thread_trace::text::{CodeTable, Elf, InstructionText, Line};

/// A code object that is read only once a trace needs it, as some programs load hundreds.
pub(super) struct CodeFile {
    path: PathBuf,
    /// The GPU in the file's name, for a file whose content names none.
    target: String,
    elf: OnceCell<Result<Elf, Error>>,
    disassembler: OnceCell<Result<Disassembler, Error>>,
}

impl CodeFile {
    pub(super) fn new(path: PathBuf, target: &str) -> Self {
        Self { path, target: target.into(), elf: OnceCell::new(), disassembler: OnceCell::new() }
    }

    /// Why the file could not be used, if it was needed.
    pub(super) fn error(&self) -> Option<&Error> {
        self.elf.get()?.as_ref().err().or_else(|| self.disassembler.get()?.as_ref().err())
    }

    fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| file::read(&self.path, Elf::parse)).as_ref().ok()
    }

    fn instruction(&self, address: u64) -> Option<Line<'_>> {
        let elf = self.elf()?;
        let disassembler = self.disassembler.get_or_init(|| {
            Disassembler::new(elf.target.as_ref().unwrap_or(&self.target))
                .map_err(|error| error.about(self.path.display()))
        });
        let (text, size) = disassembler.as_ref().ok()?.decode(elf.code_at(address)?)?;
        Some(Line::new(text, size))
    }
}

/// The code of one launch. Its table is preferred, as that has source lines and needs no comgr.
pub(super) struct LaunchCode<'a> {
    pub(super) table: Option<CodeTable>,
    pub(super) files: &'a BTreeMap<u64, CodeFile>,
}

impl InstructionText for LaunchCode<'_> {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        match &self.table {
            Some(table) => table.instruction(at),
            None => self.files.get(&at.code_object)?.instruction(at.address),
        }
    }

    fn kernel_symbol(&self, entry: Address) -> Option<String> {
        let listed = self.table.as_ref().and_then(|table| table.kernel_symbol(entry));
        listed.or_else(|| self.files.get(&entry.code_object)?.elf()?.symbol_at(entry.address))
    }
}
