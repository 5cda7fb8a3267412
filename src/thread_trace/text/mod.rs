//! The text of instructions, from rocprofv3's tables or by disassembly. The decoder needs it in
//! order to give instructions their addresses. May use `file` and `record`.

mod code_object;
mod elf;
mod lookup;
mod table;

pub use code_object::{CodeObject, Placement};
pub(super) use elf::Elf;
pub use lookup::{InstructionText, Line, NoText};
pub use table::CodeTable;
