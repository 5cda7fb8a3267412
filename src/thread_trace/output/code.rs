//! A process's code objects, each read when a trace first needs it. Some programs load hundreds.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::Error;
use crate::sys::decoder::comgr::Disassembler;
use crate::thread_trace::text::Elf;
use crate::thread_trace::{Address, CodeTable, InstructionText, Line, file};

pub(super) struct CodeFiles<'a>(BTreeMap<u64, CodeFile<'a>>);

struct CodeFile<'a> {
    path: &'a Path,
    gpu: &'a str,
    elf: OnceCell<Result<Elf, Error>>,
    disassembler: OnceCell<Result<Disassembler, Error>>,
}

impl<'a> CodeFiles<'a> {
    pub(super) fn new(files: &'a BTreeMap<u64, (PathBuf, String)>) -> Self {
        let unread = files.iter().map(|(&id, (path, gpu))| {
            (id, CodeFile { path, gpu, elf: OnceCell::new(), disassembler: OnceCell::new() })
        });
        Self(unread.collect())
    }

    /// Why files that were needed could not be used.
    pub(super) fn into_errors(self) -> impl Iterator<Item = Error> {
        self.0.into_values().filter_map(|file| {
            file.elf.into_inner()?.err().or_else(|| file.disassembler.into_inner()?.err())
        })
    }
}

impl CodeFile<'_> {
    fn elf(&self) -> Option<&Elf> {
        self.elf.get_or_init(|| file::read(self.path, Elf::parse)).as_ref().ok()
    }

    fn instruction(&self, address: u64) -> Option<Line<'_>> {
        let elf = self.elf()?;
        let disassembler = self.disassembler.get_or_init(|| {
            Disassembler::new(elf.target.as_deref().unwrap_or(self.gpu))
                .map_err(|error| error.about(self.path.display()))
        });
        let (text, size) = disassembler.as_ref().ok()?.first(elf.code_at(address)?)?;
        Some(Line::new(text, size))
    }
}

/// The code of one launch. Its table, which has source lines and needs no comgr, comes first.
pub(super) struct LaunchCode<'a> {
    pub(super) table: Option<CodeTable>,
    pub(super) files: &'a CodeFiles<'a>,
}

impl InstructionText for LaunchCode<'_> {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        match &self.table {
            Some(table) => table.instruction(at),
            None => self.files.0.get(&at.code_object)?.instruction(at.address),
        }
    }

    fn kernel_symbol(&self, entry: Address) -> Option<String> {
        let listed = self.table.as_ref().and_then(|table| table.kernel_symbol(entry));
        listed.or_else(|| self.files.0.get(&entry.code_object)?.elf()?.symbol_at(entry.address))
    }
}
