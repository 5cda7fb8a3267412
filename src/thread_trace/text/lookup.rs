//! The interface through which the decoder looks up an instruction.

use std::borrow::Cow;

use crate::thread_trace::record::Address;

/// Looks up the instructions of the code that a trace ran.
///
/// A trace holds the kind and timing of each instruction, but only a kernel's first address. The
/// decoder finds the others by following the code. [`NoText`], [`CodeTable`](super::CodeTable) and
/// [`CodeObject`](super::CodeObject) are ready-made; a `Vec` of them asks each in turn.
///
/// ```
/// use tracing_roctx::thread_trace::{Address, InstructionText, Line};
///
/// struct EmptyKernel(Address);
///
/// impl InstructionText for EmptyKernel {
///     fn instruction(&self, at: Address) -> Option<Line<'_>> {
///         (at == self.0).then(|| Line::new("s_endpgm", 4))
///     }
/// }
/// ```
pub trait InstructionText {
    /// The instruction that starts at this address.
    fn instruction(&self, at: Address) -> Option<Line<'_>>;

    /// The symbol, mangled or not, of the kernel that starts at this address.
    fn kernel_symbol(&self, _entry: Address) -> Option<String> {
        None
    }
}

/// One instruction, as LLVM prints it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line<'a> {
    /// Such as `s_cbranch_scc1 65520`. A branch must have its decimal offset, not a label.
    pub text: Cow<'a, str>,
    /// Its size in bytes.
    pub size: u32,
    /// The place in the kernel's source, such as `gemm.hip:31`.
    pub source: Option<Cow<'a, str>>,
}

impl<'a> Line<'a> {
    /// An instruction of `size` bytes, with no source.
    pub fn new(text: impl Into<Cow<'a, str>>, size: u32) -> Self {
        Self { text: text.into(), size, source: None }
    }
}

/// Finds no instruction. Instructions get no address, so there are no hotspots, but totals are right.
///
/// The one exception: gfx12 does not trace `s_barrier_wait`, which the decoder adds from the text.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoText;

impl InstructionText for NoText {
    fn instruction(&self, _: Address) -> Option<Line<'_>> {
        None
    }
}

impl<T: InstructionText> InstructionText for Vec<T> {
    fn instruction(&self, at: Address) -> Option<Line<'_>> {
        self.iter().find_map(|text| text.instruction(at))
    }

    fn kernel_symbol(&self, entry: Address) -> Option<String> {
        self.iter().find_map(|text| text.kernel_symbol(entry))
    }
}
