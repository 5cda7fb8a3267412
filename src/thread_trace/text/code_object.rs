//! Instruction text from a code object (a GPU's ELF file), disassembled by AMD's comgr library.

use super::elf::Elf;
use super::lookup::{InstructionText, Line};
use crate::base::Error;
use crate::sys::decoder::comgr::Disassembler;
use crate::thread_trace::record::Address;

/// A GPU's ELF file, disassembled on demand by AMD's comgr. It also knows its kernels' names.
///
/// ```no_run
/// use tracing_roctx::thread_trace::{CodeObject, Decoder, Placement, Trace};
///
/// let elf = std::fs::read("out/7_gfx1100_code_object_id_2.out")?;
/// let code = CodeObject::new(elf, Placement::Id(2))?;
/// let trace = Trace::read("out/7_4242_shader_engine_0_1.att")?;
/// println!("{}", Decoder::load()?.summarize(&trace, &code)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct CodeObject {
    elf: Elf,
    placement: Placement,
    disassembler: Disassembler,
}

/// How a trace refers to a [`CodeObject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// By the id in its load markers, as rocprofv3's traces do. The `.out` file's name has it.
    Id(u64),
    /// By the address in the GPU's memory at which it was loaded, as a trace with no markers does.
    LoadedAt(u64),
}

impl CodeObject {
    /// Takes the content of an ELF file that names its target, as compilers' files do.
    ///
    /// # Errors
    /// If it is no such file, or if comgr is missing or does not know the target.
    pub fn new(elf: Vec<u8>, placement: Placement) -> Result<Self, Error> {
        let elf = Elf::parse(elf)?;
        let target = elf.target.as_deref().ok_or_else(|| {
            Error::invalid("the code object names no target: use CodeObject::for_target")
        })?;
        Ok(Self { disassembler: Disassembler::new(target)?, elf, placement })
    }

    /// As [`new`](Self::new), but reads the code as that of `target`, such as `gfx1100`.
    ///
    /// # Errors
    /// As for `new`.
    pub fn for_target(elf: Vec<u8>, placement: Placement, target: &str) -> Result<Self, Error> {
        Ok(Self { elf: Elf::parse(elf)?, placement, disassembler: Disassembler::new(target)? })
    }

    fn virtual_address(&self, at: Address) -> Option<u64> {
        match self.placement {
            Placement::Id(id) => (at.code_object == id).then_some(at.address),
            Placement::LoadedAt(base) => {
                at.address.checked_sub(base).filter(|_| at.code_object == 0)
            }
        }
    }
}

impl InstructionText for CodeObject {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        let (text, size) =
            self.disassembler.decode(self.elf.code_at(self.virtual_address(at)?)?)?;
        Some(Line::new(text, size))
    }

    fn kernel_symbol(&self, entry: Address) -> Option<String> {
        self.elf.symbol_at(self.virtual_address(entry)?)
    }
}
