//! The code, symbols and target of a GPU's ELF file.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::base::Error;

pub(crate) struct Elf {
    bytes: Vec<u8>,
    /// The address of each code section, and where it lies in `bytes`.
    sections: Vec<(u64, Range<usize>)>,
    /// By address: each function's size, and where its name lies in `bytes`.
    functions: BTreeMap<u64, (u64, Range<usize>)>,
    /// The GPU that it was compiled for, such as `gfx1100`.
    pub(crate) target: Option<String>,
}

impl Elf {
    pub(crate) fn parse(mut bytes: Vec<u8>) -> Result<Self, Error> {
        fill_in_header(&mut bytes);
        let mut elf =
            Self { bytes, sections: Vec::new(), functions: BTreeMap::new(), target: None };
        elf.index().map_err(|why| Error::invalid(format!("not a GPU code object: {why}")))?;
        Ok(elf)
    }

    fn index(&mut self) -> Result<(), Box<dyn std::error::Error>> {
        let bytes = &self.bytes[..];
        let range_of = |part: &[u8]| {
            let start = part.as_ptr().addr().wrapping_sub(bytes.as_ptr().addr());
            start..start.wrapping_add(part.len())
        };
        let header = FileHeader64::<Le>::parse(bytes)?;
        if ![elf::EM_AMDGPU, elf::EM_NONE].contains(&header.e_machine(Le)) {
            return Err("it is for another kind of processor".into());
        }
        let sections = header.sections(Le, bytes)?;
        for section in sections.iter() {
            let is_code = section.sh_flags(Le).contains(elf::SHF_EXECINSTR);
            if is_code || sections.section_name(Le, section) == Ok(b".text") {
                self.sections.push((section.sh_addr(Le), range_of(section.data(Le, bytes)?)));
            } else if section.sh_type(Le) == elf::SHT_NOTE && self.target.is_none() {
                self.target = target_in(section.data(Le, bytes)?);
            }
        }
        if self.sections.is_empty() {
            return Err("it has no code section".into());
        }
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            let symbols = sections.symbols(Le, bytes, kind)?;
            for symbol in symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC) {
                let name = symbol.name(Le, symbols.strings())?;
                self.functions.insert(symbol.st_value(Le), (symbol.st_size(Le), range_of(name)));
            }
        }
        Ok(())
    }

    /// The code from `address` to the end of its section.
    pub(crate) fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.sections.iter().find_map(|(start, range)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            self.bytes.get(range.clone())?.get(offset..).filter(|code| !code.is_empty())
        })
    }

    /// The function that contains `entry`. A kernel with preloaded arguments is entered past its
    /// symbol's address.
    pub(crate) fn symbol_at(&self, entry: u64) -> Option<String> {
        let (start, (size, name)) = self.functions.range(..=entry).next_back()?;
        let name = self.bytes.get(name.clone()).filter(|_| entry - start < (*size).max(1))?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

impl fmt::Debug for Elf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Elf").field("target", &self.target).finish_non_exhaustive()
    }
}

/// Assemblers such as tinygrad's leave blank the fields that are the same in every code object.
fn fill_in_header(bytes: &mut [u8]) {
    const BYTE_ORDER: usize = 5;
    const VERSION: usize = 6;
    const SECTION_HEADER_SIZE: usize = 58;
    for (offset, value) in [(BYTE_ORDER, 1), (VERSION, 1), (SECTION_HEADER_SIZE, 64)] {
        if let Some(blank @ 0) = bytes.get_mut(offset) {
            *blank = value;
        }
    }
}

/// Reads the target from the metadata note. The header has only a number for it, which would need
/// a table that new GPUs are missing from.
fn target_in(notes: &[u8]) -> Option<String> {
    const TRIPLE: &[u8] = b"amdgcn-amd-amdhsa--";
    let start = notes.windows(TRIPLE.len()).position(|window| window == TRIPLE)? + TRIPLE.len();
    let name = notes.iter().skip(start).map(|&byte| char::from(byte));
    Some(name.take_while(|&c| c.is_ascii_alphanumeric() || c == '-').take(64).collect())
}
